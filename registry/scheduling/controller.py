"""One process's term as the scheduler.

Changes and timers only put keys on an agenda. Each placement is then decided from the present state, inside the
transaction that stores it, so a repeated or needless look does no harm. A term remembers nothing of the one
before, and begins by looking at everything.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import structlog
from prometheus_client import Counter

from registry.core import Core
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change
from registry.fleet.workqueue import DelayQueue, Priority, PriorityQueue, Resync
from registry.placement.engine import toleration_ends
from registry.scheduling import event_filter
from registry.scheduling.failover import FailoverGate
from registry.scheduling.placements import Placements, describe_move
from registry.scheduling.reconciler import PlacementReconciler
from registry.scheduling.records import PLACEMENT, PlacementRecord
from registry.scheduling.reservations import Reservations
from registry.schema.standing import DEGRADED

_TURN_SECONDS = 0.015
_DISPLACED_TURN_SECONDS = 0.04
"""Each turn ends in a commit, so work that has lost its place gets longer ones, and queries wait a little more."""
_TICK_SECONDS = 0.1
_REWORD_SECONDS = 5
_REWORDED_AT_ONCE = 100
_ACTOR = "scheduler"
_DISPLACED, _WAITING, _GROWING, _ROUTINE = range(4)

log = structlog.get_logger()


class PlacementController:
    def __init__(
        self,
        core: Core,
        placements: Placements,
        reconciler: PlacementReconciler,
        reservations: Reservations,
        gate: FailoverGate,
        looks: Counter,
    ) -> None:
        self._fleet = core.fleet
        self._heartbeats = core.heartbeats
        self._columns = core.cluster_index.columns
        self._clusters = core.cluster_index.clusters
        self._placements = placements
        self._table = self._placements.table
        self._reservations = reservations
        self._gate = gate
        self._reconciler = reconciler
        self._looks = looks

        self.agenda = PriorityQueue()
        self._seekers: set[str] = set()
        self._degraded: set[str] = set()
        self._unmet: set[str] = set()
        self._rounds = Resync(self._unmet, _REWORD_SECONDS, _REWORDED_AT_ONCE, self._fleet.clock.now())
        self._rewording: set[str] = set()
        self._paused: bool | None = None
        self._tolerations = DelayQueue()
        self._failovers = DelayQueue()
        self._changed: dict[str, ClusterRecord | None] = {}
        """Clusters that seekers have yet to hear of, as they last knew them."""
        self._stirred = asyncio.Event()
        self._busy = 0
        for record in self._table.values():
            self._enqueue(record, _ROUTINE)

    def idle(self) -> bool:
        self._check_timers()
        return not (self._busy or self.agenda or self._changed or self._reservations.released)

    def notice(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes:
            if change.kind is PLACEMENT:
                self._track(change.key, self._table.get(change.key))
            elif change.kind is CLUSTER:
                self._changed.setdefault(change.key, change.old)
                holders = self._placements.by_cluster.get(change.key)
                if holders and (topics := event_filter.changed_dependencies(change.old, change.new)):
                    for record in map(self._table.__getitem__, holders):
                        if event_filter.affects_placement_on_it(record, topics):
                            self._enqueue(record, _DISPLACED)
        if self._changed or self._reservations.released:
            self._stirred.set()

    async def recompute(self) -> None:
        while True:
            await self.agenda.wait()
            self._busy += 1
            await self._fleet.write(self._take_turn)
            self._busy -= 1

    async def follow_clusters(self) -> None:
        """Offers changed clusters and freed room to the placements that look beyond their own clusters."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), _TICK_SECONDS)
            self._stirred.clear()
            changed, self._changed = self._changed, {}
            released, self._reservations.released = self._reservations.released, set()
            if self._seekers and (changed or released):
                self._busy += 1
                await self._offer(changed, released)
                self._busy -= 1

    async def keep_time(self) -> None:
        while True:
            self._check_timers()
            await asyncio.sleep(_TICK_SECONDS)

    def _check_timers(self) -> None:
        due = [
            *self._tolerations.take_due(self._fleet.clock.now()),
            *self._failovers.take_due(self._heartbeats.observed_until),
        ]
        paused = self._gate.paused() if self._degraded else None
        if paused != self._paused:
            self._paused = paused
            due += self._degraded
        for key in due:
            self._enqueue(self._table[key], _DISPLACED)
        # Why a placement is not met drifts with changes that cannot help it, such as every report of less room.
        for key in self._rounds.take_due(self._fleet.clock.now(), self._fleet.revision):
            if record := self._table.get(key):
                self._rewording.add(key)
                self._enqueue(record, _ROUTINE)

    def _take_turn(self, tx: Transaction) -> None:
        started = time.monotonic()
        while self.agenda and time.monotonic() - started < _turn_seconds(self.agenda.first_priority):
            key = self.agenda.pop()
            refresh_message = key in self._rewording
            self._rewording.discard(key)
            if (record := self._table.get(key)) is None:
                continue
            self._looks.inc()
            try:
                new = self._reconciler.reconcile(record, tx.now, tx.revision, refresh_message=refresh_message)
            except Exception:
                log.exception("a placement could not be recomputed, and stays as it is", placement=key)
                continue
            if new is record:
                self._track(key, record)
            else:
                tx.put(PLACEMENT, key, new)
                if new.shares != record.shares:
                    tx.audit(_ACTOR, "reschedule", describe_move(record, new))
                tx.apply_staged()

    def _track(self, key: str, record: PlacementRecord | None) -> None:
        """Note what could next make this placement change, other than a change to one of its own clusters."""
        for keys, belongs in (
            (self._seekers, record and event_filter.watches_other_clusters(record)),
            (self._unmet, record and not record.status.satisfied),
            (self._degraded, record and record.status.condition(DEGRADED)),
        ):
            (keys.add if belongs else keys.discard)(key)
        self._tolerations.set(key, self._first_toleration_end(record) if record else None)
        self._failovers.set(key, self._gate.next_deadline(record) if record else None)

    def _first_toleration_end(self, record: PlacementRecord) -> float | None:
        tolerations = record.rules.tolerations
        if all(toleration.toleration_seconds is None for toleration in tolerations):
            return None
        held = (self._columns.get(decision.cluster) for decision in record.status.decisions)
        ends = (toleration_ends(info, tolerations) for info in held if info and info.taints)
        return min((end.timestamp() for end in ends if end), default=None)

    async def _offer(self, changed: dict[str, ClusterRecord | None], released: set[str]) -> None:
        news = event_filter.ClusterChanges(
            self._columns, [(old, self._clusters.get(name)) for name, old in changed.items()], released
        )
        if not news:
            return
        deadline = time.monotonic() + _TURN_SECONDS
        for key in sorted(self._seekers, key=lambda key: _priority(self._table[key], _GROWING)):
            record = self._table.get(key)
            if record is not None and news.affects(record):
                self._enqueue(record, _GROWING)
            if time.monotonic() > deadline:
                await asyncio.sleep(_TURN_SECONDS)
                deadline = time.monotonic() + _TURN_SECONDS

    def _enqueue(self, record: PlacementRecord, urgency: int) -> None:
        self.agenda.add(record.key, _priority(record, urgency))


def _turn_seconds(priority: Priority) -> float:
    return _DISPLACED_TURN_SECONDS if priority[0] == _DISPLACED else _TURN_SECONDS


def _priority(record: PlacementRecord, urgency: int) -> Priority:
    """Work that has lost its place comes first, and then whoever has waited longest."""
    if record.waiting_since is None:
        return urgency, record.edited
    return min(urgency, _WAITING), record.waiting_since
