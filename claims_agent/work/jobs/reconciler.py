"""Carrying out one pool's order on the API server, with that pool's rights."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice

from claims_agent.features import FeatureContext
from claims_agent.kube.api import NAMESPACES, KubeApi, Object
from claims_agent.kube.errors import KubeError
from claims_agent.kube.install import ensure_namespace
from claims_agent.work.impersonation import impersonate_team
from claims_agent.work.jobs.cache import JobCache, Jobs
from claims_agent.work.jobs.manifests import JOBS, Job, leaving_to_expire, make_job, releasing
from registry.schema.job_protocol import PoolOrder
from registry.schema.job_sets import JobId
from registry.schema.job_templates import check_team_job

_WRITES_AT_ONCE = 100
_NO_SUCH_JOB = JobId(attempt=0, number=0)


class JobPoolReconciler:
    """Raises `KubeError`, or a `Refusal` for what a team may not do."""

    def __init__(self, context: FeatureContext, stock: JobCache, order: PoolOrder, template: Object | None) -> None:
        self._context = context
        self._stock = stock
        self._order = order
        self._template = template

    def work(self, jobs: Jobs) -> bool:
        """Do a batch, so that results and other pools need not wait long. Says whether there was anything to do."""
        tasks = list(islice(self._tasks(jobs), _WRITES_AT_ONCE))
        for task in tasks:
            self._context.stop.check()
            task()
        return bool(tasks)

    def probe(self) -> None:
        """Find out, without making one, whether the cluster would take a Job again."""
        if self._template and self._order.action == "Run":
            job = make_job(self._order, self._template, _NO_SUCH_JOB)
            self._maker.request("POST", JOBS.path(self._order.job_namespace), {"dryRun": "All"}, job)

    def _tasks(self, jobs: Jobs) -> Iterator[Callable[[], None]]:
        order = self._order
        discard, started = set(order.discard.jobs()), set(order.started.jobs())
        for job in jobs.values():
            if job.held and not job.outcome and job.id in started:
                yield partial(self._release, job)
        for job in jobs.values():
            if job.id in discard or (order.action == "Stop" and not job.outcome):
                yield partial(self._discard, job)
        if self._template:
            yield from (partial(self._create, self._template, job) for job in order.offered.jobs() if job not in jobs)

    def _create(self, template: Object, job: JobId) -> None:
        made = make_job(self._order, template, job)
        try:
            self._stock.wrote(self._maker.create(JOBS, made))
        except KubeError as error:
            # An earlier try whose reply was lost may have made it.
            if error.status != 409 or job not in self._stock.read_now((self._order.job_namespace, self._order.uid)):
                raise

    def _release(self, job: Job) -> None:
        if reply := self._patch(job, releasing(job)):
            self._stock.wrote(reply)

    def _discard(self, job: Job) -> None:
        if job.outcome and job.ttl_seconds and self._order.action == "Run":
            self._patch(job, leaving_to_expire(job))
        else:
            self._api.delete(JOBS, job.name, job.namespace, uid=job.uid)
        self._stock.dropped(job)

    def _patch(self, job: Job, patch: Object) -> Object | None:
        try:
            return self._api.patch(JOBS, job.name, patch, job.namespace)
        except KubeError as error:
            if error.status != 404:
                raise
            self._stock.dropped(job)
            return None

    @cached_property
    def _api(self) -> KubeApi:
        context, order = self._context, self._order
        if order.privileged:
            return context.kube
        check_team_job(order.name, order.job_namespace, order.namespace, context.namespace)
        return impersonate_team(context.kube, order.namespace, context.namespace)

    @cached_property
    def _maker(self) -> KubeApi:
        """The same, once an admin's pool has its namespace."""
        if self._order.privileged and self._api.get(NAMESPACES, self._order.job_namespace) is None:
            ensure_namespace(self._api, self._order.job_namespace)
        return self._api
