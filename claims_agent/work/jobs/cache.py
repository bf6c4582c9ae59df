"""The pools' Jobs in this cluster: a watch, corrected by what the agent did that the watch has yet to show."""

import time
from collections.abc import Callable

from claims_agent.kube.api import KubeApi, Object
from claims_agent.kube.informer import Informer
from claims_agent.work.jobs.manifests import JOBS, UID_LABEL, Job, summarize_job
from registry.schema.job_sets import JobId

_LAG_SECONDS = 10

PoolKey = tuple[str, str]
"""The namespace of the Jobs, and the pool's uid. A Job in another namespace is not the pool's, whatever it says."""
Jobs = dict[JobId, Job]


class JobCache:
    """For one thread."""

    def __init__(self, kube: KubeApi, on_change: Callable[[], object]) -> None:
        self.informer = Informer(kube, JOBS, summarize_job, on_change, label_selector=UID_LABEL)
        self._kube = kube
        self._written: dict[str, tuple[Job, float]] = {}
        self._deleted: dict[str, float] = {}

    @property
    def lagging(self) -> bool:
        return bool(self._written)

    def by_pool(self) -> dict[PoolKey, Jobs]:
        watched = {job.uid: job for job in self.informer.snapshot().values()}
        recent = time.monotonic() - _LAG_SECONDS
        self._deleted = {uid: at for uid, at in self._deleted.items() if uid in watched or at > recent}
        self._written = {
            uid: (job, at)
            for uid, (job, at) in self._written.items()
            if at > recent and (uid not in watched or (watched[uid].held and not job.held))
        }
        pools: dict[PoolKey, Jobs] = {}
        for job in (*watched.values(), *(job for job, _ in self._written.values())):
            if job.uid not in self._deleted:
                pools.setdefault((job.namespace, job.pool_uid), {})[job.id] = job
        return pools

    def list_uncached(self, key: PoolKey) -> Jobs:
        """From the API server itself. Only this can prove that a Job is missing."""
        namespace, uid = key
        live = map(summarize_job, self._kube.list(JOBS, namespace, labelSelector=f"{UID_LABEL}={uid}"))
        return {job.id: job for job in live if job and job.uid not in self._deleted}

    def assume_written(self, reply: Object) -> None:
        if job := summarize_job(reply):
            self._written[job.uid] = job, time.monotonic()

    def assume_deleted(self, job: Job) -> None:
        self._written.pop(job.uid, None)
        self._deleted[job.uid] = time.monotonic()
