"""The pools in the view, indexed, with the jobs in flight mirrored into the reservation ledger."""

from collections import Counter
from collections.abc import Iterable

from registry.core import Core
from registry.delivery.authorization import ClusterSets
from registry.delivery.job_pools.records import LOT, POOL, TEMPLATE, ClusterJobsRecord, PoolRecord
from registry.fleet.records import ClusterRecord
from registry.scheduling.records import PLACEMENT, placement_key
from registry.scheduling.reservations import Reservations


class PoolIndexes:
    def __init__(self, core: Core, reservations: Reservations) -> None:
        self._reservations = reservations
        self.clusters = core.cluster_index.clusters
        self.placements = core.fleet.table(PLACEMENT)
        self.pools = core.fleet.table(POOL)
        self.templates = core.fleet.table(TEMPLATE)
        self.lots = core.fleet.table(LOT)
        self.key_by_uid = self.pools.lookup_by(lambda pool: pool.origin.uid)
        self.lots_by_pool = self.lots.group_by(lambda lot: [lot.origin.uid])
        self._lots_by_cluster = self.lots.group_by(lambda lot: [lot.cluster])
        self._busy = self.lots.group_by(lambda lot: [lot.origin.uid] if lot.busy else [])
        self._blocked = self.lots.group_by(lambda lot: [lot.origin.uid] if lot.problem else [])
        self._live = self.pools.group_by(lambda pool: ["live"] if pool.unsent or pool.offered or pool.running else [])
        self.lots.index(self._reserve)

    def pool_of(self, lot: ClusterJobsRecord) -> PoolRecord | None:
        return self.pools.get(self.key_by_uid.get(lot.origin.uid, ""))

    def cluster_of(self, lot: ClusterJobsRecord) -> ClusterRecord | None:
        """None once it has left, even if another has taken its name."""
        cluster = self.clusters.get(lot.cluster)
        return cluster if cluster and cluster.id == lot.cluster_id and cluster.source == "Agent" else None

    def live_pools(self) -> list[PoolRecord]:
        return [self.pools[key] for key in self._live.get("live", ())]

    def lots_of(self, uid: str) -> list[ClusterJobsRecord]:
        return self._lots(self.lots_by_pool.get(uid, ()))

    def busy_lots(self, pool: PoolRecord) -> list[ClusterJobsRecord]:
        return self._lots(self._busy.get(pool.origin.uid, ()))

    def blocked_lots(self, pool: PoolRecord) -> list[ClusterJobsRecord]:
        return [lot for lot in self._lots(self._blocked.get(pool.origin.uid, ())) if self.cluster_of(lot)]

    def lots_on(self, cluster: str) -> list[ClusterJobsRecord]:
        return [lot for lot in self._lots(self._lots_by_cluster.get(cluster, ())) if self.cluster_of(lot)]

    def last_edit(self, pool: PoolRecord) -> int | None:
        """What a standing offer was made under. None while no job may be offered or started."""
        placement = self.placements.get(pool.placement_key)
        if pool.state != "Active" or placement is None or placement.rules.replicas is not None:
            return None
        return max(pool.edited, placement.edited)

    def reach(self, pool: PoolRecord) -> ClusterSets:
        """The cluster sets that the writers of both the pool and its placement may use."""
        own, placement = pool.origin.rights, self.placements.get(pool.placement_key)
        if placement is None or placement.cluster_sets is None:
            return own.cluster_sets
        return tuple(filter(own.include_set, placement.cluster_sets))

    def _lots(self, keys: Iterable[str]) -> list[ClusterJobsRecord]:
        return [self.lots[key] for key in sorted(keys)]

    def _reserve(self, _: str, old: ClusterJobsRecord | None, new: ClusterJobsRecord | None) -> None:
        more = _in_flight(new)
        more.subtract(_in_flight(old))
        if lot := new or old:
            for placement, count in more.items():
                owner = placement_key(lot.origin.namespace, placement)
                self._reservations.add(owner, lot.cluster, lot.origin.requests, count)


def _in_flight(lot: ClusterJobsRecord | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    if lot:
        counts.update({placement: len(jobs) for placement, jobs in lot.started.items()})
        counts[lot.offered_for] += len(lot.offered)
    return counts
