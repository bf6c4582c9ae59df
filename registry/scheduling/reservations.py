"""The capacity that placements and job pools have reserved on each cluster, live and in a what-if.

A decision takes time to become running pods and to show in a report. Until then its resources must not be promised to
anyone else, and afterwards they must not be counted twice. So for each owner, only the *excess* of its reservation
over its usage in the cluster's last report is subtracted from that report's `available`.

`Reservations` follows the stored records and writes each cluster's excess into the columns that queries read. It
stores nothing itself: every process derives the same amounts from the same records. `WhatIf` has the same interface,
and keeps its changes in an overlay.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

from registry.core import Core
from registry.fleet.records import ClusterRecord
from registry.placement.capacity.totals import Reservation, needs_of
from registry.placement.index.columns import FleetColumns, FleetReader
from registry.placement.index.overlay import FleetOverlay
from registry.scheduling.preemptible import PreemptiblePlacements
from registry.scheduling.quota_usage import QUOTA, QuotaUsage
from registry.scheduling.records import PLACEMENT, PlacementRecord
from registry.scheduling.score_records import SCORE, ScoreRecord
from registry.schema.quantities import parse_resources

Amounts = dict[str, int]
"""In milli-units, by resource."""
_PodSize = tuple[tuple[str, int], ...]
KeyT = TypeVar("KeyT")


class _OwnerReservation(NamedTuple):
    """One owner's reservation on one cluster. It is replaced and never changed, so a what-if can share it."""

    pods: Mapping[_PodSize, int]
    excess: Mapping[str, int]

    @property
    def pending_sizes(self) -> tuple[_PodSize, ...]:
        """The sizes of the pods that may not have started yet."""
        return tuple(self.pods) if self.excess else ()


_NOTHING = _OwnerReservation({}, {})


@dataclass(slots=True)
class _ClusterReservations:
    """The reservations on one cluster, with running totals so that a change costs the same however many there are."""

    owners: dict[str, _OwnerReservation] = field(default_factory=dict)
    excess: Amounts = field(default_factory=dict)
    pending_sizes: dict[_PodSize, int] = field(default_factory=dict)
    """How many owners may have pods of each size still to start."""
    largest_pod: Amounts = field(default_factory=dict)
    """For each resource, the most that any of those sizes requests."""

    def copy(self) -> "_ClusterReservations":
        return _ClusterReservations(dict(self.owners), dict(self.excess), dict(self.pending_sizes), self.largest_pod)

    def update(self, owner: str, added: Mapping[_PodSize, int], usage: Amounts) -> None:
        """Add to an owner's pods, or with negative counts take from them, and recompute its excess over `usage`."""
        old = self.owners.pop(owner, _NOTHING)
        counts = {size: old.pods.get(size, 0) + added.get(size, 0) for size in (*old.pods, *added)}
        pods = {size: count for size, count in counts.items() if count > 0}
        reserved: Amounts = {}
        for size, count in pods.items():
            for resource, need in size:
                reserved[resource] = reserved.get(resource, 0) + need * count
        excess = {name: extra for name, amount in reserved.items() if (extra := amount - usage.get(name, 0)) > 0}
        new = _OwnerReservation(pods, excess)
        if pods:
            self.owners[owner] = new
        for name in excess.keys() | old.excess.keys():
            _adjust(self.excess, name, excess.get(name, 0) - old.excess.get(name, 0))
        if new.pending_sizes != old.pending_sizes:
            self._replace_sizes(old.pending_sizes, new.pending_sizes)

    def _replace_sizes(self, old: tuple[_PodSize, ...], new: tuple[_PodSize, ...]) -> None:
        appeared = [size for size in new if _adjust(self.pending_sizes, size, 1) == 1]
        disappeared = [size for size in old if not _adjust(self.pending_sizes, size, -1)]
        if appeared or disappeared:
            self.largest_pod = dict(sorted(need for size in self.pending_sizes for need in size))


class FleetState(ABC):
    """A fleet together with the reservations on it: all that reconciling a placement reads."""

    quota_usage: QuotaUsage
    preemptible: PreemptiblePlacements

    @property
    @abstractmethod
    def fleet(self) -> FleetReader:
        """The clusters, with the reservations already subtracted from their room."""

    def add(self, owner: str, cluster: str, requests: Mapping[str, int], count: int) -> None:
        """Reserve `count` more pods that each request this much, in milli-units. A negative count releases them.

        The owner is the placement that the pods are labelled with, as `namespace/name`.
        """
        if count:
            self._add(owner, cluster, _size_of(requests), count)

    def replace(self, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        """Move a placement's reservation from one of its versions to another."""
        self.quota_usage.replace(old, new)
        self.preemptible.replace(old, new)
        before = old.shares if old and old.reserving else {}
        after = new.shares if new and new.reserving else {}
        same_size = old is not None and new is not None and old.sized_for == new.sized_for
        for record, shares, others, sign in ((old, before, after, -1), (new, after, before, 1)):
            if record is not None and shares:
                owner, size = record.key, _size_of_quantities(tuple(record.sized_for.items()))
                for cluster, share in shares.items():
                    if (count := (share or 0) - ((others.get(cluster) or 0) if same_size else 0)) > 0:
                        self._add(owner, cluster, size, sign * count)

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
    def _add(self, owner: str, cluster: str, size: _PodSize, count: int) -> None: ...

    @abstractmethod
    def _on(self, cluster: str) -> _ClusterReservations: ...


class Holder(NamedTuple):
    owner: str
    pending: Mapping[str, int]
    """Its excess."""
    pools: tuple[int, ...]
    """The cluster's node pools that its pods could use, by position."""


class Reservations(FleetState):
    """The live state. Call `add` only from a table's index, so that a rolled-back transaction undoes it."""

    def __init__(self, core: Core) -> None:
        self._columns = core.cluster_index.columns
        self._clusters = core.cluster_index.clusters
        self._by_cluster: dict[str, _ClusterReservations] = {}
        self.released: set[str] = set()
        """Clusters where a reservation has shrunk. The controller empties it as it queues those who wait for room."""
        self.quota_usage = QuotaUsage(core.fleet.table(QUOTA))
        self.preemptible = PreemptiblePlacements()
        self._clusters.index(self._follow_usage)
        self._placements, self._scores = core.fleet.table(PLACEMENT), core.fleet.table(SCORE)
        self._placements.index(lambda _, old, new: self.replace(old, new))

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

    def holders(self, cluster: str) -> list[Holder]:
        pools = tuple(n for n, pool in enumerate(self._clusters[cluster].node_pools or ()) if not pool.taints)
        return [Holder(owner, each.excess, pools) for owner, each in self._on(cluster).owners.items()]

    def _on(self, cluster: str) -> _ClusterReservations:
        return self._by_cluster.get(cluster) or _ClusterReservations()

    def _add(self, owner: str, cluster: str, size: _PodSize, count: int) -> None:
        reservations = self._by_cluster[cluster] = self._on(cluster)
        reservations.update(owner, {size: count}, self.usage(owner, cluster))
        if not reservations.owners:
            del self._by_cluster[cluster]
        if count < 0:
            self.released.add(cluster)
        self._columns.set_reserved(cluster, reservations.excess, reservations.largest_pod)

    def _follow_usage(self, cluster: str, old: ClusterRecord | None, new: ClusterRecord | None) -> None:
        before, after = (record.usage if record else {} for record in (old, new))
        if before != after and (reservations := self._by_cluster.get(cluster)):
            for owner in (before.keys() | after.keys()) & reservations.owners.keys():
                if before.get(owner) != after.get(owner):
                    reservations.update(owner, {}, parse_resources(after.get(owner, {})))
            self._columns.set_reserved(cluster, reservations.excess, reservations.largest_pod)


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
        self._differences: dict[str, dict[str, dict[_PodSize, int]]] = {}
        """The pods added or released, by cluster, owner and size."""
        self._cache: dict[str, tuple[Hashable, _ClusterReservations]] = {}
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

    def _on(self, cluster: str) -> _ClusterReservations:
        if cluster not in self._differences:
            return self._base._on(cluster)
        generation = self._base.fleet.generation_of(cluster)
        if cluster not in self._cache or self._cache[cluster][0] != generation:
            reservations = self._base._on(cluster).copy()
            for owner, added in self._differences[cluster].items():
                reservations.update(owner, added, self.usage(owner, cluster))
            self._cache[cluster] = generation, reservations
        return self._cache[cluster][1]

    def _add(self, owner: str, cluster: str, size: _PodSize, count: int) -> None:
        added = self._differences.setdefault(cluster, {}).setdefault(owner, {})
        reservations = self._on(cluster)
        # The base may no longer hold all that was released here, so count from what it holds now.
        in_base = self._base._on(cluster).owners.get(owner, _NOTHING).pods.get(size, 0)
        change = in_base + _adjust(added, size, count) - reservations.owners.get(owner, _NOTHING).pods.get(size, 0)
        reservations.update(owner, {size: change}, self.usage(owner, cluster))
        self._overlay.override_reservation(cluster, partial(self._reservation, cluster))

    def _reservation(self, cluster: str) -> Reservation:
        reservations = self._on(cluster)
        return Reservation(reservations.excess, reservations.largest_pod)


def _adjust(counts: dict[KeyT, int], key: KeyT, change: int) -> int:
    """Add to a count and return it. A count of zero has no entry."""
    if total := counts.pop(key, 0) + change:
        counts[key] = total
    return total


def _size_of(requests: Mapping[str, int]) -> _PodSize:
    return tuple(sorted(needs_of(requests).items()))


@lru_cache(maxsize=1024)
def _size_of_quantities(requests: tuple[tuple[str, str], ...]) -> _PodSize:
    return _size_of(parse_resources(dict(requests)))
