"""What an agent calls: it waits for news, then trades reports for orders. It can touch only its own cluster's lots."""

import hashlib
from collections.abc import Sequence
from typing import Any

from registry.core import Core
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.records import (
    LOT,
    POOL,
    ClusterJobsRecord,
    PoolRecord,
    TemplateRecord,
    cluster_jobs_key,
)
from registry.delivery.job_pools.templates import unseal_template
from registry.delivery.job_pools.transitions import PoolTransitions
from registry.fleet.long_poll import ClusterNotifier
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change
from registry.identity.callers import Agent
from registry.schema.job_pools import JobFailure
from registry.schema.job_protocol import MAX_TEMPLATES_AT_ONCE, JobOrders, JobSync, PoolOrder, PoolReport
from registry.schema.job_sets import NO_JOBS, JobId


class JobSyncHandler:
    def __init__(self, core: Core, indexes: PoolIndexes) -> None:
        self._core = core
        self._indexes = indexes
        self._notifier = ClusterNotifier(core.fleet.feed)
        core.fleet.feed.subscribe(self._notice)

    def cursor(self, cluster: str) -> str:
        lots = [
            (lot.key, lot.revision, self._stops(lot), self._is_blocked(lot))
            for lot in self._indexes.lots_on(cluster)
            if self._is_open(lot)
        ]
        return hashlib.blake2b(repr(lots).encode(), digest_size=8).hexdigest() if lots else ""

    async def wait(self, cluster: str, cursor: str, seconds: float) -> None:
        if cursor == self.cursor(cluster):
            await self._notifier.wait(cluster, seconds)

    async def sync(self, agent: Agent, sync: JobSync) -> JobOrders:
        """Orders are made under the write lock too, so no replica can give one that was already taken back."""
        tables = self._indexes

        def decide(tx: Transaction) -> tuple[JobOrders, dict[str, TemplateRecord]]:
            self._core.reporting.require_current(agent)
            accepted = {}
            for report in sync.pools:
                lot = tables.lots.get(cluster_jobs_key(report.uid, agent.name))
                if lot and tables.cluster_of(lot) and lot.origin.job_namespace == report.job_namespace:
                    self._record(tx, lot, report)
                    if not report.stopped:
                        accepted[report.uid] = report
            orders = [
                self._order(lot, accepted.get(lot.origin.uid))
                for lot in tables.lots_on(agent.name)
                if self._is_open(lot) or lot.origin.uid in accepted
            ]
            known = {uid for uid, report in accepted.items() if report.has_template}
            wanted = [order.uid for order in orders if (order.offered or order.blocked) and order.uid not in known]
            templates = {uid: tables.templates[uid] for uid in wanted[:MAX_TEMPLATES_AT_ONCE]}
            return JobOrders(cursor=self.cursor(agent.name), pools=orders), templates

        orders, sealed = await self._core.fleet.write(decide)
        templates = {uid: unseal_template(self._core.sealer, uid, record) for uid, record in sealed.items()}
        return orders.replace(pools=[order.replace(template=templates.get(order.uid)) for order in orders.pools])

    def _record(self, tx: Transaction, lot: ClusterJobsRecord, report: PoolReport) -> None:
        pool, cluster = self._indexes.pool_of(lot), lot.cluster
        if pool is None:
            if report.stopped:
                tx.delete(LOT, lot.key)
                tx.apply_staged()
            return
        books = PoolTransitions(self._indexes, pool, tx.now)
        books.lose(cluster, report.vanished, "Vanished", "its Job was deleted before it had ended", attempts=1)
        # A registry that was restored may hear of the end of a job that it has only offered.
        books.start(cluster, report.succeeded | report.failed)
        books.succeed(cluster, report.succeeded)
        books.fail(cluster, report.failed, _failure(report, books.lot(cluster)), attempts=1 + pool.retries)
        if lot.offered_under == self._indexes.last_edit(pool) and not report.problem:
            books.start(cluster, report.unfinished)
        else:
            books.withdraw(cluster)
        books.amend(cluster, problem=report.problem or None)
        if report.stopped and pool.state == "Cancelled":
            books.cancel(cluster)
            books.amend(cluster, stopped=True)
        books.store(tx)

    def _order(self, lot: ClusterJobsRecord, report: PoolReport | None) -> PoolOrder:
        origin = lot.origin
        order = PoolOrder(
            uid=origin.uid,
            namespace=origin.namespace,
            name=origin.name,
            job_namespace=origin.job_namespace,
            privileged=origin.rights.privileged,
            action="Stop",
        )
        ended = report.succeeded | report.failed if report else NO_JOBS
        if self._stops(lot):
            return order.replace(discard=ended)
        reported = ended | report.unfinished if report else NO_JOBS
        return order.replace(
            action="Run",
            placement=lot.offered_for,
            offered=lot.offered,
            started=lot.running,
            discard=reported - lot.running - lot.offered,
            blocked=self._is_blocked(lot),
        )

    def _stops(self, lot: ClusterJobsRecord) -> bool:
        return _is_over(self._indexes.pool_of(lot))

    def _is_blocked(self, lot: ClusterJobsRecord) -> bool:
        """A problem is worth the cluster's attention only while there are jobs left to give it."""
        return bool(lot.problem and (pool := self._indexes.pool_of(lot)) and pool.unstarted)

    def _is_open(self, lot: ClusterJobsRecord) -> bool:
        """Whether something is asked of the cluster."""
        return not lot.stopped if self._stops(lot) else lot.busy or self._is_blocked(lot)

    def _notice(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes:
            if change.kind is LOT and change.new:
                self._notifier.ring(change.new.cluster)
            elif change.kind is POOL and change.old and not _is_over(change.old) and _is_over(change.new):
                for lot in self._indexes.lots_of(change.old.origin.uid):
                    self._notifier.ring(lot.cluster)


def _is_over(pool: PoolRecord | None) -> bool:
    return pool is None or pool.state == "Cancelled"


def _failure(report: PoolReport, lot: ClusterJobsRecord) -> JobFailure | None:
    told = report.failure
    if told and JobId(told.attempt, told.index) in report.failed & lot.running:
        return JobFailure.model_validate(told.model_dump())
    return None
