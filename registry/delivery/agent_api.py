"""What an agent asks for: its own cluster's orders, rendered, and only those that it has not had."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import orjson

from registry.core import Core
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import ASSIGNMENT, AssignmentRecord, ContentRecord, content_key, work_of
from registry.delivery.revisions import SpecRevisions
from registry.fleet.long_poll import ClusterNotifier
from registry.fleet.view import Change
from registry.schema.limits import MIB
from registry.schema.work_protocol import MAX_OUTCOMES

_PAGE_BYTES = 4 * MIB
_REPLICA_LAG_SECONDS = 5


class AssignmentFeed:
    """A cursor is two revisions: the view's when it was given out, and that of the last order taken."""

    def __init__(self, core: Core, indexes: WorkIndexes, revisions: SpecRevisions) -> None:
        self._fleet = core.fleet
        self._indexes = indexes
        self._revisions = revisions
        self._notifier = ClusterNotifier(core.fleet.feed)
        core.fleet.feed.subscribe(self._notice)

    async def wait(self, cluster: str, cursor: str | None, seconds: float) -> int | None:
        """Wait for an order past the cursor. Gives the revision to go on after, or None to start afresh."""
        if cursor is None:
            return None
        seen, after = map(int, cursor.split("."))
        if seen > self._fleet.revision:
            await self._fleet.feed.wait_past(seen - 1, _REPLICA_LAG_SECONDS)
        if not self._fleet.feed.floor <= seen <= self._fleet.revision:
            return None  # It may be from before a restore.
        if next(self._indexes.queue(cluster, after), None) is None:
            await self._notifier.wait(cluster, seconds)
        return after

    async def take(self, cluster: str, after: int | None) -> bytes:
        """An `Orders` document."""
        tables, seen, last = self._indexes, self._fleet.revision, after or 0
        member = tables.clusters.get(cluster)
        pending = []
        for key in islice(tables.queue(cluster, last), MAX_OUTCOMES):
            work, assignment = work_of(key), tables.assignments[key]
            pending.append((work, assignment, tables.contents.get(content_key(work, assignment.generation))))
        orders, size = [], 0
        for work, assignment, content in pending:
            last = assignment.revision
            # A namesake of a cluster that has just left is given nothing of that cluster's.
            if member and member.id == assignment.cluster_id:
                orders.append(await self._encode(work, assignment, content))
                if (size := size + len(orders[-1])) > _PAGE_BYTES:
                    break
        items = [orjson.Fragment(order) for order in orders]
        return orjson.dumps({"cursor": f"{seen}.{last}", "fromStart": after is None, "items": items})

    async def _encode(self, work: str, assignment: AssignmentRecord, content: ContentRecord | None) -> bytes:
        namespace, name = work.split("/")
        head = orjson.dumps(
            {
                "namespace": namespace,
                "name": name,
                "version": assignment.revision,
                "action": assignment.action,
                "privileged": assignment.privileged,
                "issuedAt": assignment.issued_at,
                "writtenAt": content.written_at if content else assignment.issued_at,
            }
        )
        if assignment.action != "Apply":
            return head
        assert content, "a content is kept while any cluster is to apply it"
        return b"%b,%b}" % (head[:-1], await self._revisions.rendered(work, content, assignment))

    def _notice(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes:
            if change.kind is ASSIGNMENT and change.new:
                self._notifier.ring(change.new.cluster)
