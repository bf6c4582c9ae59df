"""One step for one pool: take back what no longer stands, then offer what there is room for."""

from itertools import islice

from registry.core import Core
from registry.delivery.job_pools.candidates import EligibleClusters
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.records import ClusterJobsRecord, PoolRecord
from registry.delivery.job_pools.transitions import PoolTransitions
from registry.fleet.records import ClusterRecord
from registry.fleet.transaction import Transaction
from registry.scheduling.failover import FailoverGate
from registry.schema.job_pools import RERUNS_OF_LOST
from registry.schema.quantities import format_resources

OFFER_SECONDS = 30
NO_ANSWER = f"its agent took no job for {OFFER_SECONDS} seconds; it must run with --enable work"
_CLUSTERS_AT_ONCE = 200


class PoolReconciler:
    def __init__(self, core: Core, indexes: PoolIndexes, gate: FailoverGate) -> None:
        self._heartbeats = core.heartbeats
        self._cluster_index = core.cluster_index
        self._indexes = indexes
        self._gate = gate

    def is_due(self, key: str, now: float) -> bool:
        """Whether `advance` would change anything. It needs no lock."""
        return key in self._indexes.pools and self._next_changes(self._indexes.pools[key], now).changed

    def advance(self, tx: Transaction, key: str) -> None:
        tx.apply_staged()
        if key in self._indexes.pools:
            self._next_changes(self._indexes.pools[key], tx.now).store(tx)

    def _next_changes(self, pool: PoolRecord, now: float) -> PoolTransitions:
        """Room that is given back shows only once that is stored, so a step either takes back or offers."""
        tables, books = self._indexes, PoolTransitions(self._indexes, pool, now)
        last_edit = tables.last_edit(pool)
        outlets = None if last_edit is None else EligibleClusters(tables, self._cluster_index.columns, pool, now)
        for lot in tables.busy_lots(pool):
            self._tend(books, lot, outlets, last_edit)
        if not books.changed:
            if outlets is not None and last_edit is not None:
                self._offer(books, outlets, last_edit)
            else:
                books.pool = pool.replace(waiting=self._why_held(pool))
        books.pool = books.pool.replace(placed_in=tables.reach(pool))
        return books

    def _tend(
        self, books: PoolTransitions, lot: ClusterJobsRecord, outlets: EligibleClusters | None, last_edit: int | None
    ) -> None:
        pool, cluster = books.pool, self._indexes.cluster_of(lot)
        if cluster is None:
            self._give_up(books, lot, "ClusterRemoved", "the cluster left the fleet")
        elif cluster.membership != "Member":
            self._give_up(books, lot, "ClusterRevoked", "the cluster's membership was revoked")
        elif self._is_overdue(pool, cluster) and outlets is not None and outlets.any_fits and not self._gate.paused():
            self._give_up(books, lot, "ClusterSilent", f"the cluster was unreachable for {pool.failover_seconds} s")
        elif outlets is None or lot.offered_under != last_edit or lot.cluster not in outlets:
            books.withdraw(lot.cluster)
        elif lot.offered and self._heartbeats.silence(lot.answer_due_from) > OFFER_SECONDS:
            books.withdraw(lot.cluster)
            books.amend(lot.cluster, problem=NO_ANSWER)

    def _is_overdue(self, pool: PoolRecord, cluster: ClusterRecord) -> bool:
        if pool.failover_seconds is None or cluster.health != "Unreachable":
            return False
        silence = self._heartbeats.silence(self._cluster_index.last_seen(cluster) or 0)
        return silence >= self._heartbeats.lease_seconds + pool.failover_seconds

    def _give_up(self, books: PoolTransitions, lot: ClusterJobsRecord, reason: str, message: str) -> None:
        pool = books.pool
        if pool.state == "Cancelled":
            books.cancel(lot.cluster)
            return
        books.withdraw(lot.cluster)
        attempts = 1 if pool.failover_seconds is None else 1 + pool.retries + RERUNS_OF_LOST
        books.lose(lot.cluster, lot.running, reason, message, attempts=attempts)

    def _offer(self, books: PoolTransitions, outlets: EligibleClusters, last_edit: int) -> None:
        pool = books.pool
        allowed = pool.parallelism - pool.offered - pool.running
        count = min(pool.unsent, allowed, outlets.free)
        if count > 0:
            for cluster, more in islice(outlets.share_out(count).items(), _CLUSTERS_AT_ONCE):
                books.offer(self._indexes.clusters[cluster], more, last_edit)
        waiting = None
        if pool.unsent > max(count, 0):
            limited = "ParallelismReached", f"{pool.parallelism} jobs are in flight, which is the pool's parallelism"
            waiting = limited if count == allowed else _why_no_room(pool, outlets)
        books.pool = books.pool.replace(waiting=waiting)

    def _why_held(self, pool: PoolRecord) -> tuple[str, str] | None:
        if not pool.unsent:
            return None
        if pool.placement_key in self._indexes.placements:
            return "PlacementHasReplicas", f"placement {pool.placement} has replicas; take them out to go on"
        return "PlacementMissing", f"there is no placement {pool.placement} in namespace {pool.origin.namespace}"


def _why_no_room(pool: PoolRecord, outlets: EligibleClusters) -> tuple[str, str]:
    if outlets.any_fits:
        return "ClustersFull", "the eligible clusters are full; more jobs go out as these end"
    if len(outlets):
        each = ", ".join(f"{name}={amount}" for name, amount in format_resources(pool.origin.requests).items())
        return "NoRoom", f"no eligible cluster has room for a job, which needs {each}"
    if "JobsRefused" in outlets.rejected:
        return "JobsRefused", "the eligible clusters do not take its jobs; each one's problem says why"
    counts = ", ".join(f"{count} {reason}" for reason, count in outlets.rejected.items()) or "there is none in reach"
    return "NoEligibleCluster", f"placement {pool.placement} admits no cluster with a live agent: {counts}"
