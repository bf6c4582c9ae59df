"""What agents call for job pools. An agent can read and change only its own cluster's jobs.

It long-polls until its cursor changes, then syncs: it sends the status of its Jobs, and gets their desired state (on
the wire, a `PoolOrder` for each pool).
"""

import hashlib
from collections.abc import Sequence
from typing import Any

from registry.core import Core
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.records import (
    CLUSTER_JOBS,
    POOL,
    ClusterJobsRecord,
    PoolRecord,
    TemplateRecord,
    cluster_jobs_key,
)
from registry.delivery.job_pools.transitions import PoolTransitions
from registry.delivery.sealing import seal_failure, unseal_template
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
        core.fleet.feed.subscribe(self._on_changes)

    def cursor(self, cluster: str) -> str:
        """A digest of all that is asked of the cluster. It changes when the agent needs to sync."""
        records = [
            (cluster_jobs.key, cluster_jobs.revision, self._must_stop(cluster_jobs), self._is_blocked(cluster_jobs))
            for cluster_jobs in self._indexes.cluster_jobs_on(cluster)
            if self._needs_sync(cluster_jobs)
        ]
        return hashlib.blake2b(repr(records).encode(), digest_size=8).hexdigest() if records else ""

    async def wait(self, cluster: str, cursor: str, seconds: float) -> None:
        if cursor == self.cursor(cluster):
            await self._notifier.wait(cluster, seconds)

    async def sync(self, agent: Agent, sync: JobSync) -> JobOrders:
        """Desired state is read under the write lock too, so a lagging replica cannot serve a withdrawn offer."""
        indexes = self._indexes

        def decide(tx: Transaction) -> tuple[JobOrders, dict[str, TemplateRecord]]:
            self._core.reporting.require_current(agent)
            accepted = {}
            for report in sync.pools:
                cluster_jobs = indexes.cluster_jobs.get(cluster_jobs_key(report.uid, agent.name))
                if (
                    cluster_jobs
                    and indexes.cluster_of(cluster_jobs)
                    and cluster_jobs.origin.job_namespace == report.job_namespace
                ):
                    self._apply_report(tx, cluster_jobs, report)
                    if not report.stopped:
                        accepted[report.uid] = report
            desired_pools = [
                self._desired_jobs(cluster_jobs, accepted.get(cluster_jobs.origin.uid))
                for cluster_jobs in indexes.cluster_jobs_on(agent.name)
                if self._needs_sync(cluster_jobs) or cluster_jobs.origin.uid in accepted
            ]
            known = {uid for uid, report in accepted.items() if report.has_template}
            wanted = [
                desired.uid
                for desired in desired_pools
                if (desired.offered or desired.blocked) and desired.uid not in known
            ]
            templates = {uid: indexes.templates[uid] for uid in wanted[:MAX_TEMPLATES_AT_ONCE]}
            return JobOrders(cursor=self.cursor(agent.name), pools=desired_pools), templates

        response, sealed = await self._core.fleet.write(decide)
        templates = {uid: unseal_template(self._core.sealer, uid, record.sealed) for uid, record in sealed.items()}
        return response.replace(
            pools=[desired.replace(template=templates.get(desired.uid)) for desired in response.pools]
        )

    def _apply_report(self, tx: Transaction, cluster_jobs: ClusterJobsRecord, report: PoolReport) -> None:
        pool, cluster = self._indexes.pool_of(cluster_jobs), cluster_jobs.cluster
        if pool is None:
            if report.stopped:
                tx.delete(CLUSTER_JOBS, cluster_jobs.key)
                tx.apply_staged()
            return
        transitions = PoolTransitions(self._indexes, pool, tx.now)
        transitions.lose(cluster, report.vanished, "Vanished", "its Job was deleted before it had ended", attempts=1)
        # After a restore, a job that is stored as only offered may already have ended.
        transitions.start(cluster, report.succeeded | report.failed)
        transitions.succeed(cluster, report.succeeded)
        if failure := _failure(report, transitions.cluster_jobs(cluster)):
            failure = seal_failure(self._core.sealer, pool.origin.uid, failure)
        transitions.fail(cluster, report.failed, failure, attempts=1 + pool.retries)
        if cluster_jobs.offered_under == self._indexes.last_edit(pool) and not report.problem:
            transitions.start(cluster, report.unfinished)
        else:
            transitions.withdraw(cluster)
        transitions.observe(cluster, report.starting, report.start_problem or None)
        transitions.update(cluster, problem=report.problem or None)
        if report.stopped and pool.state == "Cancelled":
            transitions.cancel(cluster)
            transitions.update(cluster, stopped=True)
        transitions.store(tx)

    def _desired_jobs(self, cluster_jobs: ClusterJobsRecord, report: PoolReport | None) -> PoolOrder:
        origin = cluster_jobs.origin
        desired = PoolOrder(
            uid=origin.uid,
            namespace=origin.namespace,
            name=origin.name,
            job_namespace=origin.job_namespace,
            privileged=origin.rights.privileged,
            action="Stop",
        )
        ended = report.succeeded | report.failed if report else NO_JOBS
        if self._must_stop(cluster_jobs):
            return desired.replace(discard=ended)
        reported = ended | report.unfinished if report else NO_JOBS
        if (pool := self._indexes.pool_of(cluster_jobs)) and pool.paused_by and pool.phase == "Paused":
            reported = NO_JOBS  # Jobs that the restore forgot may be running, or be the only sign that they ran.
        return desired.replace(
            action="Run",
            placement=cluster_jobs.offered_for,
            offered=cluster_jobs.offered,
            started=cluster_jobs.running,
            discard=reported - cluster_jobs.running - cluster_jobs.offered,
            blocked=self._is_blocked(cluster_jobs),
        )

    def _must_stop(self, cluster_jobs: ClusterJobsRecord) -> bool:
        return _is_deleted_or_cancelled(self._indexes.pool_of(cluster_jobs))

    def _is_blocked(self, cluster_jobs: ClusterJobsRecord) -> bool:
        """Whether the cluster should recheck a problem that it has, which matters only while jobs are left to start."""
        return bool(cluster_jobs.problem and (pool := self._indexes.pool_of(cluster_jobs)) and pool.unstarted)

    def _needs_sync(self, cluster_jobs: ClusterJobsRecord) -> bool:
        """Whether the agent has anything to run, stop or recheck for this pool."""
        return (
            not cluster_jobs.stopped
            if self._must_stop(cluster_jobs)
            else cluster_jobs.busy or self._is_blocked(cluster_jobs)
        )

    def _on_changes(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes:
            if change.kind is CLUSTER_JOBS and change.new:
                self._notifier.notify(change.new.cluster)
            elif (
                change.kind is POOL
                and change.old
                and not _is_deleted_or_cancelled(change.old)
                and _is_deleted_or_cancelled(change.new)
            ):
                for cluster_jobs in self._indexes.cluster_jobs_of(change.old.origin.uid):
                    self._notifier.notify(cluster_jobs.cluster)


def _is_deleted_or_cancelled(pool: PoolRecord | None) -> bool:
    return pool is None or pool.state == "Cancelled"


def _failure(report: PoolReport, cluster_jobs: ClusterJobsRecord) -> JobFailure | None:
    reported = report.failure
    if reported and JobId(reported.attempt, reported.index) in report.failed & cluster_jobs.running:
        return JobFailure.model_validate(reported.model_dump())
    return None
