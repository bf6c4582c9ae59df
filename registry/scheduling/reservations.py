"""The capacity that placements and job pools have reserved on each cluster, live and in a what-if.

A decision takes time to become running pods and to show in a report. Until then its resources must not be promised to
anyone else, and afterwards they must not be counted twice. So for each owner, only the *excess* of its reservation
over its usage in the cluster's last report is subtracted from that report's `available`. Where a cluster has pools
or quotas, the excess is also kept by kind of pod, so that it is held only against what those pods could use.

`Reservations` follows the stored records and writes each cluster's excess into the columns that queries read. It
stores nothing itself: every process derives the same amounts from the same records. `WhatIf` has the same interface,
and keeps its changes in an overlay.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from registry.core import Core
from registry.fleet.records import ClusterRecord
from registry.placement.capacity.demand import Demand, demand_of, needs_of
from registry.placement.capacity.matching import PodKind, Reservation, could_land
from registry.placement.index.columns import FleetColumns, FleetReader
from registry.placement.index.overlay import FleetOverlay
from registry.scheduling.cluster_reservations import NOTHING, ClusterReservations, adjust
from registry.scheduling.preemptible import PreemptiblePlacements
from registry.scheduling.quota_usage import QUOTA, QuotaUsage
from registry.scheduling.records import PLACEMENT, PlacementRecord, changed_parts
from registry.scheduling.score_records import SCORE, ScoreRecord
from registry.schema.node_rules import NO_POD_RULES
from registry.schema.pod_requests import Amounts
from registry.schema.quantities import parse_resources


class HeldRoom(NamedTuple):
    """One placement's reservation on a cluster, with that of the job pools that use it."""

    owner: str
    pending: Amounts
    """The part that does not show in the cluster's report yet."""
    pools: tuple[int, ...]
    """The positions of the node pools that its pods could use."""


class FleetState(ABC):
    """A fleet together with the reservations on it: all that reconciling a placement reads."""

    quota_usage: QuotaUsage
    preemptible: PreemptiblePlacements

    @property
    @abstractmethod
    def fleet(self) -> FleetReader:
        """The clusters, with the reservations already subtracted from their room."""

    def add(self, owner: str, cluster: str, demand: Demand, count: int) -> None:
        """Reserve `count` more pods with these requests and node rules. A negative count releases them.

        The owner is the placement that the pods are labelled with, as `namespace/name`.
        """
        if count:
            self._add(owner, cluster, _replica_kind(demand), count)

    def replace(self, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        """Move a placement's reservation from one of its versions to another."""
        self.preemptible.replace(old, new)
        self._move(old, new)

    def _move(self, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        self.quota_usage.replace(old, new)
        before, after = _reserved_pods(old), _reserved_pods(new)
        for record, pods, others, sign in ((old, before, after, -1), (new, after, before, 1)):
            for kind, counts in pods.items():
                assert record is not None
                owner, other_counts = record.key, others.get(kind, {})
                for cluster, count in counts.items():
                    if (more := count - other_counts.get(cluster, 0)) > 0:
                        self._add(owner, cluster, kind, sign * more)

    def holders(self, cluster: str) -> list[HeldRoom]:
        """By owner."""
        pools = self.fleet[cluster].node_pools or ()

        def reachable(pods: Mapping[PodKind, int]) -> tuple[int, ...]:
            return tuple(n for n, pool in enumerate(pools) if any(could_land(kind, pool) for kind in pods))

        owners = sorted(self._on(cluster).owners.items())
        return [HeldRoom(owner, dict(excess), reachable(pods)) for owner, (pods, excess) in owners]

    def pods_reserved(self, owner: str, cluster: str) -> int:
        return sum(self._on(cluster).owners.get(owner, NOTHING).pods.values())

    def excess(self, cluster: str) -> Mapping[str, int]:
        """All that is reserved on a cluster and does not show in its report yet."""
        return self._on(cluster).excess

    @abstractmethod
    def placement(self, key: str) -> PlacementRecord | None:
        """For the rules that name another placement."""

    @abstractmethod
    def score(self, key: str) -> ScoreRecord | None: ...

    @abstractmethod
    def usage(self, owner: str, cluster: str) -> Amounts:
        """What the cluster's last report shows for the pods that are labelled with this owner."""

    @abstractmethod
    def _add(self, owner: str, cluster: str, kind: PodKind, count: int) -> None: ...

    @abstractmethod
    def _on(self, cluster: str) -> ClusterReservations: ...


class Reservations(FleetState):
    """The live state. Call `add` only from a table's index, so that a rolled-back transaction undoes it."""

    def __init__(self, core: Core) -> None:
        self._columns = core.cluster_index.columns
        self._clusters = core.cluster_index.clusters
        self._by_cluster: dict[str, ClusterReservations] = {}
        self.released: set[str] = set()
        """Clusters where a reservation has shrunk. The controller empties it as it queues those who wait for room."""
        self.quota_usage = QuotaUsage(core.fleet.table(QUOTA))
        self.preemptible = PreemptiblePlacements()
        self._clusters.index(self._follow_usage)
        self._placements, self._scores = core.fleet.table(PLACEMENT), core.fleet.table(SCORE)
        self._placements.index(self._follow_placement)

    @property
    def fleet(self) -> FleetColumns:
        return self._columns

    def placement(self, key: str) -> PlacementRecord | None:
        return self._placements.get(key)

    def score(self, key: str) -> ScoreRecord | None:
        return self._scores.get(key)

    def usage(self, owner: str, cluster: str) -> Amounts:
        record = self._clusters.get(cluster)
        return parse_resources(record.usage[owner]) if record and owner in record.usage else {}

    def _on(self, cluster: str) -> ClusterReservations:
        return self._by_cluster.get(cluster) or ClusterReservations()

    def _add(self, owner: str, cluster: str, kind: PodKind, count: int) -> None:
        reservations = self._by_cluster[cluster] = self._on(cluster)
        reservations.update(owner, {kind: count}, self.usage(owner, cluster))
        if not reservations.owners:
            del self._by_cluster[cluster]
        if count < 0:
            self.released.add(cluster)
        self._publish(cluster, reservations)

    def _follow_placement(self, key: str, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        self.preemptible.replace(old, new)
        self._move(*changed_parts(old, new))

    def _follow_usage(self, cluster: str, old: ClusterRecord | None, new: ClusterRecord | None) -> None:
        if (reservations := self._by_cluster.get(cluster)) is None:
            return
        before, after = (record.usage if record else {} for record in (old, new))
        if before != after:
            for owner in (before.keys() | after.keys()) & reservations.owners.keys():
                if before.get(owner) != after.get(owner):
                    reservations.update(owner, {}, parse_resources(after.get(owner, {})))
        if before != after or _tells_pods_apart(old) != _tells_pods_apart(new):
            self._publish(cluster, reservations)

    def _publish(self, cluster: str, reservations: ClusterReservations) -> None:
        by_kind = reservations.by_kind() if _tells_pods_apart(self._clusters.get(cluster)) else None
        self._columns.set_reserved(cluster, reservations.excess, reservations.largest_pod, by_kind)


class WhatIf(FleetState):
    """Hypothetical changes on top of the live state, or of another what-if. Nothing beneath it is written to.

    Change clusters with `fleet.edit` and `fleet.remove`, and reservations with `add` and `replace`. Changes accumulate,
    and there is nothing to undo: just drop the object.

    Reservations are kept as differences from the base, which shows through, so it is safe to await between placements.
    If a placement given to `replace(old, new)` changes in the base meanwhile, take that back with `replace(new, old)`.
    """

    def __init__(self, base: FleetState) -> None:
        self._base = base
        self._overlay = FleetOverlay(base.fleet)
        self.placements: dict[str, PlacementRecord | None] = {}
        """Put a changed placement here, or None for a deleted one, for those that follow it by affinity."""
        self.quota_usage = QuotaUsage(base.quota_usage.quotas, base.quota_usage)
        self.preemptible = PreemptiblePlacements(base.preemptible)
        self._differences: dict[str, dict[str, dict[PodKind, int]]] = {}
        """The pods added or released, by cluster, owner and kind."""
        self._cache: dict[str, tuple[Hashable, ClusterReservations]] = {}
        """Base plus differences for a cluster, with the generation of the base's cluster that it is valid for."""

    @property
    def fleet(self) -> FleetOverlay:
        return self._overlay

    def placement(self, key: str) -> PlacementRecord | None:
        return self.placements[key] if key in self.placements else self._base.placement(key)

    def score(self, key: str) -> ScoreRecord | None:
        return self._base.score(key)

    def usage(self, owner: str, cluster: str) -> Amounts:
        return self._base.usage(owner, cluster)

    def _on(self, cluster: str) -> ClusterReservations:
        if cluster not in self._differences:
            return self._base._on(cluster)
        generation = self._base.fleet.generation_of(cluster)
        if cluster not in self._cache or self._cache[cluster][0] != generation:
            reservations = self._base._on(cluster).copy()
            for owner, added in self._differences[cluster].items():
                reservations.update(owner, added, self.usage(owner, cluster))
            self._cache[cluster] = generation, reservations
        return self._cache[cluster][1]

    def _add(self, owner: str, cluster: str, kind: PodKind, count: int) -> None:
        added = self._differences.setdefault(cluster, {}).setdefault(owner, {})
        reservations = self._on(cluster)
        # The base may no longer hold all that was released here, so count from what it holds now.
        in_base = self._base._on(cluster).owners.get(owner, NOTHING).pods.get(kind, 0)
        change = in_base + adjust(added, kind, count) - reservations.owners.get(owner, NOTHING).pods.get(kind, 0)
        reservations.update(owner, {kind: change}, self.usage(owner, cluster))
        self._overlay.override_reservation(cluster, partial(self._reservation, cluster))

    def _reservation(self, cluster: str) -> Reservation:
        reservations = self._on(cluster)
        return Reservation(reservations.excess, reservations.largest_pod, reservations.by_kind())


def decided_demand(record: PlacementRecord) -> Demand:
    """What a placement's decisions were made for. It is not the spec's after an edit that cannot be met."""
    return demand_of(record.sized_with or NO_POD_RULES, parse_resources(record.sized_for), record.namespace)


def _reserved_pods(record: PlacementRecord | None) -> dict[PodKind, dict[str, int]]:
    """The number of pods of each kind on each cluster."""
    if record is None or not record.reserving:
        return {}
    shares = {decision.cluster: decision.replicas for decision in record.status.decisions if decision.replicas}
    if record.sized_with is None:
        return {_plain_kind(tuple(record.sized_for.items()), record.namespace): shares}
    demand = decided_demand(record)
    pods = {_replica_kind(demand): shares} if demand.requests else {}
    if demand.overhead:
        overhead = PodKind(tuple(sorted(demand.overhead.items())), demand.overhead_nodes, demand.namespace, True)
        pods[overhead] = dict.fromkeys(shares, 1)
    return pods


def _replica_kind(demand: Demand) -> PodKind:
    return PodKind(tuple(sorted(needs_of(demand.requests).items())), demand.nodes, demand.namespace)


@lru_cache(maxsize=1024)
def _plain_kind(requests: tuple[tuple[str, str], ...], namespace: str) -> PodKind:
    return _replica_kind(demand_of(NO_POD_RULES, parse_resources(dict(requests)), namespace))


def _tells_pods_apart(cluster: ClusterRecord | None) -> bool:
    return cluster is not None and bool(
        cluster.node_pools is not None or cluster.effective_elastic or cluster.quota_room
    )
