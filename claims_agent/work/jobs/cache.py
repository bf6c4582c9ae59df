"""A cache of the pools' Jobs: an informer, overlaid with the agent's own writes until the informer shows them.

This is the idea of kube-scheduler's assume cache. Without it, the next pass would repeat those writes.
"""

import time
from collections.abc import Callable

from claims_agent.kube.api import KubeApi, Object
from claims_agent.kube.informer import Informer
from claims_agent.work.jobs.manifests import JOBS, UID_LABEL, Job, summarize_job
from registry.schema.job_sets import JobId

_LAG_SECONDS = 10

PoolKey = tuple[str, str]
"""The Jobs' namespace and the pool's uid. A Job in another namespace is not the pool's, whatever its labels say."""
Jobs = dict[JobId, Job]


class JobCache:
    """Not thread-safe."""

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
        """List a pool's Jobs from the API server. Only this can prove that a Job is missing."""
        namespace, uid = key
        live = map(summarize_job, self._kube.list(JOBS, namespace, labelSelector=f"{UID_LABEL}={uid}"))
        return {job.id: job for job in live if job and job.uid not in self._deleted}

    def assume_written(self, reply: Object) -> None:
        if job := summarize_job(reply):
            self._written[job.uid] = job, time.monotonic()

    def assume_deleted(self, job: Job) -> None:
        self._written.pop(job.uid, None)
        self._deleted[job.uid] = time.monotonic()
