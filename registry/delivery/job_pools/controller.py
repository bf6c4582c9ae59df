"""The duty that keeps pools moving. Nearly any change can free room, so it looks at every live pool after each."""

import asyncio
import time
from functools import partial

import structlog

from registry.core import Core
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.reconciler import PoolReconciler
from registry.delivery.job_pools.records import LOT, ClusterJobsRecord
from registry.fleet.transaction import Transaction
from registry.store.database import DatabaseUnavailable

_TICK_SECONDS = 0.25
_GATHER_SECONDS = 0.02
_REST_FOR_EACH_SECOND_OF_WORK = 3
_LOTS_AT_ONCE = 500

log = structlog.get_logger()


class PoolController:
    def __init__(self, core: Core, indexes: PoolIndexes, reconciler: PoolReconciler) -> None:
        self._fleet = core.fleet
        self._heartbeats = core.heartbeats
        self._indexes = indexes
        self._reconciler = reconciler

    async def step(self) -> float:
        """Look at each pool once, those with the fewest jobs in flight first. Gives the seconds spent looking."""
        spent = 0.0
        for pool in sorted(self._indexes.live_pools(), key=lambda pool: pool.offered + pool.running):
            started = time.monotonic()
            try:
                due = self._reconciler.is_due(pool.key, self._fleet.clock.now())
                spent += time.monotonic() - started
                await (self._fleet.write(partial(self._reconciler.advance, key=pool.key)) if due else asyncio.sleep(0))
            except DatabaseUnavailable:
                raise
            except Exception:  # One pool must not hold up the rest.
                log.exception("a job pool could not be advanced", pool=pool.key)
        started = time.monotonic()
        abandoned = self._abandoned()
        spent += time.monotonic() - started
        if abandoned:
            await self._fleet.write(self._sweep)
        return spent

    async def run(self) -> None:
        looked_at = None
        while True:
            revision = self._fleet.revision
            if looked_at != (present := (revision, int(self._heartbeats.observed_until))):
                looked_at = present
                await asyncio.sleep(_REST_FOR_EACH_SECOND_OF_WORK * await self.step())
            if self._indexes.pools or self._indexes.lots:
                await self._fleet.feed.wait_past(revision, _TICK_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS if self._indexes.pools else _TICK_SECONDS)

    def _abandoned(self) -> list[ClusterJobsRecord]:
        """The lots of deleted pools that no cluster is left to answer for."""
        tables = self._indexes
        deleted = tables.lots_by_pool.keys() - tables.key_by_uid.keys()
        return [lot for uid in deleted for lot in tables.lots_of(uid) if lot.stopped or not tables.cluster_of(lot)]

    def _sweep(self, tx: Transaction) -> None:
        for lot in self._abandoned()[:_LOTS_AT_ONCE]:
            tx.delete(LOT, lot.key)
