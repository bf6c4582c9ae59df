"""The job pool controller: reports the pools' Jobs to the registry, and reconciles the desired state that comes back.

Each pass lists the Jobs of every pool, syncs with the registry if either side has changed, and runs a
`JobPoolReconciler` for each pool. One request covers all pools, so there is no work queue. A pass is triggered by the
informers of the Jobs and their pods, or by a long poll that returns when the registry has changes.

A job starts in two steps, so that it never runs in two clusters. The registry offers it, and the agent creates it
suspended. Once the registry has recorded that Job, it lists it as started, and the agent unsuspends it.
registry/schema/job_protocol.py has the whole protocol.

The controller stores nothing: after a restart, the cluster's Jobs and the registry's desired state are all it needs.
"""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

import structlog

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import Object
from claims_agent.work.conditions import permission_hint
from claims_agent.work.jobs.cache import JobCache, Jobs, PoolKey
from claims_agent.work.jobs.manifests import Job
from claims_agent.work.jobs.pods import JobPods
from claims_agent.work.jobs.reconciler import JobPoolReconciler
from registry.client.agent_connection import read_reply
from registry.schema import job_protocol as protocol
from registry.schema.errors import Refusal
from registry.schema.job_protocol import JobNews, JobOrders, JobSync, PoolOrder, PoolReport, ReportedFailure
from registry.schema.job_sets import JobSet
from registry.schema.work_protocol import as_text

_WAIT_SECONDS = 25  # Below the idle limit of common proxies.
_DEBOUNCE_SECONDS = 0.05
_RETRY_SECONDS = 2.0
_REPORT_BYTES = protocol.MAX_SYNC_BYTES * 9 // 10

log = structlog.get_logger()


@dataclass
class _Pool:
    desired: PoolOrder
    template: Object | None = None
    problem: str | None = None
    retry_at: float = 0

    @property
    def lacks_template(self) -> bool:
        return self.template is None and bool(self.desired.offered or self.desired.blocked)

    @property
    def is_active(self) -> bool:
        desired = self.desired
        return bool(desired.offered or desired.started or desired.blocked or desired.action == "Stop")


class JobPoolController:
    def __init__(self, context: FeatureContext) -> None:
        self._context = context
        self._wake = threading.Event()
        self.cache = JobCache(context.kube, self._wake.set)
        self.pods = JobPods(context.kube, self._wake.set)
        self._pools: dict[PoolKey, _Pool] = {}
        self._latest_cursor = ""
        """From the last long poll."""
        self._synced_cursor = ""
        """The long poll's cursor as it was before the last sync."""
        self._cursor = ""
        """From the last sync's reply. A long poll that returns it only echoes that sync."""
        self._sent: list[PoolReport] | None = []
        """The reports that the registry last received, or None if that is unknown."""
        self._busy = False

    def poll(self) -> None:
        params = {"cursor": self._latest_cursor, "waitSeconds": _WAIT_SECONDS}
        reply = self._context.call("GET", protocol.NEWS_PATH, params=params, wait_seconds=_WAIT_SECONDS)
        self._latest_cursor = read_reply(reply, JobNews).cursor
        self._wake.set()

    def step(self) -> None:
        if not self._busy:
            needs_recheck = (
                self.cache.lagging
                or any(pool.problem for pool in self._pools.values())
                or any(report.starting for report in self._sent or ())
            )
            self._context.stop.sleep(_RETRY_SECONDS if needs_recheck else None, self._wake)
        self._context.stop.sleep(_DEBOUNCE_SECONDS)
        # Stays set if the pass raises, so the retry does not wait.
        self._busy = self.cache.informer.has_synced.is_set() and self.pods.informer.has_synced.is_set()
        if self._busy:
            self._busy = self._sync_and_reconcile()

    def _sync_and_reconcile(self) -> bool:
        """Run one pass. Returns whether anything changed, in which case another pass should follow at once."""
        jobs_by_pool = self._list_jobs()
        self.pods.refresh(job for jobs in jobs_by_pool.values() for job in jobs.values())
        reports = within_one_sync(self._report(key, jobs) for key, jobs in jobs_by_pool.items())
        latest = self._latest_cursor
        changed = latest not in (self._synced_cursor, self._cursor) or any(
            pool.lacks_template for pool in self._pools.values()
        )
        if progressed := changed or reports != self._sent:
            self._sync(reports)
        self._synced_cursor = latest
        for key, pool in self._pools.items():
            # A pool that is new in this sync has no Job list yet, and waits for the next pass.
            if key in jobs_by_pool and time.monotonic() >= pool.retry_at:
                progressed |= self._reconcile_pool(pool, jobs_by_pool[key])
        return progressed

    def _list_jobs(self) -> dict[PoolKey, Jobs]:
        """List the Jobs by pool. Active pools come first, so that stray Jobs cannot crowd them out of a report.

        The cache may lag, so a pool is listed from the API server before a Job is reported missing or the pool stopped.
        """
        watched, jobs_by_pool = self.cache.by_pool(), {}
        for key, pool in self._pools.items():
            if pool.is_active:
                jobs = watched.get(key, {})
                needs_recheck = pool.desired.action == "Stop" or pool.desired.started - JobSet.of(jobs)
                jobs_by_pool[key] = self.cache.list_uncached(key) if needs_recheck else jobs
        return jobs_by_pool | {key: watched[key] for key in sorted(watched.keys() - jobs_by_pool.keys())}

    def _report(self, key: PoolKey, jobs: Jobs) -> PoolReport:
        failed = [job for job in jobs.values() if job.result == "Failed"]
        unfinished = [job for job in jobs.values() if not job.result]
        report = PoolReport(
            job_namespace=key[0],
            uid=key[1],
            unfinished=JobSet.of(job.id for job in unfinished),
            starting=JobSet.of(job.id for job in unfinished if not self.pods.has_started(job)),
            succeeded=JobSet.of(job.id for job in jobs.values() if job.result == "Complete"),
            failed=JobSet.of(job.id for job in failed),
        )
        pool = self._pools.get(key)
        # The registry takes the cause only of a job that it has not yet recorded as ended.
        if last := max(failed, key=lambda job: (bool(pool and job.id in pool.desired.started), job.id), default=None):
            report = report.replace(failure=self._failure(last))
        if pool:
            return report.replace(
                vanished=pool.desired.started - JobSet.of(jobs),
                stopped=pool.desired.action == "Stop" and not jobs,
                problem=pool.problem,
                start_problem=self.pods.start_problem(unfinished),
                has_template=pool.template is not None,
            )
        return report

    def _failure(self, job: Job) -> ReportedFailure:
        failure = ReportedFailure(
            index=job.id.number, attempt=job.id.attempt, reason=job.reason or "Failed", message=job.message
        )
        if ended := self.pods.exit_of(job):
            return failure.replace(
                exit_code=ended.code, exit_reason=ended.reason or None, termination_message=ended.message or None
            )
        return failure

    def _sync(self, reports: list[PoolReport]) -> None:
        self._sent = None
        reply = read_reply(self._context.call("POST", protocol.SYNC_PATH, JobSync(pools=reports)), JobOrders)
        self._sent, self._cursor = reports, reply.cursor
        earlier, self._pools = self._pools, {}
        for desired in reply.pools:
            key = desired.job_namespace, desired.uid
            pool = self._pools[key] = earlier.get(key) or _Pool(desired)
            if desired.blocked and not pool.problem:
                self._sent = None  # Report again even if nothing changed: that is what unblocks the pool.
            pool.desired, pool.template = desired, desired.template or pool.template

    def _reconcile_pool(self, pool: _Pool, jobs: Jobs) -> bool:
        """Reconcile one pool, and return whether anything changed. An error delays only this pool."""
        reconciler, before = JobPoolReconciler(self._context, self.cache, pool.desired, pool.template), pool.problem
        try:
            wrote_any = reconciler.reconcile(jobs)
            if pool.problem:
                reconciler.probe()
            pool.problem = None
        except (KubeError, Refusal) as error:
            wrote_any = False
            problem = f"{error}{permission_hint(error, privileged=pool.desired.privileged)}"
            pool.problem, pool.retry_at = as_text(problem), time.monotonic() + _RETRY_SECONDS
            if pool.problem != before:
                log.warning("jobs refused", pool=f"{pool.desired.namespace}/{pool.desired.name}", error=str(error))
        return wrote_any or pool.problem != before


def within_one_sync(reports: Iterable[PoolReport]) -> list[PoolReport]:
    """Return the reports that fit in one request. The rest are sent once these have shrunk."""
    fitting, space = [], _REPORT_BYTES
    for report in reports:
        if (size := len(report.encode())) <= space:
            fitting.append(report)
            space -= size
    return fitting[: protocol.MAX_POOLS_REPORTED]
