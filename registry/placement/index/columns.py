"""The fleet as columns: one row a cluster, so that a rule is a few array operations over all of them.

A change touches one row. Row numbers are reused and mean nothing: no answer may depend on them.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Literal

import numpy as np
from sortedcontainers import SortedList

from registry.placement.capacity.totals import NO_RESERVATION, Reservation, RoomColumns
from registry.placement.cluster_info import ClusterInfo
from registry.placement.index.cells import Cells, Coded, Extent, Ints, Mask
from registry.placement.index.tables import TextTable
from registry.placement.taints import TaintColumns
from registry.schema.quantities import MAX_MILLI
from registry.schema.selectors import Requirements
from registry.schema.versions import Version, parse_version

__all__ = ["ClusterInfo", "FleetColumns", "stable_hash"]

_VACANT = ClusterInfo("", "", "", "", {}, {}, (), None, (), {}, None, None)


def stable_hash(text: str) -> int:
    """Positive, below 2^63, and the same in every process and release."""
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest()) >> 1 | 1


class FleetColumns:
    """Not safe for threads: changes and queries take turns."""

    def __init__(self) -> None:
        self.extent = extent = Extent()
        self.row_of: dict[str, int] = {}
        self.facts: list[ClusterInfo] = []
        self.names: list[str] = []
        self.sorted_names: SortedList[str] = SortedList()
        self.name_hash = Cells(extent)
        self.cluster_set: Coded[str] = Coded(extent)
        self.membership: Coded[str] = Coded(extent)
        self.health: Coded[str] = Coded(extent)
        self.version: Coded[Version] = Coded(extent)
        self.apis: Coded[frozenset[str]] = Coded(extent)
        self.labels = TextTable(extent)
        self.claims = TextTable(extent)
        self.taints = TaintColumns(extent)
        self._room = RoomColumns(extent, self.row_of)
        self._reservations: dict[str, Reservation] = {}
        self._outdated: dict[str, Reservation] = {}
        """What `_room` still holds for the clusters whose reservation has changed."""
        self._vacant_rows: list[int] = []

    def __len__(self) -> int:
        return len(self.row_of)

    @property
    def room(self) -> RoomColumns:
        self._write_reservations()
        return self._room

    def get(self, name: str) -> ClusterInfo | None:
        row = self.row_of.get(name)
        return None if row is None else self.facts[row]

    def put(self, facts: ClusterInfo) -> None:
        """Add a cluster, or replace the one of that name."""
        self._write_reservations()
        after = self._reservations.get(facts.name, NO_RESERVATION)
        row = self.row_of.get(facts.name)
        if row is None:
            self._change(self._take_row(facts.name), facts, NO_RESERVATION, after)
        else:
            self._change(row, facts, after, after)

    def remove(self, name: str) -> None:
        """Does nothing if there is no such cluster."""
        self._write_reservations()
        row = self.row_of.pop(name, None)
        if row is not None:
            self._change(row, _VACANT, self._reservations.get(name, NO_RESERVATION), NO_RESERVATION)
            self.names[row] = ""
            self.sorted_names.remove(name)
            self.name_hash.drop(row)
            self._vacant_rows.append(row)

    def set_reserved(self, name: str, amounts: Mapping[str, int], largest_pod: Mapping[str, int] | None = None) -> None:
        """Replace what is taken off a cluster's `available`, in milli. It outlasts `put` and `remove`; `{}` clears it.

        Reserved pods could land on any node, so per-node room assumes the worst. Count them under `pods`, and give
        the most that any one of them requests as `largest_pod`, and replicas of the same size lose nothing by that.
        """
        before = self._reservations.pop(name, NO_RESERVATION)
        if total := _in_range(amounts):
            self._reservations[name] = Reservation(total, _in_range(largest_pod or {}))
        if name in self.row_of:
            self._outdated.setdefault(name, before)

    def select(
        self,
        *,
        labels: Requirements = (),
        claims: Requirements = (),
        cluster_sets: Collection[str] | None = None,
        membership: str | None = None,
        health: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[str]:
        """The sorted names of the clusters that match, strictly after `after`."""
        mask = self.in_sets(cluster_sets)
        for table, requirements in ((self.labels, labels), (self.claims, claims)):
            for requirement in requirements:
                mask &= table.meets(requirement)
        for column, value in ((self.membership, membership), (self.health, health)):
            if value is not None:
                mask &= column.has_any([value])
        matching = np.count_nonzero(mask)
        if limit is not None and matching * matching > limit * len(self):
            # With this many matches, walking the names fills a page sooner than sorting the matches would.
            flags, row_of = mask.tobytes(), self.row_of
            following = self.sorted_names.irange(after, inclusive=(False, True))
            return list(islice((name for name in following if flags[row_of[name]]), limit))
        names = self.names_of(mask.nonzero()[0])
        return sorted(names if after is None else [name for name in names if name > after])[:limit]

    def count_by(self, attribute: Literal["cluster_set", "membership", "health"]) -> dict[str, int]:
        column: Coded[str] = getattr(self, attribute)
        return {value: column.counts[code] for value, code in sorted(column.codes.items())}

    def in_sets(self, cluster_sets: Collection[str] | None) -> Mask:
        """The rows of the clusters in these sets; with None, of all clusters."""
        return self.cluster_set.cells.read() > 0 if cluster_sets is None else self.cluster_set.has_any(cluster_sets)

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(self.extent.rows, np.bool_)
        mask[self.rows_of(names)] = True
        return mask

    def rows_of(self, names: Iterable[str]) -> list[int]:
        """Unknown names are left out."""
        return [row for row in map(self.row_of.get, names) if row is not None]

    def names_of(self, rows: Ints) -> list[str]:
        names = self.names
        return [names[row] for row in rows.tolist()]

    def _write_reservations(self) -> None:
        """Put off until now, since a transaction sets a reservation, takes it back, and sets it again on commit."""
        while self._outdated:
            name, before = self._outdated.popitem()
            if (after := self._reservations.get(name, NO_RESERVATION)) != before:
                row = self.row_of[name]
                self._room.change(row, self.facts[row], self.facts[row], before, after)

    def _take_row(self, name: str) -> int:
        if not self._vacant_rows:
            self._vacant_rows.append(self.extent.rows)
            self.extent.rows += 1
            self.facts.append(_VACANT)
            self.names.append("")
        row = self.row_of[name] = self._vacant_rows.pop()
        self.names[row] = name
        self.sorted_names.add(name)
        self.name_hash.add(row, stable_hash(name))
        return row

    def _change(self, row: int, new: ClusterInfo, before: Reservation, after: Reservation) -> None:
        old, self.facts[row] = self.facts[row], new
        self.cluster_set.change(row, old.cluster_set or None, new.cluster_set or None)
        self.membership.change(row, old.membership or None, new.membership or None)
        self.health.change(row, old.health or None, new.health or None)
        if old.kubernetes_version != new.kubernetes_version:
            self.version.change(row, parse_version(old.kubernetes_version), parse_version(new.kubernetes_version))
        if old.apis != new.apis:
            self.apis.change(row, _as_set(tuple(old.apis)), _as_set(tuple(new.apis)))
        self.labels.change(row, old.labels, new.labels)
        self.claims.change(row, old.claims, new.claims)
        self.taints.change(row, old.taints, new.taints)
        self._room.change(row, old, new, before, after)


@lru_cache(maxsize=64)
def _as_set(apis: tuple[str, ...]) -> frozenset[str] | None:
    return frozenset(apis) or None


def _in_range(amounts: Mapping[str, int]) -> dict[str, int]:
    return {resource: min(amount, MAX_MILLI) for resource, amount in amounts.items() if amount > 0}
