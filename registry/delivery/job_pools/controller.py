"""The job pool controller, which runs in the leader.

Nearly any change in the fleet can free capacity, so events are not filtered: after a change, every active pool is
queued. The controller then rests in proportion to the time that took, which bounds its share of the event loop.

Each namespace has its own queue, and a round takes only a few pools from each. A namespace with few pools therefore
has them all reconciled in every round, however many another has waiting.
"""

import asyncio
import time
from functools import partial

import structlog

from registry.core import Core
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.reconciler import PoolReconciler
from registry.delivery.job_pools.records import CLUSTER_JOBS, ClusterJobsRecord
from registry.fleet.transaction import Transaction
from registry.fleet.workqueue import PriorityQueue
from registry.scheduling.expressions import evaluate_in_turns
from registry.store.database import DatabaseUnavailable

_TICK_SECONDS = 0.25
_GATHER_SECONDS = 0.02
_REST_FOR_EACH_SECOND_OF_WORK = 3
_RECORDS_AT_ONCE = 500
POOLS_IN_A_TURN = 8

log = structlog.get_logger()


class PoolController:
    def __init__(self, core: Core, indexes: PoolIndexes, reconciler: PoolReconciler) -> None:
        self._core = core
        self._fleet = core.fleet
        self._heartbeats = core.heartbeats
        self._indexes = indexes
        self._reconciler = reconciler
        self._queues: dict[str, PriorityQueue] = {}
        self._queued_at: dict[str, tuple[int, int]] = {}
        """For each namespace, the state of the fleet when its pools were last queued."""

    async def step(self) -> None:
        """Reconcile each active pool once."""
        self._queues.clear()
        self._queued_at.clear()
        self.enqueue()
        await self.round()
        while self._queues:
            await self.round()

    def enqueue(self) -> None:
        """Queue the active pools of each namespace that is through its queue, if the fleet has changed since."""
        present = self._fleet.revision, int(self._heartbeats.observed_until)
        active = self._indexes.active_by_namespace
        self._queued_at = {namespace: at for namespace, at in self._queued_at.items() if namespace in active}
        for namespace in active.keys() - self._queues.keys():
            if self._queued_at.get(namespace) != present:
                self._queued_at[namespace] = present
                queue = self._queues[namespace] = PriorityQueue()
                for pool in map(self._indexes.pools.__getitem__, active[namespace]):
                    queue.add(pool.key, self._indexes.turn(pool))

    async def round(self) -> float:
        """Reconcile each namespace's next few, by priority and then fewest jobs. Returns the time outside writes."""
        spent = 0.0
        queue = PriorityQueue()
        for waiting in self._queues.values():
            for _ in range(min(len(waiting), POOLS_IN_A_TURN)):
                priority = waiting.first_priority
                queue.add(waiting.pop(), priority)
        self._queues = {namespace: waiting for namespace, waiting in self._queues.items() if waiting}
        while queue:
            key = queue.pop()
            try:
                await self._evaluate_expression(key)
                started = time.monotonic()
                due = self._reconciler.needs_reconcile(key, self._fleet.clock.now())
                spent += time.monotonic() - started
                await (self._fleet.write(partial(self._reconciler.reconcile, key=key)) if due else asyncio.sleep(0))
            except DatabaseUnavailable:
                raise
            except Exception:  # One pool must not hold up the rest.
                log.exception("a job pool could not be advanced", pool=key)
        started = time.monotonic()
        garbage = self._garbage()
        spent += time.monotonic() - started
        if garbage:
            await self._fleet.write(self._collect_garbage)
        return spent

    async def run(self) -> None:
        reconciled_at = None
        while True:
            revision = self._fleet.revision
            present = revision, int(self._heartbeats.observed_until)
            had_more = bool(self._queues)
            if had_more or reconciled_at != present:
                # A namespace that is part of the way through its queue has yet to see the latest changes.
                reconciled_at = None if had_more else present
                self.enqueue()
                await asyncio.sleep(_REST_FOR_EACH_SECOND_OF_WORK * await self.round())
            if had_more or self._queues:
                continue
            if self._indexes.pools or self._indexes.cluster_jobs:
                await self._fleet.feed.wait_past(revision, _TICK_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS if self._indexes.pools else _TICK_SECONDS)

    async def _evaluate_expression(self, key: str) -> None:
        """A new leader has no results yet, and the reconciler would compute them all at once."""
        pool = self._indexes.pools.get(key)
        placement = self._indexes.placements.get(pool.placement_key) if pool else None
        if placement and placement.rules.expression:
            await evaluate_in_turns(self._core, placement.rules.expression, "job pools")

    def _garbage(self) -> list[ClusterJobsRecord]:
        """The per-cluster records of deleted pools whose cluster has stopped the Jobs, or has left."""
        indexes = self._indexes
        deleted = indexes.cluster_jobs_by_pool.keys() - indexes.key_by_uid.keys()
        return [
            cluster_jobs
            for uid in deleted
            for cluster_jobs in indexes.cluster_jobs_of(uid)
            if cluster_jobs.stopped or not indexes.cluster_of(cluster_jobs)
        ]

    def _collect_garbage(self, tx: Transaction) -> None:
        for cluster_jobs in self._garbage()[:_RECORDS_AT_ONCE]:
            tx.delete(CLUSTER_JOBS, cluster_jobs.key)
