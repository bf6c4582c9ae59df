"""The in-memory tables and indexes of job pools. Jobs in flight also reserve capacity here, as placements do."""

from collections import Counter
from collections.abc import Iterable

from registry.core import Core
from registry.delivery.authorization import ClusterSets
from registry.delivery.job_pools.records import CLUSTER_JOBS, POOL, TEMPLATE, ClusterJobsRecord, PoolRecord
from registry.fleet.records import ClusterRecord
from registry.placement.capacity.demand import needs_of
from registry.placement.references import References
from registry.scheduling.quota_usage import QuotaRecord
from registry.scheduling.records import PLACEMENT, placement_key
from registry.scheduling.references import references_of
from registry.scheduling.reservations import Reservations


class PoolIndexes:
    def __init__(self, core: Core, reservations: Reservations) -> None:
        self._reservations = reservations
        self.quota_usage = reservations.quota_usage
        self.clusters = core.cluster_index.clusters
        self.placements = core.fleet.table(PLACEMENT)
        self.pools = core.fleet.table(POOL)
        self.templates = core.fleet.table(TEMPLATE)
        self.cluster_jobs = core.fleet.table(CLUSTER_JOBS)
        self.key_by_uid = self.pools.lookup_by(lambda pool: pool.origin.uid)
        self.cluster_jobs_by_pool = self.cluster_jobs.group_by(lambda cluster_jobs: [cluster_jobs.origin.uid])
        self._by_cluster = self.cluster_jobs.group_by(lambda cluster_jobs: [cluster_jobs.cluster])
        self._busy = self.cluster_jobs.group_by(
            lambda cluster_jobs: [cluster_jobs.origin.uid] if cluster_jobs.busy else []
        )
        self._blocked = self.cluster_jobs.group_by(
            lambda cluster_jobs: [cluster_jobs.origin.uid] if cluster_jobs.problem else []
        )
        self.active_by_namespace = self.pools.group_by(
            lambda pool: [pool.origin.namespace] if pool.unsent or pool.offered or pool.running else []
        )
        """The keys of the pools with jobs to offer, or in flight (offered or running)."""
        self.cluster_jobs.index(self._reserve)

    def pool_of(self, cluster_jobs: ClusterJobsRecord) -> PoolRecord | None:
        return self.pools.get(self.key_by_uid.get(cluster_jobs.origin.uid, ""))

    def cluster_of(self, cluster_jobs: ClusterJobsRecord) -> ClusterRecord | None:
        """The record's cluster, or None once it has left, even if another has taken its name."""
        cluster = self.clusters.get(cluster_jobs.cluster)
        return cluster if cluster and cluster.id == cluster_jobs.cluster_id and cluster.source == "Agent" else None

    def cluster_jobs_of(self, uid: str) -> list[ClusterJobsRecord]:
        return self._records(self.cluster_jobs_by_pool.get(uid, ()))

    def busy_cluster_jobs(self, pool: PoolRecord) -> list[ClusterJobsRecord]:
        return self._records(self._busy.get(pool.origin.uid, ()))

    def blocked_cluster_jobs(self, pool: PoolRecord) -> list[ClusterJobsRecord]:
        return [
            cluster_jobs
            for cluster_jobs in self._records(self._blocked.get(pool.origin.uid, ()))
            if self.cluster_of(cluster_jobs)
        ]

    def cluster_jobs_on(self, cluster: str) -> list[ClusterJobsRecord]:
        return [
            cluster_jobs
            for cluster_jobs in self._records(self._by_cluster.get(cluster, ()))
            if self.cluster_of(cluster_jobs)
        ]

    def last_edit(self, pool: PoolRecord) -> int | None:
        """The revision of the last edit to the pool or its placement. None while no job may be offered or started."""
        placement = self.placements.get(pool.placement_key)
        if pool.state != "Active" or placement is None or placement.rules.replicas is not None:
            return None
        return max(pool.edited, placement.edited)

    def allowed_sets(self, pool: PoolRecord) -> ClusterSets:
        """The cluster sets that the writers of both the pool and its placement may use."""
        own, placement = pool.origin.rights, self.placements.get(pool.placement_key)
        if placement is None or placement.cluster_sets is None:
            return own.cluster_sets
        return tuple(filter(own.include_set, placement.cluster_sets))

    def references(self, pool: PoolRecord, now: float) -> References:
        """What its placement, which must exist, refers to."""
        placement = self.placements[pool.placement_key]
        return references_of(self._reservations, placement.rules, placement.team_sets, now)

    def quota_room(self, pool: PoolRecord) -> tuple[QuotaRecord, int] | None:
        """The namespace's quota and how many more of the pool's jobs it allows, if it bounds them."""
        quota = self.quota_usage.quotas.get(pool.origin.namespace)
        if quota is None or not pool.origin.requests:
            return None
        needs = needs_of(pool.origin.requests)
        fits = [left // needs[name] for name, left in self.quota_usage.left(quota).items() if name in needs]
        return (quota, min(fits)) if fits else None

    def priority(self, pool: PoolRecord) -> int:
        placement = self.placements.get(pool.placement_key)
        return placement.priority if placement else 0

    def turn(self, pool: PoolRecord) -> tuple[int, int, int]:
        """The lowest is offered room first: by priority, and then fewest jobs in flight."""
        return -self.priority(pool), pool.offered + pool.running, pool.edited

    def _records(self, keys: Iterable[str]) -> list[ClusterJobsRecord]:
        return [self.cluster_jobs[key] for key in sorted(keys)]

    def _reserve(self, _: str, old: ClusterJobsRecord | None, new: ClusterJobsRecord | None) -> None:
        more = _in_flight(new)
        more.subtract(_in_flight(old))
        if cluster_jobs := new or old:
            for placement, count in more.items():
                owner = placement_key(cluster_jobs.origin.namespace, placement)
                self._reservations.add(owner, cluster_jobs.cluster, cluster_jobs.origin.demand, count)
        for record, sign in ((old, -1), (new, 1)):
            if record and record.origin.requests:
                needs = needs_of(record.origin.requests)
                self.quota_usage.add(
                    record.origin.namespace, record.cluster_set, needs, sign * _in_flight(record).total()
                )


def _in_flight(cluster_jobs: ClusterJobsRecord | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    if cluster_jobs:
        counts.update({placement: len(jobs) for placement, jobs in cluster_jobs.started.items()})
        counts[cluster_jobs.offered_for] += len(cluster_jobs.offered)
    return counts
