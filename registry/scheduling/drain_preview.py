"""Previews a drain, by running the real reconciler against a what-if in which the cluster has the drain taint."""

import asyncio
import time
from dataclasses import replace
from datetime import datetime

from registry.core import Core
from registry.identity.callers import User
from registry.placement.cluster_info import ClusterInfo
from registry.placement.engine import toleration_ends
from registry.scheduling.placements import Placements
from registry.scheduling.reconciler import PlacementReconciler, is_drained
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import Reservations, WhatIf
from registry.schema.base import timestamp
from registry.schema.standing import DRAIN_TAINT, MAX_PREVIEWED, DrainPreview, Eviction, is_drain

_BATCH_SECONDS = 0.02
_Move = tuple[PlacementRecord, PlacementRecord]


class DrainPreviews:
    def __init__(
        self, core: Core, placements: Placements, reservations: Reservations, reconciler: PlacementReconciler
    ) -> None:
        self._core = core
        self._placements = placements
        self._reservations = reservations
        self._reconciler = reconciler

    async def preview(self, name: str, user: User) -> DrainPreview:
        """Each placement sees the room that those before it would take. The event loop runs between batches."""
        core, table = self._core, self._placements.table
        core.administration.get(name, user)
        revision = core.fleet.revision
        on_cluster = [table[key] for key in self._placements.by_cluster.get(name, ())]
        visible = sorted((record for record in on_cluster if record.visible_to(user)), key=lambda record: record.edited)
        waiting = [record.key for record in reversed(visible[:MAX_PREVIEWED])]
        what_if = WhatIf(self._reservations)
        what_if.fleet.edit(name, _fully_drained)
        moves: dict[str, _Move] = {}
        evictions: list[Eviction] = []
        while waiting:
            evictions += await core.fair_queue.run(
                user.actor, lambda: self._preview_batch(name, user, what_if, waiting, moves)
            )
            await asyncio.sleep(0)
        unlisted = len(on_cluster) - len(visible[:MAX_PREVIEWED])
        return DrainPreview(cluster=name, revision=revision, evictions=evictions, unlisted=unlisted)

    def _preview_batch(
        self, name: str, user: User, what_if: WhatIf, waiting: list[str], moves: dict[str, _Move]
    ) -> list[Eviction]:
        """Take keys from the end of `waiting` until the time is up, and record each move in `what_if` and `moves`."""
        fleet, table = self._core.fleet, self._placements.table
        # The cluster, or a placement that was already previewed, may have changed since the last batch.
        self._core.administration.get(name, user)
        for key, (old, new) in list(moves.items()):
            if table.get(key) is not old:
                what_if.replace(new, old)
                del moves[key]
        now = fleet.clock.now()
        tainted = _with_drain_taint(self._reservations.fleet[name], timestamp(now))
        reconciler = self._reconciler.on(what_if)
        evictions = []
        deadline = time.monotonic() + _BATCH_SECONDS
        while waiting and time.monotonic() < deadline:
            record = table.get(waiting.pop())
            if record is not None and record.visible_to(user):
                moved = reconciler.reconcile(record, now, fleet.revision)
                moves[record.key] = record, moved
                what_if.replace(record, moved)
                evictions.append(_eviction(record, moved, tainted, now))
        return evictions


def _with_drain_taint(cluster: ClusterInfo, added: datetime | None) -> ClusterInfo:
    if any(map(is_drain, cluster.taints)):
        return cluster
    return replace(cluster, taints=(*cluster.taints, DRAIN_TAINT.replace(time_added=added)))


def _fully_drained(cluster: ClusterInfo) -> ClusterInfo:
    """The cluster once every `tolerationSeconds` has run out. A taint with no `timeAdded` counts as that old."""
    taints = _with_drain_taint(cluster, None).taints
    return replace(cluster, taints=[taint.replace(time_added=None) if is_drain(taint) else taint for taint in taints])


def _eviction(old: PlacementRecord, new: PlacementRecord, tainted: ClusterInfo, now: float) -> Eviction:
    leaves_at = None
    if tainted.name not in new.shares:
        tolerations = old.rules.tolerations
        end = None if is_drained(tainted, tolerations, now) else toleration_ends(tainted, tolerations)
        leaves_at = end or timestamp(now)
    return Eviction(
        name=old.name,
        namespace=old.namespace,
        before=old.status.decisions,
        after=new.status.decisions,
        satisfied=new.status.satisfied,
        message=new.status.message,
        leaves_at=leaves_at,
    )
