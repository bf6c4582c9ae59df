"""Lists events for a caller, who must have reached an object when the event happened, and must still, if it exists."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from sqlalchemy import Row

from registry.core import Core
from registry.delivery.authorization import can_access_sets
from registry.delivery.job_pools.records import POOL, pool_key
from registry.delivery.records import WORK, work_key
from registry.fleet.records import CLUSTER
from registry.identity.callers import User
from registry.scheduling.records import PLACEMENT, placement_key
from registry.schema.base import Page, timestamp
from registry.schema.history import Event
from registry.store.events import IDS_PER_REVISION, Detail, read_events

MAX_ROWS_READ = 2000
"""For one page, which is therefore short if the caller may see few of them."""


class Events:
    def __init__(self, core: Core) -> None:
        self._fleet = fleet = core.fleet
        self._fair_queue = core.fair_queue
        self._clusters, self._placements = fleet.table(CLUSTER), fleet.table(PLACEMENT)
        self._works, self._pools = fleet.table(WORK), fleet.table(POOL)

    async def page(
        self,
        user: User,
        equal: Mapping[str, str],
        *,
        since: float | None,
        after_revision: int,
        before_id: int | None,
        limit: int,
    ) -> Page[Event]:
        """It ends at the view's revision, so that asking next for what follows that misses and repeats nothing."""
        if "namespace" in equal:
            user.require_namespace(equal["namespace"])
        revision = self._fleet.revision
        end = (revision + 1) * IDS_PER_REVISION
        # Only a caller with limited sets is refused rows that the query returns.
        to_read = min(limit + 1, MAX_ROWS_READ) if user.cluster_sets is None else MAX_ROWS_READ
        read = partial(
            read_events,
            group=equal,
            ids=range((after_revision + 1) * IDS_PER_REVISION, min(end, before_id or end)),
            since=since,
            namespaces=user.namespaces,
            cluster_sets=user.cluster_sets,
            limit=to_read,
        )
        rows = await self._fair_queue.run_serially(f"SQL of {user.actor}", lambda: self._fleet.database.read(read))
        visible = [row for row in rows if self._is_visible(row, user)]
        last = visible[limit - 1] if len(visible) > limit else rows[-1] if len(rows) == to_read else None
        items = [_to_wire(row, user) for row in visible[:limit]]
        return Page[Event](items=items, revision=revision).replace(continue_=str(last.id) if last else None)

    def _is_visible(self, event: Row[Any], user: User) -> bool:
        """The query has checked the event's namespace, and the set that its cluster was in."""
        if user.cluster_sets is None:
            return True
        if not can_access_sets(user, event.cluster_sets):
            return False
        if event.kind == "Cluster":
            cluster = self._clusters.get(event.name)
            return cluster is None or user.sees_set(cluster.cluster_set)
        if event.kind == "Placement":
            placement = self._placements.get(placement_key(event.namespace, event.name))
            return placement is None or placement.concerns(user)
        if event.kind == "Work":
            work = self._works.get(work_key(event.namespace, event.name))
            return work is None or work.visible_to(user)
        pool = self._pools.get(pool_key(event.namespace, event.name))
        return pool is None or pool.visible_to(user)


def _to_wire(row: Row[Any], user: User) -> Event:
    message = row.message
    if row.detail:
        detail = Detail(*row.detail)
        if can_access_sets(user, row.detail[1]) and (not detail.namespace or user.sees_namespace(detail.namespace)):
            message = detail.message
    return Event(
        time=timestamp(row.at),
        kind=row.kind,
        namespace=row.namespace or None,
        name=row.name,
        cluster=row.cluster or None,
        reason=row.reason,
        message=message,
        count=row.repeats + 1,
        first_time=timestamp(row.first_at),
        revision=row.id // IDS_PER_REVISION,
    )
