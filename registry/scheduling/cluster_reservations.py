"""The reservations on one cluster, with running totals so that a change costs the same however many there are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from registry.placement.capacity.demand import Amounts
from registry.placement.capacity.matching import PodKind

KeyT = TypeVar("KeyT")


class OwnerReservation(NamedTuple):
    """One owner's reservation on one cluster. It is replaced and never changed, so a what-if can share it."""

    pods: Mapping[PodKind, int]
    excess: Amounts

    @property
    def pending_kinds(self) -> tuple[PodKind, ...]:
        """The kinds of the pods that may not have started yet."""
        return tuple(self.pods) if self.excess else ()


NOTHING = OwnerReservation({}, {})


@dataclass(slots=True)
class ClusterReservations:
    owners: dict[str, OwnerReservation] = field(default_factory=dict)
    excess: dict[str, int] = field(default_factory=dict)
    pending_kinds: dict[PodKind, int] = field(default_factory=dict)
    """How many owners may have pods of each kind still to start."""
    largest_pod: Amounts = field(default_factory=dict)
    """For each resource, the most that any of those kinds requests."""
    _by_kind: dict[PodKind, Amounts] | None = None
    """Kept only once it has been asked for, which it is not on a cluster without pools or quotas."""

    def copy(self) -> "ClusterReservations":
        by_kind = None if self._by_kind is None else dict(self._by_kind)
        return ClusterReservations(
            dict(self.owners), dict(self.excess), dict(self.pending_kinds), self.largest_pod, by_kind
        )

    def by_kind(self) -> dict[PodKind, Amounts]:
        """The most of `excess` that can be for each kind, as a report does not say which pods have started."""
        if self._by_kind is None:
            self._by_kind = {}
            for reservation in self.owners.values():
                _count_by_kind(self._by_kind, reservation, 1)
        return dict(self._by_kind)

    def update(self, owner: str, added: Mapping[PodKind, int], usage: Amounts) -> None:
        """Add to an owner's pods, or with negative counts take from them, and recompute its excess over `usage`."""
        old = self.owners.pop(owner, NOTHING)
        counts = {kind: old.pods.get(kind, 0) + added.get(kind, 0) for kind in (*old.pods, *added)}
        pods = {kind: count for kind, count in counts.items() if count > 0}
        reserved = _amounts_of(pods)
        excess = {name: extra for name, amount in reserved.items() if (extra := amount - usage.get(name, 0)) > 0}
        new = OwnerReservation(pods, excess)
        if pods:
            self.owners[owner] = new
        for name in excess.keys() | old.excess.keys():
            adjust(self.excess, name, excess.get(name, 0) - old.excess.get(name, 0))
        if new.pending_kinds != old.pending_kinds:
            self._replace_kinds(old.pending_kinds, new.pending_kinds)
        if self._by_kind is not None:
            _count_by_kind(self._by_kind, old, -1)
            _count_by_kind(self._by_kind, new, 1)

    def _replace_kinds(self, old: tuple[PodKind, ...], new: tuple[PodKind, ...]) -> None:
        appeared = [kind for kind in new if adjust(self.pending_kinds, kind, 1) == 1]
        disappeared = [kind for kind in old if not adjust(self.pending_kinds, kind, -1)]
        if appeared or disappeared:
            self.largest_pod = dict(sorted(need for kind in self.pending_kinds for need in kind.size))


def _amounts_of(pods: Mapping[PodKind, int]) -> dict[str, int]:
    amounts: dict[str, int] = {}
    for kind, count in pods.items():
        for resource, need in kind.size:
            amounts[resource] = amounts.get(resource, 0) + need * count
    return amounts


def adjust(counts: dict[KeyT, int], key: KeyT, change: int) -> int:
    """Add to a count and return it. A count of zero has no entry."""
    if total := counts.pop(key, 0) + change:
        counts[key] = total
    return total


def _count_by_kind(by_kind: dict[PodKind, Amounts], reservation: OwnerReservation, sign: int) -> None:
    for kind in reservation.pending_kinds:
        amounts = dict(by_kind.pop(kind, {}))  # A copy, since the columns may still hold the old one.
        for name, need in kind.size:
            adjust(amounts, name, sign * min(need * reservation.pods[kind], reservation.excess.get(name, 0)))
        if amounts:
            by_kind[kind] = amounts
