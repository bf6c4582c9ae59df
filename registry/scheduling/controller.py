"""The controller that keeps standing placements up to date. Only the leader runs it.

Events only put keys on a work queue. Each placement is then reconciled from the present state, inside the transaction
that stores it, so a repeated or needless reconcile does no harm. Keys come from three sources:

- A change to a cluster that a placement uses queues it at once, if `event_filter.py` finds the change relevant.
  So does a move of a placement that it follows (`affinities.py`).
- Changes to other clusters, and released reservations, are batched and checked against the placements that watch them.
  So are changes to what a quota leaves, and to what can be preempted.
- Timers fire when a toleration runs out or a failover is due, and slowly resync the messages of unsatisfied placements.

A large placement that was queued only for a few clusters is reconciled for those alone, if `incremental.py` can.

The queue is worked in short batches, each one transaction, so that queries and heartbeats are served in between. A new
leader starts with a new controller, which remembers nothing and reconciles every placement once.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from prometheus_client import Counter

from registry.core import Core
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change
from registry.fleet.workqueue import DelayQueue, Priority, Resync
from registry.placement.taints import toleration_ends
from registry.scheduling import event_filter
from registry.scheduling.expressions import are_evaluated, evaluate_one_turn, victims_expressions
from registry.scheduling.failover import FailoverPolicy
from registry.scheduling.history import note_change
from registry.scheduling.incremental import MAX_CHANGED_CLUSTERS, reconcile_clusters
from registry.scheduling.move_diagnosis import LatestChanges
from registry.scheduling.placements import SCHEDULER, Placements
from registry.scheduling.preemption import may_preempt, preempt_in
from registry.scheduling.queue_order import (
    DISPLACED,
    GROWING,
    ROUTINE,
    WAITING,
    FollowersLastQueue,
    outranking,
    queue_order,
)
from registry.scheduling.quota_usage import QUOTA
from registry.scheduling.reconciler import PlacementReconciler, next_expiry
from registry.scheduling.records import PLACEMENT, PlacementRecord, describe_move, released_by
from registry.scheduling.reservations import Reservations
from registry.schema.quotas import QUOTA_EXCEEDED
from registry.schema.standing import DEGRADED

_BATCH_SECONDS = 0.015
_DISPLACED_BATCH_SECONDS = 0.04
"""Each batch costs a commit. Displaced placements get longer batches to move sooner, and queries wait a little more."""
_TICK_SECONDS = 0.1
_RESYNC_SECONDS = 5
_RESYNC_BATCH = 100

log = structlog.get_logger()


class PlacementController:
    def __init__(
        self,
        core: Core,
        placements: Placements,
        reconciler: PlacementReconciler,
        reservations: Reservations,
        failover: FailoverPolicy,
        reconciles: Counter,
    ) -> None:
        self._fleet = core.fleet
        self._heartbeats = core.heartbeats
        self._columns = core.cluster_index.columns
        self._clusters = core.cluster_index.clusters
        self._placements = placements
        self._table = self._placements.table
        self._reservations = reservations
        self._failover = failover
        self._reconciler = reconciler
        self._reconciles = reconciles

        self.queue = FollowersLastQueue(placements.affinities)
        self._watching_others: set[str] = set()
        self._degraded: set[str] = set()
        self._unsatisfied: set[str] = set()
        self._resync = Resync(self._unsatisfied, _RESYNC_SECONDS, _RESYNC_BATCH, self._fleet.clock.now())
        self._to_refresh: set[str] = set()
        self._queued_for: dict[str, set[str]] = {}
        """The clusters whose changes queued a placement. One that was queued for any other reason has no entry."""
        self._paused: bool | None = None
        self._toleration_timers = DelayQueue()
        self._failover_timers = DelayQueue()
        self._expiry_timers = DelayQueue()
        self._changed: list[tuple[str, ClusterRecord | None]] = []
        """Earlier versions of clusters, not yet checked against `_watching_others`. A reconcile may have seen any."""
        self._latest_changes = LatestChanges()
        self._victims_changed = False
        self._wake = asyncio.Event()
        self._busy = 0
        self.enqueue_all()

    def enqueue_all(self) -> None:
        for record in self._table.values():
            self._enqueue(record, ROUTINE)

    def idle(self) -> bool:
        self._check_timers()
        return not (self._busy or self.queue or self._has_unchecked_changes())

    def on_changes(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes:
            for key in self._placements.affinities.affected_by(change):
                self._enqueue(self._table[key], DISPLACED)
            if change.kind is PLACEMENT:
                self._on_placement(change.key, change.old, change.new)
            elif change.kind is QUOTA:
                self._reservations.quota_usage.released.add(change.key)
            elif change.kind is CLUSTER:
                self._changed.append((change.key, change.old))
                self._latest_changes.note(change.key, change.old, change.new)
                on_cluster = self._placements.by_cluster.get(change.key)
                if on_cluster and (changed := event_filter.changed_dependencies(change.old, change.new)):
                    for record in map(self._table.__getitem__, on_cluster):
                        if event_filter.affects_placement_on_it(record, changed):
                            self._enqueue(record, DISPLACED, [change.key])
        if self._has_unchecked_changes():
            self._wake.set()

    def _on_placement(self, key: str, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        record = self._table.get(key)
        self._track(key, record)
        if record and old and new and old.unschedulable != new.unschedulable:
            self._enqueue(record, DISPLACED)
        if (
            new
            and new.spec.root.get("preemptible")
            and not (old and (old.edited, old.decided) == (new.edited, new.decided))
        ):
            self._victims_changed = True

    def _has_unchecked_changes(self) -> bool:
        state = self._reservations
        return bool(self._changed or state.released or state.quota_usage.released or self._victims_changed)

    async def process_queue(self) -> None:
        while True:
            await self.queue.wait()
            self._busy += 1
            await self._fleet.write(partial(self._reconcile_batch, taken=[]))
            self._busy -= 1

    async def process_cluster_changes(self) -> None:
        """Queue the placements that a change to another cluster, or released room, may affect."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):  # On Python 3.11, `wait_for` can swallow a cancel.
                    await self._wake.wait()
            self._wake.clear()
            self._enqueue_unblocked()
            changed, self._changed = self._changed, []
            released, self._reservations.released = self._reservations.released, set()
            if self._watching_others and (changed or released):
                self._busy += 1
                await self._enqueue_affected(changed, released)
                self._busy -= 1

    def _enqueue_unblocked(self) -> None:
        """Queue the unsatisfied placements whose quota has more left, or that have something new to preempt."""
        state, usage = self._reservations, self._reservations.quota_usage
        namespaces, usage.released = usage.released, set()
        victims_changed, self._victims_changed = self._victims_changed, False
        waiting = self._unsatisfied | self._degraded if namespaces or victims_changed else ()
        for record in map(self._table.__getitem__, waiting):
            has_more_quota = record.namespace in namespaces and record.status.reason == QUOTA_EXCEEDED
            if has_more_quota or (victims_changed and may_preempt(state, record)):
                self._enqueue(record, WAITING)

    async def process_timers(self) -> None:
        while True:
            self._check_timers()
            await asyncio.sleep(_TICK_SECONDS)

    def _check_timers(self) -> None:
        due = [
            *self._toleration_timers.take_due(self._fleet.clock.now()),
            *self._expiry_timers.take_due(self._fleet.clock.now()),
            *self._failover_timers.take_due(self._heartbeats.observed_until),
        ]
        paused = self._failover.paused() if self._degraded else None
        if paused != self._paused:
            self._paused = paused
            due += self._degraded
        for key in due:
            self._enqueue(self._table[key], DISPLACED)
        # An unsatisfied placement's message goes stale through changes that the event filter ignores, like less room.
        for key in self._resync.take_due(self._fleet.clock.now(), self._fleet.revision):
            if record := self._table.get(key):
                self._to_refresh.add(key)
                self._enqueue(record, ROUTINE)

    def _reconcile_batch(self, tx: Transaction, taken: list[str]) -> None:
        """The writer runs this again if the commit failed. What it had `taken` from the queue is then still to do."""
        for lost in filter(None, map(self._table.get, taken)):
            self._enqueue(lost, DISPLACED)
        started = time.monotonic()
        self._enqueue_higher_priorities(self._reservations.released)
        while self.queue and time.monotonic() - started < _batch_seconds(self.queue.first_priority):
            key = self.queue.pop()
            taken.append(key)
            refresh_message = key in self._to_refresh
            self._to_refresh.discard(key)
            clusters = self._queued_for.pop(key, None)
            if (record := self._table.get(key)) is None:
                continue
            try:
                self._reconcile(tx, record, clusters, refresh_message)
            except Exception:
                log.exception("a placement could not be recomputed, and stays as it is", placement=key)
            tx.apply_staged()

    def _reconcile(
        self, tx: Transaction, record: PlacementRecord, clusters: set[str] | None, refresh_message: bool
    ) -> None:
        if not evaluate_one_turn(self._columns, record.rules.expression):
            self._enqueue(record, ROUTINE)
            return
        self._reconciles.inc()
        new = reconcile_clusters(self._reservations, record, clusters, tx.now, tx.revision) if clusters else None
        new = new or self._reconciler.reconcile(record, tx.now, tx.revision, refresh_message=refresh_message)
        if self._pools_went_first(tx, record, new):
            new = self._reconciler.reconcile(record, tx.now, tx.revision, refresh_message=refresh_message)
        if new is record:
            self._track(record.key, record)
        else:
            new = tx.put(PLACEMENT, record.key, new)
            note_change(tx, self._reservations, record, new, latest=self._latest_changes)
            if move := describe_move(record, new):
                tx.audit(SCHEDULER, "reschedule", move)
                tx.apply_staged()
                self._enqueue_higher_priorities(released_by(record, new))
        if may_preempt(self._reservations, new):
            if are_evaluated(self._columns, victims_expressions(self._reservations, new.priority)):
                preempt_in(tx, self._reconciler, new, SCHEDULER)
            else:
                self._enqueue(new, ROUTINE)

    def _pools_went_first(self, tx: Transaction, record: PlacementRecord, new: PlacementRecord) -> bool:
        """The pool controller is slower than this one, so a lower priority would otherwise get freed room first."""
        takes_room = record.waiting_since is not None and new.reserving and new.decided != record.decided
        return takes_room and self._placements.offer_to_pools_above(tx, record.priority)

    def _enqueue_higher_priorities(self, released: Collection[str]) -> None:
        for record in outranking(self.queue, self._placements.waiting_by_priority, self._reservations, released):
            self._enqueue(record, WAITING)

    def _track(self, key: str, record: PlacementRecord | None) -> None:
        """Note what could next make this placement change, other than a change to one of its own clusters."""
        for keys, belongs in (
            (self._watching_others, record and event_filter.watches_other_clusters(record)),
            (self._unsatisfied, record and not record.status.satisfied),
            (self._degraded, record and record.status.condition(DEGRADED)),
        ):
            (keys.add if belongs else keys.discard)(key)
        self._toleration_timers.set(key, self._first_toleration_end(record) if record else None)
        self._expiry_timers.set(key, next_expiry(record) if record else None)
        self._failover_timers.set(key, self._failover.next_deadline(record) if record else None)

    def _first_toleration_end(self, record: PlacementRecord) -> float | None:
        tolerations = record.rules.tolerations
        if all(toleration.toleration_seconds is None for toleration in tolerations):
            return None
        used = (self._columns.get(decision.cluster) for decision in record.status.decisions)
        ends = (toleration_ends(info, tolerations) for info in used if info and info.taints)
        return min((end.timestamp() for end in ends if end), default=None)

    async def _enqueue_affected(self, changed: list[tuple[str, ClusterRecord | None]], released: set[str]) -> None:
        changes = event_filter.ClusterChanges(
            self._columns, [(old, self._clusters.get(name)) for name, old in changed], released
        )
        if not changes:
            return
        deadline = time.monotonic() + _BATCH_SECONDS
        for key in sorted(self._watching_others, key=lambda key: queue_order(self._table[key], GROWING)):
            record = self._table.get(key)
            if record is not None and changes.affects(record):
                self._enqueue(record, GROWING, changes.clusters)
            if time.monotonic() > deadline:
                await asyncio.sleep(_BATCH_SECONDS)
                deadline = time.monotonic() + _BATCH_SECONDS

    def _enqueue(self, record: PlacementRecord, urgency: int, clusters: Collection[str] | None = None) -> None:
        key = record.key
        if clusters is None or len(clusters) > MAX_CHANGED_CLUSTERS:
            self._queued_for.pop(key, None)
        elif key in self._queued_for or key not in self.queue:
            self._queued_for.setdefault(key, set()).update(clusters)
        self.queue.add(key, queue_order(record, urgency))


def _batch_seconds(priority: Priority) -> float:
    return _DISPLACED_BATCH_SECONDS if priority[1] == DISPLACED else _BATCH_SECONDS
