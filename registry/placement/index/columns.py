"""The fleet stored by column, with a row for each cluster, so that a rule is a few array operations over all rows.

Each label key, claim and resource has a column of its own (`storage/`). Text is stored as integer codes, so a selector
compares integers. Updating a cluster touches only its row, and the cost does not depend on the fleet's size.

A removed cluster's row is given to the next new one. Row numbers therefore differ between processes, and no answer may
depend on them.
"""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Literal

import numpy as np
from sortedcontainers import SortedList

from registry.placement.capacity.matching import NO_RESERVATION, PodKind, Reservation
from registry.placement.capacity.totals import RoomColumns
from registry.placement.cluster_info import ClusterInfo
from registry.placement.expressions.results import ExpressionResults
from registry.placement.storage.cells import ArrayT, Cells, Coded, Extent, Ints, Mask
from registry.placement.storage.tables import TextTable
from registry.placement.taints import TaintColumns, TaintEffects, Tolerations
from registry.schema.quantities import MAX_MILLI
from registry.schema.selectors import Requirements
from registry.schema.versions import Version, parse_version

__all__ = ["ClusterInfo", "FleetColumns", "FleetReader", "stable_hash"]

_VACANT = ClusterInfo("", "", "", "", {}, {}, (), None, (), {}, None, None)


def stable_hash(text: str) -> int:
    """Positive, below 2^63, and the same in every process and release."""
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest()) >> 1 | 1


class FleetReader(ABC):
    """What the engine may ask of a fleet. `FleetColumns` and `FleetOverlay` implement it.

    Row numbers, and arrays indexed by them, are valid only until the fleet next changes. Never keep one over an await.
    """

    @property
    @abstractmethod
    def row_count(self) -> int:
        """The length of an array over all rows, vacant ones included."""

    @property
    @abstractmethod
    def generation(self) -> int:
        """Rises with every change to a cluster or a reservation."""

    @abstractmethod
    def generation_of(self, name: str) -> Hashable:
        """Differs after every change to this cluster or its reservation."""

    @abstractmethod
    def get(self, name: str) -> ClusterInfo | None: ...

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str) -> ClusterInfo:
        if (info := self.get(name)) is None:
            raise KeyError(name)
        return info

    @abstractmethod
    def reservation_of(self, name: str) -> Reservation: ...

    @abstractmethod
    def rows_of(self, names: Iterable[str]) -> list[int]:
        """Unknown names are left out."""

    @abstractmethod
    def names_of(self, rows: Ints) -> list[str]: ...

    @abstractmethod
    def infos_of(self, rows: Ints) -> list[ClusterInfo]: ...

    @abstractmethod
    def name_hashes(self, rows: Ints) -> Ints:
        """A new array with the `stable_hash` of each row's name."""

    @abstractmethod
    def occupied(self) -> Mask:
        """For every row, whether it has a cluster. It must not be written to."""

    @abstractmethod
    def compute(self, read: Callable[["FleetColumns"], ArrayT]) -> ArrayT:
        """An array with an entry for every row. Each entry that `read` returns must depend on that cluster alone.

        `read` must not look at room, which has `read_room`.
        """

    @abstractmethod
    def any_columns(self, test: Callable[["FleetColumns"], bool]) -> bool:
        """Whether `test` is true of any of the underlying columns. It serves to skip a step that no cluster needs."""

    @abstractmethod
    def value_codes(self, attribute: Literal["labels", "claims"], key: str) -> tuple[Ints, Sequence[str | None]]:
        """Every row's value for one key as a code, 0 where it has none, and the value of each code."""

    @abstractmethod
    def taint_effects(self, tolerations: Tolerations, now: datetime) -> TaintEffects: ...

    @abstractmethod
    def read_room(self, rows: Ints, read: Callable[[RoomColumns, Ints], ArrayT]) -> ArrayT:
        """An array with an entry for each of `rows`, which `read` computes from the capacity columns."""

    def has_node_sizes(self) -> bool:
        """False only if no cluster reports what its nodes have free."""
        return self.any_columns(lambda columns: columns.room.has_node_sizes)

    def has_elastic(self) -> bool:
        """False only if no cluster has elastic pools."""
        return self.any_columns(lambda columns: columns.room.pools.has_elastic.used > 0)

    def fixed_room(self) -> Mapping[int, tuple[int, int]]:
        """By row, what `FleetOverlay.fix_room` was given."""
        return {}


class FleetColumns(FleetReader):
    """Not thread-safe: it is changed and queried on one event loop."""

    def __init__(self) -> None:
        self.extent = extent = Extent()
        self.row_of: dict[str, int] = {}
        self.infos: list[ClusterInfo] = []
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
        self.expressions = ExpressionResults(self.infos)
        self._room = RoomColumns(extent, self.row_of)
        self._reservations: dict[str, Reservation] = {}
        self._outdated: dict[str, Reservation] = {}
        """What `_room` still holds for the clusters whose reservation has changed."""
        self._vacant_rows: list[int] = []
        self._occupied: Mask | None = None
        """Cached until a cluster is added or removed, since every query starts from it."""
        self._generation = 0
        self._changed_at = array("q")
        """The generation of each row's last change."""

    def __len__(self) -> int:
        return len(self.row_of)

    @property
    def room(self) -> RoomColumns:
        self._write_reservations()
        return self._room

    @property
    def row_count(self) -> int:
        return self.extent.rows

    @property
    def generation(self) -> int:
        return self._generation

    def generation_of(self, name: str) -> int | None:
        row = self.row_of.get(name)
        return None if row is None else self._changed_at[row]

    def __contains__(self, name: str) -> bool:
        return name in self.row_of

    def reservation_of(self, name: str) -> Reservation:
        return self._reservations.get(name, NO_RESERVATION)

    def get(self, name: str) -> ClusterInfo | None:
        row = self.row_of.get(name)
        return None if row is None else self.infos[row]

    def put(self, info: ClusterInfo) -> None:
        """Add a cluster, or replace the one of that name."""
        self._write_reservations()
        after = self._reservations.get(info.name, NO_RESERVATION)
        row = self.row_of.get(info.name)
        if row is None:
            self._change(self._take_row(info.name), info, NO_RESERVATION, after)
        else:
            self._change(row, info, after, after)

    def put_all(self, infos: Sequence[ClusterInfo]) -> None:
        """`put` each of these distinct clusters. New columns are filled one by one, which is several times quicker."""
        if self.infos or self._reservations or not infos:
            for info in infos:
                self.put(info)
            return
        rows = range(len(infos))
        self.extent.rows = len(infos)
        self.infos += infos
        self.names += [info.name for info in infos]
        self.row_of.update(zip(self.names, rows, strict=True))
        self.sorted_names.update(self.names)
        self._occupied = None
        self._generation += 1
        self._changed_at.extend([self._generation] * len(infos))
        every = np.arange(len(infos))
        self.name_hash.fill(every, list(map(stable_hash, self.names)))
        self.cluster_set.fill(every, [info.cluster_set or None for info in infos])
        self.membership.fill(every, [info.membership or None for info in infos])
        self.health.fill(every, [info.health or None for info in infos])
        versions = {text: parse_version(text) for text in {info.kubernetes_version for info in infos}}
        self.version.fill(every, [versions[info.kubernetes_version] for info in infos])
        self.apis.fill(every, [_as_set(tuple(info.apis)) for info in infos])
        self.labels.fill(info.labels for info in infos)
        self.claims.fill(info.claims for info in infos)
        for row, info in enumerate(infos):
            self.taints.change(row, (), info.taints)
        self._room.fill(_VACANT, infos)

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
            self._occupied = None

    def set_reserved(
        self,
        name: str,
        amounts: Mapping[str, int],
        largest_pod: Mapping[str, int] | None = None,
        by_kind: Mapping[PodKind, Mapping[str, int]] | None = None,
    ) -> None:
        """Set what is subtracted from a cluster's `available`, in milli-units. It survives `put` and `remove`.

        `{}` clears it. Reserved pods could land on any node, so the fit on nodes assumes the worst. To keep that bound
        tight, count them under `pods` and give the most that any one of them requests as `largest_pod`.
        """
        before = self._reservations.pop(name, NO_RESERVATION)
        if total := _in_range(amounts):
            self._reservations[name] = Reservation(total, _in_range(largest_pod or {}), by_kind)
        if name in self.row_of:
            self._outdated.setdefault(name, before)
            self._mark_changed(self.row_of[name])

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
        """The rows of the clusters in these sets. None means every set."""
        return self.occupied().copy() if cluster_sets is None else self.cluster_set.has_any(cluster_sets)

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(self.extent.rows, np.bool_)
        mask[self.rows_of(names)] = True
        return mask

    def rows_of(self, names: Iterable[str]) -> list[int]:
        return [row for row in map(self.row_of.get, names) if row is not None]

    def names_of(self, rows: Ints) -> list[str]:
        names = self.names
        return [names[row] for row in rows.tolist()]

    def infos_of(self, rows: Ints) -> list[ClusterInfo]:
        return [self.infos[row] for row in rows.tolist()]

    def name_hashes(self, rows: Ints) -> Ints:
        return self.name_hash.read(rows)

    def occupied(self) -> Mask:
        if self._occupied is None:
            self._occupied = self.cluster_set.cells.read() > 0
            self._occupied.flags.writeable = False
        return self._occupied

    def text_table(self, attribute: Literal["labels", "claims"]) -> TextTable:
        return self.labels if attribute == "labels" else self.claims

    def compute(self, read: Callable[["FleetColumns"], ArrayT]) -> ArrayT:
        return read(self)

    def any_columns(self, test: Callable[["FleetColumns"], bool]) -> bool:
        return test(self)

    def value_codes(self, attribute: Literal["labels", "claims"], key: str) -> tuple[Ints, Sequence[str | None]]:
        column = self.text_table(attribute).column(key)
        return column.cells.read(), column.values

    def taint_effects(self, tolerations: Tolerations, now: datetime) -> TaintEffects:
        return self.taints.effects(tolerations, now)

    def read_room(self, rows: Ints, read: Callable[[RoomColumns, Ints], ArrayT]) -> ArrayT:
        return read(self.room, rows)

    def has_node_sizes(self) -> bool:
        return self._room.has_node_sizes

    def has_elastic(self) -> bool:
        return self._room.pools.has_elastic.used > 0

    def _mark_changed(self, row: int) -> None:
        self._generation += 1
        self._changed_at[row] = self._generation

    def _write_reservations(self) -> None:
        """Reservations are written lazily, since a transaction sets one, reverts it, and sets it again on commit."""
        while self._outdated:
            name, before = self._outdated.popitem()
            if (after := self._reservations.get(name, NO_RESERVATION)) != before:
                row = self.row_of[name]
                self._room.change(row, self.infos[row], self.infos[row], before, after)

    def _take_row(self, name: str) -> int:
        if not self._vacant_rows:
            self._vacant_rows.append(self.extent.rows)
            self.extent.rows += 1
            self.infos.append(_VACANT)
            self.names.append("")
            self._changed_at.append(0)
        row = self.row_of[name] = self._vacant_rows.pop()
        self.names[row] = name
        self._occupied = None
        self.sorted_names.add(name)
        self.name_hash.add(row, stable_hash(name))
        return row

    def _change(self, row: int, new: ClusterInfo, before: Reservation, after: Reservation) -> None:
        old, self.infos[row] = self.infos[row], new
        self._mark_changed(row)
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
        self.expressions.change(row, old, new)
        self._room.change(row, old, new, before, after)


@lru_cache(maxsize=64)
def _as_set(apis: tuple[str, ...]) -> frozenset[str] | None:
    return frozenset(apis) or None


def _in_range(amounts: Mapping[str, int]) -> dict[str, int]:
    return {resource: min(amount, MAX_MILLI) for resource, amount in amounts.items() if amount > 0}
