"""Serializes job pools for the API."""

from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.pools import JobPools
from registry.delivery.job_pools.records import ClusterJobsRecord, PoolRecord
from registry.identity.callers import User
from registry.schema.job_pools import ClusterJobs, JobFailure, JobPool, JobPoolStatus


def in_brief(pool: PoolRecord) -> JobPool:
    """Without the template or any cluster's name, so it is safe for every watcher of the pool."""
    origin, cancelled = pool.origin, pool.state == "Cancelled"
    reason, message = pool.waiting if pool.waiting and pool.unsent else (None, None)
    if pool.start_problem and not cancelled:
        reason, message = "JobsNotStarting", pool.start_problem
    if pool.paused_by and pool.phase == "Paused":
        reason = "Restored"
        message = f"{pool.paused_by}; jobs shown as pending may have run since, and run again if the pool is resumed"
    not_run = pool.unstarted + pool.starting
    return JobPool(
        name=origin.name,
        namespace=origin.namespace,
        uid=origin.uid,
        rights="Admin" if origin.rights.privileged else "Team",
        spec=pool.settings,
        status=JobPoolStatus(
            phase=pool.phase,
            pending=0 if cancelled else not_run,
            starting=0 if cancelled else pool.starting,
            running=pool.running - pool.starting,
            succeeded=pool.succeeded,
            failed=pool.failed,
            cancelled=not_run if cancelled else 0,
            retried=pool.retried,
            reason=reason,
            message=message,
            failed_indexes=str(pool.failed_indexes),
        ),
        created_at=pool.created_at,
        revision=pool.revision,
    )


def with_health(indexes: PoolIndexes, pool: PoolRecord, user: User) -> JobPool:
    """In brief, with how many of the clusters that the user may see are silent while they have its jobs."""
    return _with_health(indexes, pool, _visible_to(user, indexes, pool))


def in_full(pools: JobPools, indexes: PoolIndexes, pool: PoolRecord, user: User) -> JobPool:
    """A current pool, with its template and its status on each cluster that the user may see."""
    visible = _visible_to(user, indexes, pool)
    brief, may_write = _with_health(indexes, pool, visible), pool.origin.rights.held_by(user)
    return brief.replace(
        spec=pool.settings | {"template": pools.template(pool)},
        status=brief.status.replace(clusters=[_on_cluster(pools, indexes, each, may_write) for each in visible]),
        writable=may_write,
    )


def _visible_to(user: User, indexes: PoolIndexes, pool: PoolRecord) -> list[ClusterJobsRecord]:
    return [each for each in indexes.cluster_jobs_of(pool.origin.uid) if user.sees_set(each.cluster_set)]


def _with_health(indexes: PoolIndexes, pool: PoolRecord, visible: list[ClusterJobsRecord]) -> JobPool:
    brief, silent = in_brief(pool), sum(_is_unreachable(indexes, each) for each in visible if each.started)
    return brief.replace(status=brief.status.replace(unreachable_clusters=silent))


def _on_cluster(pools: JobPools, indexes: PoolIndexes, cluster_jobs: ClusterJobsRecord, may_write: bool) -> ClusterJobs:
    failure, starting = cluster_jobs.last_failure, len(cluster_jobs.starting)
    if failure:
        failure = pools.unsealed(cluster_jobs.origin, failure) if may_write else _for_viewers(failure)
    return ClusterJobs(
        cluster=cluster_jobs.cluster,
        pending=len(cluster_jobs.offered) + starting,
        starting=starting,
        running=len(cluster_jobs.running) - starting,
        succeeded=cluster_jobs.succeeded,
        failed=cluster_jobs.failed,
        problem=cluster_jobs.problem or cluster_jobs.start_problem,
        last_failure=failure,
        unreachable=_is_unreachable(indexes, cluster_jobs),
    )


def _is_unreachable(indexes: PoolIndexes, cluster_jobs: ClusterJobsRecord) -> bool:
    cluster = indexes.cluster_of(cluster_jobs)
    return cluster is not None and cluster.health == "Unreachable"


def _for_viewers(failure: JobFailure) -> JobFailure:
    """Without what the job itself produced, which may be confidential. A pod failure policy quotes the exit code."""
    message = "" if failure.reason == "PodFailurePolicy" else failure.message
    return JobFailure(index=failure.index, attempt=failure.attempt, reason=failure.reason, message=message)
