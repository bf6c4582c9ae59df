"""Every move that a job can make. Each takes it out of one place and into another, so none is lost or doubled."""

from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.records import LOT, POOL, ClusterJobsRecord, PoolRecord, cluster_jobs_key
from registry.fleet.records import ClusterRecord
from registry.fleet.transaction import Transaction
from registry.schema.job_pools import MAX_FAILED_RANGES, JobFailure
from registry.schema.job_sets import NO_JOBS, JobSet


class PoolTransitions:
    """A working copy of one pool and its lots. Jobs that a lot does not hold are passed over by every move."""

    def __init__(self, tables: PoolIndexes, pool: PoolRecord, now: float) -> None:
        self.pool = self._stored = pool
        self._indexes = tables
        self._now = now
        self._lots: dict[str, ClusterJobsRecord] = {}

    @property
    def changed(self) -> bool:
        return bool(self._lots) or self.pool != self._stored

    def store(self, tx: Transaction) -> None:
        for lot in self._lots.values():
            tx.put(LOT, lot.key, lot)
        tx.put(POOL, self.pool.key, self.pool)
        tx.apply_staged()

    def lot(self, cluster: str) -> ClusterJobsRecord:
        return self._lots.get(cluster) or self._indexes.lots[cluster_jobs_key(self.pool.origin.uid, cluster)]

    def amend(self, cluster: str, **fields: object) -> None:
        self._lots[cluster] = self.lot(cluster).replace(**fields)

    def offer(self, cluster: ClusterRecord, count: int, last_edit: int) -> None:
        pool, lot = self.pool, self._open_lot(cluster)
        again = pool.queue.lowest(count)
        cursor = pool.cursor + count - len(again)
        fresh = JobSet(((1, pool.cursor, cursor - 1),)) if cursor > pool.cursor else NO_JOBS
        self.pool = pool.replace(cursor=cursor, queue=pool.queue - again, offered=pool.offered + count)
        self._lots[cluster.name] = lot.replace(
            offered=lot.offered | again | fresh,
            offered_for=pool.placement,
            offered_under=last_edit,
            answer_due_from=lot.answer_due_from if lot.offered else self._now,
        )

    def withdraw(self, cluster: str) -> None:
        if offered := self.lot(cluster).offered:
            self.amend(cluster, offered=NO_JOBS)
            self.pool = self.pool.replace(queue=self.pool.queue | offered, offered=self.pool.offered - len(offered))

    def start(self, cluster: str, jobs: JobSet) -> None:
        lot, pool = self.lot(cluster), self.pool
        if jobs := jobs & lot.offered:
            started = lot.started | {lot.offered_for: lot.started.get(lot.offered_for, NO_JOBS) | jobs}
            self.amend(cluster, offered=lot.offered - jobs, started=started, answer_due_from=self._now)
            self.pool = pool.replace(offered=pool.offered - len(jobs), running=pool.running + len(jobs))

    def succeed(self, cluster: str, jobs: JobSet) -> None:
        if count := len(self._end(cluster, jobs)):
            self.amend(cluster, succeeded=self.lot(cluster).succeeded + count)
            self.pool = self.pool.replace(succeeded=self.pool.succeeded + count)

    def fail(self, cluster: str, jobs: JobSet, failure: JobFailure | None, *, attempts: int) -> None:
        """Those that have had fewer `attempts` are queued for another."""
        if not (jobs := self._end(cluster, jobs)):
            return
        lot, pool = self.lot(cluster), self.pool
        again = jobs.before_attempt(attempts)
        for_good = jobs - again
        self.amend(cluster, failed=lot.failed + len(for_good), last_failure=failure or lot.last_failure)
        self.pool = pool.replace(
            queue=pool.queue | again.next_attempts(),
            retried=pool.retried + len(again),
            failed=pool.failed + len(for_good),
            failed_indexes=JobSet((pool.failed_indexes | for_good.indexes()).root[:MAX_FAILED_RANGES]),
        )

    def lose(self, cluster: str, jobs: JobSet, reason: str, message: str, *, attempts: int) -> None:
        """Fail jobs whose outcome will never be known."""
        if first := next((jobs & self.lot(cluster).running).jobs(), None):
            failure = JobFailure(index=first.number, attempt=first.attempt, reason=reason, message=message)
            self.fail(cluster, jobs, failure, attempts=attempts)

    def cancel(self, cluster: str) -> None:
        """For a cancelled pool, in which whatever is neither running nor ended counts as cancelled."""
        self.withdraw(cluster)
        self._end(cluster, self.lot(cluster).running)

    def _end(self, cluster: str, jobs: JobSet) -> JobSet:
        lot = self.lot(cluster)
        if jobs := jobs & lot.running:
            self.amend(cluster, started={name: left for name, each in lot.started.items() if (left := each - jobs)})
            self.pool = self.pool.replace(running=self.pool.running - len(jobs))
        return jobs

    def _open_lot(self, cluster: ClusterRecord) -> ClusterJobsRecord:
        origin = self.pool.origin
        lot = self._indexes.lots.get(cluster_jobs_key(origin.uid, cluster.name))
        if lot is None:
            return ClusterJobsRecord(
                origin=origin, cluster=cluster.name, cluster_id=cluster.id, cluster_set=cluster.cluster_set
            )
        return lot.replace(cluster_id=cluster.id, cluster_set=cluster.cluster_set, problem=None)
