"""The state machine of a pool's jobs.

    pending --offer--> offered --start--> running --succeed--> succeeded
    offered --withdraw--> pending
    running --fail, lose--> pending (as its next attempt), or failed if it has no attempts left
    offered, running --preempt--> pending (as the same attempt)
    offered, running --cancel--> cancelled

An offer can be withdrawn safely: the agent creates the Job suspended, and resumes it only once the registry has stored
the start. Each transition takes jobs out of one state and into another, so none is lost or counted twice. It ignores
jobs that the cluster does not hold in the source state, so a repeated or false report does no harm.
"""

from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.records import CLUSTER_JOBS, POOL, ClusterJobsRecord, PoolRecord, cluster_jobs_key
from registry.fleet.records import ClusterRecord
from registry.fleet.transaction import Transaction
from registry.schema.job_pools import MAX_FAILED_RANGES, JobFailure
from registry.schema.job_sets import NO_JOBS, JobSet


class PoolTransitions:
    """A working copy of one pool and its per-cluster records. Nothing is written until `store`."""

    def __init__(self, indexes: PoolIndexes, pool: PoolRecord, now: float) -> None:
        self.pool = self._stored = pool
        self._indexes = indexes
        self._now = now
        self._changed: dict[str, ClusterJobsRecord] = {}

    @property
    def changed(self) -> bool:
        return bool(self._changed) or self.pool != self._stored

    def store(self, tx: Transaction) -> None:
        for cluster_jobs in self._changed.values():
            tx.put(CLUSTER_JOBS, cluster_jobs.key, cluster_jobs)
        tx.put(POOL, self.pool.key, self.pool)
        tx.apply_staged()

    def cluster_jobs(self, cluster: str) -> ClusterJobsRecord:
        return self._changed.get(cluster) or self._indexes.cluster_jobs[cluster_jobs_key(self.pool.origin.uid, cluster)]

    def update(self, cluster: str, **fields: object) -> None:
        self._changed[cluster] = self.cluster_jobs(cluster).replace(**fields)

    def offer(self, cluster: ClusterRecord, count: int, last_edit: int) -> None:
        """Offer `count` jobs: first those in the pool's queue, then indexes that were never offered."""
        pool, cluster_jobs = self.pool, self._get_or_create(cluster)
        again = pool.queue.lowest(count)
        cursor = pool.cursor + count - len(again)
        fresh = JobSet(((1, pool.cursor, cursor - 1),)) if cursor > pool.cursor else NO_JOBS
        self.pool = pool.replace(cursor=cursor, queue=pool.queue - again, offered=pool.offered + count)
        self._changed[cluster.name] = cluster_jobs.replace(
            offered=cluster_jobs.offered | again | fresh,
            offered_for=pool.placement,
            offered_under=last_edit,
            answer_due_from=cluster_jobs.answer_due_from if cluster_jobs.offered else self._now,
        )

    def withdraw(self, cluster: str) -> None:
        if offered := self.cluster_jobs(cluster).offered:
            self.update(cluster, offered=NO_JOBS)
            self.pool = self.pool.replace(queue=self.pool.queue | offered, offered=self.pool.offered - len(offered))

    def start(self, cluster: str, jobs: JobSet) -> None:
        cluster_jobs, pool = self.cluster_jobs(cluster), self.pool
        if jobs := jobs & cluster_jobs.offered:
            started = cluster_jobs.started | {
                cluster_jobs.offered_for: cluster_jobs.started.get(cluster_jobs.offered_for, NO_JOBS) | jobs
            }
            self.update(cluster, offered=cluster_jobs.offered - jobs, started=started, answer_due_from=self._now)
            self.pool = pool.replace(offered=pool.offered - len(jobs), running=pool.running + len(jobs))

    def observe(self, cluster: str, starting: JobSet, problem: str | None) -> None:
        """Record which running jobs still wait for their pods. They hold their place like any other running job."""
        before = self.cluster_jobs(cluster)
        starting, problem = starting & before.running, problem if before.started else None
        self.update(cluster, starting=starting, start_problem=problem)
        self.pool = self.pool.replace(starting=self.pool.starting + len(starting) - len(before.starting))
        if problem != before.start_problem:
            names = [cluster, *(each.cluster for each in self._indexes.busy_cluster_jobs(self.pool))]
            problems = (self.cluster_jobs(name).start_problem for name in names)
            self.pool = self.pool.replace(start_problem=next(filter(None, problems), None))

    def succeed(self, cluster: str, jobs: JobSet) -> None:
        if count := len(self._end(cluster, jobs)):
            self.update(cluster, succeeded=self.cluster_jobs(cluster).succeeded + count)
            self.pool = self.pool.replace(succeeded=self.pool.succeeded + count)

    def fail(self, cluster: str, jobs: JobSet, failure: JobFailure | None, *, attempts: int) -> None:
        """Jobs that have had fewer than `attempts` attempts are queued again. The others have failed."""
        if not (jobs := self._end(cluster, jobs)):
            return
        cluster_jobs, pool = self.cluster_jobs(cluster), self.pool
        again = jobs.before_attempt(attempts)
        exhausted = jobs - again
        self.update(
            cluster, failed=cluster_jobs.failed + len(exhausted), last_failure=failure or cluster_jobs.last_failure
        )
        self.pool = pool.replace(
            queue=pool.queue | again.next_attempts(),
            retried=pool.retried + len(again),
            failed=pool.failed + len(exhausted),
            failed_indexes=JobSet((pool.failed_indexes | exhausted.indexes()).root[:MAX_FAILED_RANGES]),
        )

    def lose(self, cluster: str, jobs: JobSet, reason: str, message: str, *, attempts: int) -> None:
        """Fail jobs whose outcome will never be known."""
        if first := next((jobs & self.cluster_jobs(cluster).running).jobs(), None):
            failure = JobFailure(index=first.number, attempt=first.attempt, reason=reason, message=message)
            self.fail(cluster, jobs, failure, attempts=attempts)

    def preempt(self, cluster: str, count: int) -> None:
        """Queue jobs again: first offered ones, then those with no pod running, each from the highest index down.

        The agent deletes a Job that is no longer its cluster's.
        """
        cluster_jobs = self.cluster_jobs(cluster)
        offered, running = cluster_jobs.held_for(self.pool.placement)
        taken = NO_JOBS
        for jobs in (offered, running & cluster_jobs.starting, running - cluster_jobs.starting):
            taken |= jobs - jobs.lowest(max(len(jobs) - (count - len(taken)), 0))
        self.update(cluster, offered=cluster_jobs.offered - taken)
        self._end(cluster, taken)
        self.pool = self.pool.replace(queue=self.pool.queue | taken, offered=self.pool.offered - len(offered & taken))

    def cancel(self, cluster: str) -> None:
        """For a cancelled pool, in which whatever is neither running nor ended counts as cancelled."""
        self.withdraw(cluster)
        self._end(cluster, self.cluster_jobs(cluster).running)

    def _end(self, cluster: str, jobs: JobSet) -> JobSet:
        cluster_jobs = self.cluster_jobs(cluster)
        if jobs := jobs & cluster_jobs.running:
            self.update(
                cluster, started={name: left for name, each in cluster_jobs.started.items() if (left := each - jobs)}
            )
            self.pool = self.pool.replace(running=self.pool.running - len(jobs))
            self.observe(cluster, cluster_jobs.starting, cluster_jobs.start_problem)
        return jobs

    def _get_or_create(self, cluster: ClusterRecord) -> ClusterJobsRecord:
        origin = self.pool.origin
        cluster_jobs = self._indexes.cluster_jobs.get(cluster_jobs_key(origin.uid, cluster.name))
        if cluster_jobs is None:
            return ClusterJobsRecord(
                origin=origin, cluster=cluster.name, cluster_id=cluster.id, cluster_set=cluster.cluster_set
            )
        return cluster_jobs.replace(cluster_id=cluster.id, cluster_set=cluster.cluster_set, problem=None)
