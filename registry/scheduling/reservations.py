"""What is reserved on each cluster, mirrored from the view into the columns that queries read.

Free is the reported `available`, less each owner's excess over the usage that the same report shows for it. Nothing
here is stored: every replica derives the same ledger from the same records.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from registry.core import Core
from registry.fleet.records import ClusterRecord
from registry.placement.capacity.totals import needs_of
from registry.scheduling.records import PLACEMENT, PlacementRecord
from registry.schema.quantities import parse_resources

Amounts = dict[str, int]
_Size = tuple[tuple[str, int], ...]
KeyT = TypeVar("KeyT")


@dataclass(slots=True)
class _Account:
    """One owner's reservation on one cluster."""

    pods: dict[_Size, int] = field(default_factory=dict)
    excess: Amounts = field(default_factory=dict)
    unseen_sizes: tuple[_Size, ...] = ()


@dataclass(slots=True)
class _Book:
    """One cluster's accounts and their sums, kept so that a change costs the same however many there are."""

    accounts: dict[str, _Account] = field(default_factory=dict)
    excess: Amounts = field(default_factory=dict)
    unseen_sizes: dict[_Size, int] = field(default_factory=dict)
    largest_pod: Amounts = field(default_factory=dict)
    """Among those sizes."""

    def settle(self, account: _Account, used: Amounts) -> None:
        reserved: Amounts = {}
        for size, count in account.pods.items():
            for resource, need in size:
                reserved[resource] = reserved.get(resource, 0) + need * count
        excess = {name: over for name, amount in reserved.items() if (over := amount - used.get(name, 0)) > 0}
        for name in excess.keys() | account.excess.keys():
            _adjust(self.excess, name, excess.get(name, 0) - account.excess.get(name, 0))
        sizes = tuple(account.pods) if excess else ()
        if sizes != account.unseen_sizes:
            self._replace_sizes(account.unseen_sizes, sizes)
        account.excess, account.unseen_sizes = excess, sizes

    def _replace_sizes(self, old: tuple[_Size, ...], new: tuple[_Size, ...]) -> None:
        came = [size for size in new if _adjust(self.unseen_sizes, size, 1) == 1]
        went = [size for size in old if not _adjust(self.unseen_sizes, size, -1)]
        if came or went:
            self.largest_pod = dict(sorted(need for size in self.unseen_sizes for need in size))


def _adjust(counts: dict[KeyT, int], key: KeyT, change: int) -> int:
    """Gives the new count. One of zero has no entry."""
    if total := counts.pop(key, 0) + change:
        counts[key] = total
    return total


def _size_of(requests: Mapping[str, int]) -> _Size:
    return tuple(sorted(needs_of(requests).items()))


@lru_cache(maxsize=1024)
def _size_of_quantities(requests: tuple[tuple[str, str], ...]) -> _Size:
    return _size_of(parse_resources(dict(requests)))


class Reservations:
    def __init__(self, core: Core) -> None:
        self._columns = core.cluster_index.columns
        self._clusters = core.cluster_index.clusters
        self._books: dict[str, _Book] = {}
        self.released: set[str] = set()
        """Clusters where room may have been given back. The scheduler empties it."""
        self._clusters.index(self._follow_usage)
        core.fleet.table(PLACEMENT).index(lambda _, old, new: self.replace(old, new))

    def add(self, owner: str, cluster: str, requests: Mapping[str, int], count: int) -> None:
        """Reserve `count` more pods that each request this much, in milli; a negative count gives them back.

        Call it from a table's index. The owner is the placement that the pods are labelled with, as `namespace/name`.
        """
        if count:
            self._add(owner, cluster, _size_of(requests), count)

    def replace(self, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        """Move a placement's reservation from one of its versions to another."""
        before = old.shares if old and old.reserving else {}
        after = new.shares if new and new.reserving else {}
        same_size = old is not None and new is not None and old.sized_for == new.sized_for
        for record, shares, others, sign in ((old, before, after, -1), (new, after, before, 1)):
            if record is not None and shares:
                owner, size = record.key, _size_of_quantities(tuple(record.sized_for.items()))
                for cluster, share in shares.items():
                    if (count := (share or 0) - ((others.get(cluster) or 0) if same_size else 0)) > 0:
                        self._add(owner, cluster, size, sign * count)

    @contextmanager
    def supposing(self, moves: Sequence[tuple[PlacementRecord, PlacementRecord | None]]) -> Iterator[None]:
        """As if each of these placements had been replaced. Do not await inside."""
        released, self.released = self.released, set()
        for old, new in moves:
            self.replace(old, new)
        try:
            yield
        finally:
            for old, new in reversed(moves):
                self.replace(new, old)
            self.released = released

    def usage(self, owner: str, cluster: str) -> Amounts:
        """What the cluster's last report shows for the pods that are labelled with this owner."""
        record = self._clusters.get(cluster)
        return parse_resources(record.usage[owner]) if record and owner in record.usage else {}

    def excess(self, cluster: str) -> Mapping[str, int]:
        """All that is reserved on a cluster and not yet seen in its report."""
        return self._books[cluster].excess if cluster in self._books else {}

    def publish(self, cluster: str) -> None:
        book = self._books.get(cluster)
        if book and book.accounts:
            self._columns.set_reserved(cluster, book.excess, book.largest_pod)
        else:
            self._books.pop(cluster, None)
            self._columns.set_reserved(cluster, {})

    def _add(self, owner: str, cluster: str, size: _Size, count: int) -> None:
        book = self._books.get(cluster) or self._books.setdefault(cluster, _Book())
        account = book.accounts.get(owner) or book.accounts.setdefault(owner, _Account())
        _adjust(account.pods, size, count)
        book.settle(account, self.usage(owner, cluster))
        if not account.pods:
            del book.accounts[owner]
        if count < 0:
            self.released.add(cluster)
        self.publish(cluster)

    def _follow_usage(self, cluster: str, old: ClusterRecord | None, new: ClusterRecord | None) -> None:
        before, after = (record.usage if record else {} for record in (old, new))
        if before != after and (book := self._books.get(cluster)):
            for owner in (before.keys() | after.keys()) & book.accounts.keys():
                if before.get(owner) != after.get(owner):
                    book.settle(book.accounts[owner], parse_resources(after.get(owner, {})))
            self.publish(cluster)
