"""What agents call for works: a feed of desired state, and a receiver of status.

The feed works like list-and-watch over long polls. An agent without a cursor gets all of its cluster's assignments,
oldest first, and after that only those that changed. Manifests are rendered when they are fetched, never stored for
each cluster. A removal is an assignment too, so an agent never deletes something just because it is missing.

The cursor is `<seen>.<last>`: the registry's revision when the page was made, and the revision of the last assignment
in it. `seen` shows whether this replica is behind, or the database was restored. `last` is where to resume.

On the wire, desired state is called an `Order`, status an `Outcome`, and a condition a `Finding`.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count, islice
from typing import Any

import orjson

from registry.core import Core
from registry.delivery import old_agents
from registry.delivery.finished_jobs import skipped_jobs, with_failed_jobs, with_finished_jobs
from registry.delivery.indexes import WorkIndexes
from registry.delivery.reconciler import delete_assignment, reconcile
from registry.delivery.records import (
    ASSIGNMENT,
    KEPT,
    PROGRESS,
    AssignmentRecord,
    ContentRecord,
    KeptRecord,
    ProgressRecord,
    assignment_key,
    content_key,
    work_key,
    work_of,
)
from registry.delivery.revisions import SpecRevisions
from registry.delivery.strays import record_holdings
from registry.fleet.long_poll import ClusterNotifier
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change
from registry.schema.base import timestamp
from registry.schema.limits import MIB
from registry.schema.work_protocol import MAX_OUTCOMES, Findings, ObjectOutcome, Outcome, Outcomes, OutcomesReceipt

_PAGE_BYTES = 4 * MIB
_REPLICA_LAG_SECONDS = 5
_IDENTIFIER = ("group", "version", "kind", "resource", "namespace", "name")


class AssignmentFeed:
    """Serves each agent the assignments of its own cluster."""

    def __init__(self, core: Core, indexes: WorkIndexes, revisions: SpecRevisions) -> None:
        self._fleet = core.fleet
        self._indexes = indexes
        self._revisions = revisions
        self._notifier = ClusterNotifier(core.fleet.feed)
        core.fleet.feed.subscribe(self._on_changes)
        core.fleet.feed.on_reload(self._notifier.notify_all)

    async def wait(self, cluster: str, cursor: str | None, seconds: float) -> None:
        """Wait for an assignment past the cursor, or for a restore."""
        if cursor and (seen := _parse(cursor)[0]) > self._fleet.revision:
            await self._fleet.feed.wait_past(seen - 1, _REPLICA_LAG_SECONDS)
        after = self._resume_after(cursor)
        if after is not None and next(self._indexes.assignment_keys(cluster, after), None) is None:
            await self._notifier.wait(cluster, seconds)

    def _resume_after(self, cursor: str | None) -> int | None:
        """None if everything must be listed, since the cursor may be from before a restore."""
        if cursor is None:
            return None
        seen, last = _parse(cursor)
        return last if self._fleet.feed.floor <= seen <= self._fleet.revision else None

    async def take(self, cluster: str, cursor: str | None) -> bytes:
        """The next page of assignments, as the JSON of an `Orders` model."""
        restore = self._indexes.last_restore()
        if cursor and restore and restore.last_kept < _parse(cursor)[1] < restore.revision:
            await self._fleet.write(lambda tx: record_holdings(tx, self._indexes, cluster, None))
        after = self._resume_after(cursor)
        indexes, seen, last = self._indexes, self._fleet.revision, after or 0
        member = indexes.clusters.get(cluster)
        pending = []
        for key in islice(indexes.assignment_keys(cluster, last), MAX_OUTCOMES):
            work, assignment = work_of(key), indexes.assignments[key]
            content = indexes.contents.get(content_key(work, assignment.generation))
            pending.append((work, assignment, content, _skipped_ordinals(indexes, work, assignment)))
        encoded, size = [], 0
        for work, assignment, content, skipped in pending:
            last = assignment.revision
            # A new cluster with the name of one that just left must not get the old one's assignments.
            if member and member.id == assignment.cluster_id and assignment.is_sent:
                encoded.append(await self._encode(work, assignment, content, skipped))
                if (size := size + len(encoded[-1])) > _PAGE_BYTES:
                    break
        items = [orjson.Fragment(item) for item in encoded]
        page = {"cursor": f"{seen}.{last}", "fromStart": after is None, "items": items}
        return orjson.dumps(page | {"listHeld": True} if after is None and indexes.last_restore() else page)

    async def _encode(
        self, work: str, assignment: AssignmentRecord, content: ContentRecord | None, skipped: frozenset[int]
    ) -> bytes:
        namespace, name = work.split("/")
        head = orjson.dumps(
            {
                "namespace": namespace,
                "name": name,
                "version": assignment.revision,
                "action": assignment.action,
                "privileged": assignment.privileged,
                "issuedAt": assignment.issued_at,
                "writtenAt": assignment.written_at or (content.written_at if content else assignment.issued_at),
            }
            | ({"generation": assignment.generation} if assignment.action == "Apply" else {})
            | ({"restores": content.origin} if content and content.origin else {})
            | ({"keepData": True} if assignment.action == "Remove" and not assignment.final else {})
        )
        if assignment.action != "Apply":
            return head
        assert content, "a content is kept while any cluster is to apply it"
        return b"%b,%b}" % (head[:-1], await self._revisions.rendered(work, content, assignment, skipped))

    def _on_changes(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes:
            if change.kind is ASSIGNMENT and change.new:
                self._notifier.notify(change.new.cluster)


def _parse(cursor: str) -> tuple[int, int]:
    seen, last = cursor.split(".")
    return int(seen), int(last)


class StatusReceiver:
    """Stores status. Members are not trusted: a status counts only for the sender's own current assignment."""

    def __init__(self, core: Core, indexes: WorkIndexes) -> None:
        self._fleet = core.fleet
        self._indexes = indexes

    async def accept(self, cluster: str, outcomes: Outcomes) -> OutcomesReceipt:
        latest = {work_key(each.namespace, each.name): each for each in outcomes.items}

        def decide(tx: Transaction) -> int:
            if outcomes.held is not None:
                record_holdings(tx, self._indexes, cluster, outcomes.held)
            return sum(self._accept(tx, cluster, work, outcome) for work, outcome in latest.items())

        return OutcomesReceipt(accepted=await self._fleet.write(decide))

    def _accept(self, tx: Transaction, cluster: str, work: str, outcome: Outcome) -> bool:
        indexes, key = self._indexes, assignment_key(work, cluster)
        assignment, member = indexes.assignments.get(key), indexes.clusters.get(cluster)
        if not assignment or not member or (assignment.revision, assignment.cluster_id) != (outcome.version, member.id):
            return False
        applying, skipped = assignment.action == "Apply", _skipped_ordinals(indexes, work, assignment)
        sent = indexes.contents[content_key(work, assignment.generation)].manifests - len(skipped) if applying else 0
        if not assignment.is_sent or len(outcome.objects) > sent:
            return False
        now = timestamp(tx.now)
        if not applying and outcome.applied.holds:
            delete_assignment(tx, key)
            if outcome.kept and not assignment.final:
                tx.put(
                    KEPT, key, KeptRecord(cluster=cluster, cluster_id=member.id, since=now, objects=tuple(outcome.kept))
                )
            if (
                (record := indexes.works.get(work))
                and record.deleted_at
                and indexes.status_counts(work)["removing", None] == 1
            ):
                reconcile(tx, indexes, work)  # The last confirmation ends the work.
            return True
        if applying and not outcome.runs_hooks:
            ordinals = list(islice(_ordinals(skipped), len(outcome.objects)))
            outcome = old_agents.corrected(outcome, indexes.facts(work, assignment.generation), ordinals)
        old = indexes.progress.get(key)
        new = _progress(with_failed_jobs(outcome, assignment, old), assignment, skipped, old, now)
        tx.put(PROGRESS, key, with_finished_jobs(indexes, work, assignment, new, old))
        if outcome.applied.holds:
            tx.delete(KEPT, key)  # The work is back, and has its volumes again.
        return True


def _skipped_ordinals(indexes: WorkIndexes, work: str, assignment: AssignmentRecord) -> frozenset[int]:
    return frozenset(job.ordinal for job in skipped_jobs(indexes, work, assignment))


def _ordinals(skipped: frozenset[int]) -> Iterator[int]:
    return (ordinal for ordinal in count() if ordinal not in skipped)


def _progress(
    outcome: Outcome, assignment: AssignmentRecord, skipped: frozenset[int], old: ProgressRecord | None, now: datetime
) -> ProgressRecord:
    earlier = (
        {_identity(each["identifier"]): each["conditions"] for each in orjson.loads(old.manifest_conditions)}
        if old
        else {}
    )
    ordinals = _ordinals(skipped)
    manifests = [_manifest(next(ordinals), each, earlier, now) for each in outcome.objects]
    same = old if old and old.version == outcome.version else None
    available = outcome.applied.holds and outcome.available.holds
    return ProgressRecord(
        version=outcome.version,
        applied=outcome.applied.holds,
        available=available,
        degraded=outcome.degraded.holds,
        was_available=available or bool(same and same.was_available),
        generation=assignment.generation,
        peak_ready_replicas=max(outcome.ready_replicas, same.peak_ready_replicas if same else 0),
        served_earlier=bool(old and old.has_served) and not (available or outcome.ready_replicas),
        replicas=outcome.replicas,
        ready_replicas=outcome.ready_replicas,
        unschedulable_replicas=outcome.unschedulable_replicas,
        unschedulable_since=_unschedulable_since(outcome, old, now),
        conditions=_text(_conditions(outcome, orjson.loads(old.conditions) if old else [], now)),
        manifest_conditions=_text(manifests),
    )


def _unschedulable_since(outcome: Outcome, old: ProgressRecord | None, now: datetime) -> float:
    if not outcome.unschedulable_replicas:
        return 0
    return (
        old.unschedulable_since
        if old and outcome.unschedulable_replicas <= old.unschedulable_replicas
        else now.timestamp()
    )


def _manifest(ordinal: int, outcome: ObjectOutcome, earlier: dict[object, list[Any]], now: datetime) -> dict[str, Any]:
    identifier = {"ordinal": ordinal} | {field: getattr(outcome, field) for field in _IDENTIFIER}
    return {
        "identifier": identifier,
        "conditions": _conditions(outcome, earlier.get(_identity(identifier), []), now),
        "feedback": [value.model_dump() for value in outcome.feedback],
    }


def _identity(identifier: dict[str, Any]) -> object:
    return identifier["group"], identifier["kind"], identifier["namespace"], identifier["name"]


def _conditions(findings: Findings, earlier: list[Any], now: datetime) -> list[dict[str, Any]]:
    """Plain dicts, since building models would take most of the time that the write lock is held."""
    since = {(each["type"], each["status"]): each["lastTransitionTime"] for each in earlier}
    return [
        {"type": type_, **vars(finding), "lastTransitionTime": since.get((type_, finding.status), now)}
        for type_, finding in (
            ("Applied", findings.applied),
            ("Available", findings.available),
            ("Degraded", findings.degraded),
        )
    ]


def _text(document: object) -> str:
    return orjson.dumps(document, option=orjson.OPT_UTC_Z).decode()
