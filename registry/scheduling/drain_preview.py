"""What a drain would move. The real decider is asked, about a cluster that is tainted only while it looks."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import replace

from registry.core import Core
from registry.fleet.records import ClusterRecord
from registry.identity.callers import User
from registry.placement.cluster_info import ClusterInfo
from registry.placement.engine import toleration_ends
from registry.scheduling.placements import Placements
from registry.scheduling.reconciler import PlacementReconciler, is_drained
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import Reservations
from registry.schema.base import timestamp
from registry.schema.standing import DRAIN_TAINT, MAX_PREVIEWED, DrainPreview, Eviction, is_drain

_TURN_SECONDS = 0.02


class DrainPreviews:
    def __init__(
        self, core: Core, placements: Placements, reservations: Reservations, reconciler: PlacementReconciler
    ) -> None:
        self._core = core
        self._columns = core.cluster_index.columns
        self._placements = placements
        self._reservations = reservations
        self._reconciler = reconciler

    async def preview(self, name: str, user: User) -> DrainPreview:
        """In turns, between which the event loop runs. Each placement sees the room that those before it would take."""
        core, table = self._core, self._placements.table
        core.administration.get(name, user)
        revision = core.fleet.revision
        holders = [table[key] for key in self._placements.by_cluster.get(name, ())]
        visible = sorted((record for record in holders if record.visible_to(user)), key=lambda record: record.edited)
        waiting = [record.key for record in reversed(visible[:MAX_PREVIEWED])]
        moves: list[tuple[PlacementRecord, PlacementRecord]] = []
        evictions: list[Eviction] = []
        while waiting:
            evictions += await core.fair_queue.run(
                user.actor, lambda: self._take_turn(core.administration.get(name, user), user, waiting, moves)
            )
            await asyncio.sleep(0)
        unlisted = len(holders) - len(visible[:MAX_PREVIEWED])
        return DrainPreview(cluster=name, revision=revision, evictions=evictions, unlisted=unlisted)

    def _take_turn(
        self,
        cluster: ClusterRecord,
        user: User,
        waiting: list[str],
        moves: list[tuple[PlacementRecord, PlacementRecord]],
    ) -> list[Eviction]:
        fleet, table = self._core.fleet, self._placements.table
        now, real = fleet.clock.now(), self._columns.facts[self._columns.row_of[cluster.name]]
        tainted = real
        if not any(map(is_drain, real.taints)):
            tainted = replace(real, taints=(*real.taints, DRAIN_TAINT.replace(time_added=timestamp(now))))
        # With no time, a taint is old enough for every limited toleration to have run out.
        expired = [taint.replace(time_added=None) if is_drain(taint) else taint for taint in tainted.taints]
        evictions = []
        with ExitStack() as pretence:
            pretence.callback(self._columns.put, real)
            self._columns.put(replace(real, taints=expired))
            pretence.enter_context(
                self._reservations.supposing([move for move in moves if table.get(move[0].key) is move[0]])
            )
            deadline = time.monotonic() + _TURN_SECONDS
            while waiting and time.monotonic() < deadline:
                old = table.get(waiting.pop())
                if old is not None and old.visible_to(user):
                    new = self._reconciler.reconsider(old, now, fleet.revision)
                    moves.append((old, new))
                    pretence.enter_context(self._reservations.supposing([(old, new)]))
                    evictions.append(_eviction(old, new, tainted, now))
        return evictions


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
