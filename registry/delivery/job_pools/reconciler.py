"""Reconciles one job pool: takes back jobs from clusters that cannot run them, and offers jobs to those that can."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from registry.core import Core
from registry.delivery.job_pools.candidates import EligibleClusters
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.priority import PoolPriorities, was_preempted
from registry.delivery.job_pools.records import ClusterJobsRecord, PoolRecord
from registry.delivery.job_pools.transitions import PoolTransitions
from registry.fleet.records import ClusterRecord
from registry.fleet.transaction import Transaction
from registry.scheduling.causes import Preemptor
from registry.scheduling.expressions import are_evaluated
from registry.scheduling.failover import FailoverPolicy
from registry.scheduling.preemption import store_victims
from registry.scheduling.records import PlacementRecord
from registry.schema.job_pools import RERUNS_OF_LOST
from registry.schema.quantities import format_resources
from registry.schema.quotas import QUOTA_EXCEEDED
from registry.schema.standing import PREEMPTED

OFFER_SECONDS = 30
_OFFER_TIMED_OUT = f"its agent took no job for {OFFER_SECONDS} seconds; it must run with --enable work"
_CLUSTERS_AT_ONCE = 200
_ACTOR = "scheduler"
_HELD_BACK = "HigherPriorityWaiting", "a placement of higher priority is waiting for the room that is free"


class _Changes(NamedTuple):
    transitions: PoolTransitions
    victims: Sequence[PlacementRecord] = ()


class PoolReconciler:
    def __init__(self, core: Core, indexes: PoolIndexes, failover: FailoverPolicy, priorities: PoolPriorities) -> None:
        self._fleet = core.fleet
        self._priorities = priorities
        self._heartbeats = core.heartbeats
        self._cluster_index = core.cluster_index
        self._indexes = indexes
        self._failover = failover

    def needs_reconcile(self, key: str, now: float) -> bool:
        """Whether `reconcile` would change anything. This dry run needs no write lock."""
        return key in self._indexes.pools and self._next_changes(self._indexes.pools[key], now).transitions.changed

    def reconcile(self, tx: Transaction, key: str) -> None:
        tx.apply_staged()
        if (pool := self._indexes.pools.get(key)) is None:
            return
        transitions, victims = self._next_changes(pool, tx.now)
        if transitions.pool.offered > pool.offered and self.offer_above(tx, self._indexes.priority(pool)):
            transitions, victims = self._next_changes(pool, tx.now)
        transitions.store(tx)
        winner = Preemptor(f"job pool {key}", pool.origin.namespace, self._indexes.priority(pool), pool.placed_in)
        store_victims(tx, self._priorities.state, victims, _ACTOR, winner)

    def offer_above(self, tx: Transaction, priority: int) -> bool:
        """Let waiting pools of a higher priority take what is free. Returns whether any did."""
        took = False
        for pool in self._priorities.waiting_above(priority):
            expression = self._indexes.placements[pool.placement_key].rules.expression
            if are_evaluated(self._cluster_index.columns, [expression]):
                transitions = self._next_changes(pool, tx.now, may_preempt=False).transitions
                if transitions.pool.offered > pool.offered:
                    transitions.store(tx)
                    took = True
        return took

    def _next_changes(self, pool: PoolRecord, now: float, *, may_preempt: bool = True) -> _Changes:
        """Either take jobs back or offer them, never both: freed capacity shows only once it has been stored."""
        indexes, transitions = self._indexes, PoolTransitions(self._indexes, pool, now)
        last_edit = indexes.last_edit(pool)
        eligible = None if last_edit is None else EligibleClusters(indexes, self._cluster_index.columns, pool, now)
        for cluster_jobs in indexes.busy_cluster_jobs(pool):
            self._check_cluster(transitions, cluster_jobs, eligible, last_edit)
        victims: Sequence[PlacementRecord] = ()
        if not transitions.changed:
            if eligible is not None and last_edit is not None:
                self._offer(transitions, eligible, last_edit, now)
                if may_preempt and transitions.pool.offered == pool.offered:
                    victims = self._preempt(transitions, eligible, last_edit, now)
            else:
                transitions.pool = pool.replace(waiting=self._why_placement_unusable(pool))
        transitions.pool = transitions.pool.replace(placed_in=indexes.allowed_sets(pool))
        if pool.preemption and not was_preempted(pool, now):
            transitions.pool = transitions.pool.replace(preemption=None)
        return _Changes(transitions, victims)

    def _check_cluster(
        self,
        transitions: PoolTransitions,
        cluster_jobs: ClusterJobsRecord,
        eligible: EligibleClusters | None,
        last_edit: int | None,
    ) -> None:
        """Take back all jobs of a cluster that is gone or failed over, and any offer that is outdated or ignored."""
        pool, cluster = transitions.pool, self._indexes.cluster_of(cluster_jobs)
        if cluster is None:
            self._abandon_cluster(transitions, cluster_jobs, "ClusterRemoved", "the cluster left the fleet")
        elif cluster.membership != "Member":
            self._abandon_cluster(transitions, cluster_jobs, "ClusterRevoked", "the cluster's membership was revoked")
        elif (
            self._failover_is_due(pool, cluster)
            and eligible is not None
            and eligible.any_fits
            and not self._failover.paused()
        ):
            self._abandon_cluster(
                transitions, cluster_jobs, "ClusterSilent", f"the cluster was unreachable for {pool.failover_seconds} s"
            )
        elif eligible is None or cluster_jobs.offered_under != last_edit or cluster_jobs.cluster not in eligible:
            transitions.withdraw(cluster_jobs.cluster)
        elif cluster_jobs.offered and self._heartbeats.silence(cluster_jobs.answer_due_from) > OFFER_SECONDS:
            transitions.withdraw(cluster_jobs.cluster)
            transitions.update(cluster_jobs.cluster, problem=_OFFER_TIMED_OUT)

    def _failover_is_due(self, pool: PoolRecord, cluster: ClusterRecord) -> bool:
        if pool.failover_seconds is None or cluster.health != "Unreachable":
            return False
        silence = self._heartbeats.silence(self._cluster_index.last_seen(cluster) or 0)
        return silence >= self._heartbeats.lease_seconds + pool.failover_seconds

    def _abandon_cluster(
        self, transitions: PoolTransitions, cluster_jobs: ClusterJobsRecord, reason: str, message: str
    ) -> None:
        """Withdraw its offers, and count its running jobs as lost. They run again only if the pool has failover."""
        pool = transitions.pool
        if pool.state == "Cancelled":
            transitions.cancel(cluster_jobs.cluster)
            return
        transitions.withdraw(cluster_jobs.cluster)
        attempts = 1 if pool.failover_seconds is None else 1 + pool.retries + RERUNS_OF_LOST
        transitions.lose(cluster_jobs.cluster, cluster_jobs.running, reason, message, attempts=attempts)

    def _offer(self, transitions: PoolTransitions, eligible: EligibleClusters, last_edit: int, now: float) -> None:
        pool = transitions.pool
        allowed = pool.parallelism - pool.offered - pool.running
        free = eligible.free
        if min(pool.unsent, allowed, free) > 0:
            eligible.hold_back(self._priorities.clusters_to_leave(pool, now))
        held_back = eligible.free < free
        quota, jobs = self._indexes.quota_room(pool) or (None, 0)
        over_quota = quota is not None and eligible.limit_to_quota(quota.cluster_sets, jobs, min(pool.unsent, allowed))
        count = min(pool.unsent, allowed, eligible.free)
        if count > 0:
            for cluster, more in islice(eligible.share_out(count).items(), _CLUSTERS_AT_ONCE):
                transitions.offer(self._indexes.clusters[cluster], more, last_edit)
        waiting = None
        if pool.unsent > max(count, 0):
            limited = "ParallelismReached", f"{pool.parallelism} jobs are in flight, which is the pool's parallelism"
            if count == allowed:
                waiting = limited
            elif held_back and not over_quota:
                waiting = _HELD_BACK
            else:
                waiting = _why_no_capacity(pool, eligible, over_quota)
        transitions.pool = transitions.pool.replace(waiting=waiting)

    def _preempt(
        self, transitions: PoolTransitions, eligible: EligibleClusters, last_edit: int, now: float
    ) -> Sequence[PlacementRecord]:
        """Offer waiting jobs the room of lower priorities. Returns the victims."""
        pool = transitions.pool
        wanted = min(pool.unsent, pool.parallelism - pool.offered - pool.running)
        if wanted <= 0:
            return ()
        changed = self._priorities.preempt_for(pool, eligible, wanted, now, self._fleet.revision)
        for cluster, count in changed[0].shares.items() if changed else ():
            transitions.offer(self._indexes.clusters[cluster], count or 0, last_edit)
        return changed[1:]

    def _why_placement_unusable(self, pool: PoolRecord) -> tuple[str, str] | None:
        if not pool.unsent:
            return None
        if pool.placement_key in self._indexes.placements:
            return "PlacementHasReplicas", f"placement {pool.placement} has replicas; take them out to go on"
        return "PlacementMissing", f"there is no placement {pool.placement} in namespace {pool.origin.namespace}"


def _why_no_capacity(pool: PoolRecord, eligible: EligibleClusters, over_quota: bool) -> tuple[str, str]:
    if over_quota:
        return QUOTA_EXCEEDED, f"the quota of namespace {pool.origin.namespace} leaves nothing for another job"
    if (preemption := pool.preemption) and len(eligible):
        lost = sum(preemption.replicas.values())
        return PREEMPTED, f"priority {preemption.priority} needed the room of {lost} of its jobs, which will run again"
    if eligible.any_fits:
        return "ClustersFull", "the eligible clusters are full; more jobs go out as these end"
    if len(eligible):
        each = ", ".join(f"{name}={amount}" for name, amount in format_resources(pool.origin.requests).items())
        needs = f", which needs {each}" if each else ""
        return "NoRoom", f"no eligible cluster has room for a job{needs}; {eligible.why_no_room()}"
    if "JobsRefused" in eligible.rejected:
        return "JobsRefused", "the eligible clusters do not take its jobs; each one's problem says why"
    counts = ", ".join(f"{count} {reason}" for reason, count in eligible.rejected.items()) or "there is none in reach"
    return "NoEligibleCluster", f"placement {pool.placement} admits no cluster with a live agent: {counts}"
