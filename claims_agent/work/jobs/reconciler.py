"""One reconcile of one job pool: unsuspends, deletes and creates its Jobs, with that pool's permissions."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import NAMESPACES, KubeApi, Object
from claims_agent.kube.install import ensure_namespace
from claims_agent.work.impersonation import impersonate_team
from claims_agent.work.jobs.cache import JobCache, Jobs
from claims_agent.work.jobs.manifests import JOBS, Job, expire_patch, make_job, unsuspend_patch
from registry.schema.job_protocol import PoolOrder
from registry.schema.job_sets import JobId
from registry.schema.job_templates import check_team_job

_WRITES_AT_ONCE = 100
_NO_SUCH_JOB = JobId(attempt=0, number=0)


class JobPoolReconciler:
    """Its methods raise `KubeError`, or a `Refusal` for something that a team may not do."""

    def __init__(self, context: FeatureContext, cache: JobCache, desired: PoolOrder, template: Object | None) -> None:
        self._context = context
        self._cache = cache
        self._desired = desired
        self._template = template

    def reconcile(self, jobs: Jobs) -> bool:
        """Make a bounded number of writes, so that other pools do not wait long. Returns whether there were any."""
        tasks = list(islice(self._tasks(jobs), _WRITES_AT_ONCE))
        for task in tasks:
            self._context.stop.check()
            task()
        return bool(tasks)

    def probe(self) -> None:
        """Check with a dry run whether the cluster accepts this pool's Jobs again."""
        if self._template and self._desired.action == "Run":
            job = make_job(self._desired, self._template, _NO_SUCH_JOB)
            self._creating_api.request("POST", JOBS.path(self._desired.job_namespace), {"dryRun": "All"}, job)

    def _tasks(self, jobs: Jobs) -> Iterator[Callable[[], None]]:
        desired = self._desired
        discard, started = set(desired.discard.jobs()), set(desired.started.jobs())
        for job in jobs.values():
            if job.held and not job.result and job.id in started:
                yield partial(self._unsuspend, job)
        for job in jobs.values():
            if job.id in discard or (desired.action == "Stop" and not job.result):
                yield partial(self._discard, job)
        if self._template:
            yield from (partial(self._create, self._template, job) for job in desired.offered.jobs() if job not in jobs)

    def _create(self, template: Object, job: JobId) -> None:
        made = make_job(self._desired, template, job)
        try:
            self._cache.assume_written(self._creating_api.create(JOBS, made))
        except KubeError as error:
            # A 409 is fine if an earlier attempt, whose response was lost, created the Job.
            if error.status != 409 or job not in self._cache.list_uncached(
                (self._desired.job_namespace, self._desired.uid)
            ):
                raise

    def _unsuspend(self, job: Job) -> None:
        if reply := self._patch(job, unsuspend_patch(job)):
            self._cache.assume_written(reply)

    def _discard(self, job: Job) -> None:
        if job.result and job.ttl_seconds and self._desired.action == "Run":
            self._patch(job, expire_patch(job))
        else:
            self._api.delete(JOBS, job.name, job.namespace, uid=job.uid)
        self._cache.assume_deleted(job)

    def _patch(self, job: Job, patch: Object) -> Object | None:
        try:
            return self._api.patch(JOBS, job.name, patch, job.namespace)
        except KubeError as error:
            if error.status != 404:
                raise
            self._cache.assume_deleted(job)
            return None

    @cached_property
    def _api(self) -> KubeApi:
        context, desired = self._context, self._desired
        if desired.privileged:
            return context.kube
        check_team_job(desired.name, desired.job_namespace, desired.namespace, context.namespace)
        return impersonate_team(context.kube, desired.namespace, context.namespace)

    @cached_property
    def _creating_api(self) -> KubeApi:
        """The client for creating Jobs. For an admin's pool, it first creates the namespace if that is missing."""
        if self._desired.privileged and self._api.get(NAMESPACES, self._desired.job_namespace) is None:
            ensure_namespace(self._api, self._desired.job_namespace)
        return self._api
