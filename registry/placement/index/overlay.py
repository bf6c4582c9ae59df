"""A fleet with hypothetical changes, for previews and simulations. It never writes to the fleet beneath it.

The changed clusters are copied into a small `FleetColumns` of the overlay's own. A read is answered by the base, and
the rows of the changed clusters are then overwritten with what the same read gives on those copies. So a change costs
one row, and a new filter needs no code here.

An overlay is not a snapshot. It records how each cluster differs, and applies that again whenever the base's cluster
changes. It is therefore safe to await between two queries, and the second one sees the live fleet of its own time.
Overlays can be stacked. The clusters that one adds have the rows after its base's.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal

import numpy as np

from registry.placement.capacity.matching import Reservation
from registry.placement.capacity.totals import RoomColumns
from registry.placement.cluster_info import ClusterInfo
from registry.placement.index.columns import FleetColumns, FleetReader
from registry.placement.storage.cells import ArrayT, Ints, Mask
from registry.placement.taints import TaintEffects, Tolerations

Edit = Callable[[ClusterInfo], ClusterInfo]

_UNCHANGED, _REMOVED = -1, -2


class FleetOverlay(FleetReader):
    def __init__(self, base: FleetReader) -> None:
        self._base = base
        self._edits: dict[str, list[Edit]] = {}
        self._put: dict[str, ClusterInfo] = {}
        self._removed: set[str] = set()
        self._reservations: dict[str, Callable[[], Reservation]] = {}
        self._fixed_room: dict[str, tuple[int, int]] = {}
        self._change_count = 0
        self._changed_at: dict[str, int] = {}

        # The rest is derived from the above and the base, by `_refresh`.
        self._copies = FleetColumns()
        self._copied_from: dict[str, Hashable] = {}
        """The generation of the base's cluster when it was copied."""
        self._copy_row: Ints = np.zeros(0, np.int32)
        """For each row: its row in `_copies`, `_UNCHANGED` or `_REMOVED`."""
        self._added_row: dict[str, int] = {}
        """The rows of the clusters that were put, and that the base lacks."""
        self._base_generation: int | None = None
        self._dirty: set[str] = set()

    def edit(self, name: str, change: Edit) -> None:
        """Show a cluster as `change` returns it, after any earlier edits. `change` may be called again later."""
        self._edits.setdefault(name, []).append(change)
        self._mark_changed(name)

    def put(self, info: ClusterInfo) -> None:
        """Show this cluster, whether or not the base has one of its name."""
        self._put[info.name] = info
        self._edits[info.name] = []
        self._removed.discard(info.name)
        self._mark_changed(info.name)
        if info.name not in self._base:
            self._base_generation = None  # The rows are counted again.

    def remove(self, name: str) -> None:
        self._removed.add(name)
        self._mark_changed(name)

    def override_reservation(self, name: str, reservation: Callable[[], Reservation]) -> None:
        """Replace what is reserved on a cluster. `reservation` is called again when the base's cluster changes."""
        self._reservations[name] = reservation
        self._mark_changed(name)

    def fix_room(self, name: str, existing: int, with_elastic: int) -> None:
        """Say how many replicas a cluster takes beyond `current`, for an overlay that serves one workload's queries."""
        self._fixed_room[name] = existing, with_elastic

    def fixed_room(self) -> Mapping[int, tuple[int, int]]:
        own = {row: room for name, room in self._fixed_room.items() for row in self.rows_of([name])}
        return {**self._base.fixed_room(), **own}

    @property
    def row_count(self) -> int:
        return self._base.row_count + len(self._added())

    @property
    def generation(self) -> int:
        return self._base.generation + self._change_count

    def generation_of(self, name: str) -> Hashable:
        return self._base.generation_of(name), self._changed_at.get(name)

    def get(self, name: str) -> ClusterInfo | None:
        if name not in self._changed_at:
            return self._base.get(name)
        self._refresh()
        return self._copies.get(name)

    def reservation_of(self, name: str) -> Reservation:
        return self._reservations[name]() if name in self._reservations else self._base.reservation_of(name)

    def rows_of(self, names: Iterable[str]) -> list[int]:
        present = [name for name in names if name not in self._removed]
        return self._locate(present) if self._added() else self._base.rows_of(present)

    def names_of(self, rows: Ints) -> list[str]:
        return [info.name for info in self.infos_of(rows)] if self._added() else self._base.names_of(rows)

    def infos_of(self, rows: Ints) -> list[ClusterInfo]:
        self._refresh()
        in_base = rows < self._base.row_count
        infos = [self._copies.get(info.name) or info for info in self._base.infos_of(rows[in_base])]
        if not self._added_row:
            return infos
        theirs, own = iter(infos), iter(self._copies.infos_of(self._copy_row[rows[~in_base]]))
        return [next(theirs if flag else own) for flag in in_base.tolist()]

    def name_hashes(self, rows: Ints) -> Ints:
        if not self._added():
            return self._base.name_hashes(rows)
        return self._gather(rows, self._base.name_hashes, self._copies.name_hashes)

    def occupied(self) -> Mask:
        self._refresh()
        mask: Mask = self._copy_row != _REMOVED
        mask[: self._base.row_count] &= self._base.occupied()
        return mask

    def any_columns(self, test: Callable[[FleetColumns], bool]) -> bool:
        self._refresh()
        return self._base.any_columns(test) or test(self._copies)

    def compute(self, read: Callable[[FleetColumns], ArrayT]) -> ArrayT:
        values = self._base.compute(read)
        if not self._edits:
            return values
        self._refresh()
        merged: ArrayT = self._merge(values, read(self._copies))
        return merged

    def value_codes(self, attribute: Literal["labels", "claims"], key: str) -> tuple[Ints, Sequence[str | None]]:
        codes, values = self._base.value_codes(attribute, key)
        if not self._edits:
            return codes, values
        self._refresh()
        own_codes, own_values = self._copies.value_codes(attribute, key)
        # The copies number their values independently, so translate into the base's codes and extend those.
        code_of = {value: code for code, value in enumerate(values) if value is not None}
        added = [value for value in own_values if value is not None and value not in code_of]
        code_of |= {value: code for code, value in enumerate(added, start=len(values))}
        translated = np.array([0 if value is None else code_of[value] for value in own_values])
        return self._merge(codes, translated[own_codes]), [*values, *added]

    def taint_effects(self, tolerations: Tolerations, now: datetime) -> TaintEffects:
        effects = self._base.taint_effects(tolerations, now)
        if not self._edits:
            return effects
        self._refresh()
        return TaintEffects(*map(self._merge, effects, self._copies.taint_effects(tolerations, now)))

    def read_room(self, rows: Ints, read: Callable[[RoomColumns, Ints], ArrayT]) -> ArrayT:
        self._refresh()
        return self._gather(rows, partial(self._base.read_room, read=read), partial(self._copies.read_room, read=read))

    def _gather(self, rows: Ints, of_base: Callable[[Ints], ArrayT], of_copies: Callable[[Ints], ArrayT]) -> ArrayT:
        """An entry for each of `rows`, from the copy if there is one."""
        copy_rows = self._copy_row[rows]
        is_copied = copy_rows >= 0
        if not is_copied.any():
            return of_base(rows)
        own = of_copies(copy_rows[is_copied])
        values: ArrayT = np.empty_like(own, shape=(len(rows), *own.shape[1:]), order="F")
        values[is_copied] = own
        values[~is_copied] = of_base(rows[~is_copied])
        return values

    def _added(self) -> Mapping[str, int]:
        if self._put:
            self._refresh()
        return self._added_row

    def _locate(self, names: Sequence[str]) -> list[int]:
        """The rows of those that were added or that the base has, in the order given."""
        added = self._added_row
        return [row for name in names for row in ([added[name]] if name in added else self._base.rows_of([name]))]

    def _merge(self, base: Any, own: Any) -> Any:
        """The base's array with the copied clusters' entries from `own`. None stands for an array of zeros."""
        if base is None and own is None:
            return None
        merged = np.zeros(self.row_count, (own if base is None else base).dtype)
        if base is not None:
            merged[: len(base)] = base
        rows = np.flatnonzero(self._copy_row >= 0)
        merged[rows] = 0 if own is None else own[self._copy_row[rows]]
        return merged

    def _mark_changed(self, name: str) -> None:
        self._change_count += 1
        self._changed_at[name] = self._change_count
        self._dirty.add(name)

    def _refresh(self) -> None:
        """Bring the copies up to date with this overlay's changes and with the base."""
        base = self._base
        to_locate: Iterable[str] = self._dirty
        if self._base_generation != base.generation:
            self._base_generation = base.generation
            self._dirty.update(name for name, seen in self._copied_from.items() if seen != base.generation_of(name))
            # The base may have grown, or given a removed cluster's row to another.
            added = [name for name in self._put if name not in base]
            self._added_row = {name: row for row, name in enumerate(added, base.row_count)}
            self._copy_row = np.full(base.row_count + len(added), _UNCHANGED, np.int32)
            to_locate = self._changed_at
        elif not self._dirty:
            return
        for name in self._dirty:
            self._copy(name)
        names = [name for name in to_locate if name in base]
        self._copy_row[base.rows_of(names)] = [self._copies.row_of.get(name, _REMOVED) for name in names]
        for name in self._added_row.keys() & to_locate:
            self._copy_row[self._added_row[name]] = self._copies.row_of.get(name, _REMOVED)
        self._dirty.clear()

    def _copy(self, name: str) -> None:
        self._copied_from[name] = self._base.generation_of(name)
        info = self._put.get(name) or self._base.get(name)
        if info is None or name in self._removed:
            self._copies.remove(name)
            return
        for change in self._edits.get(name, ()):
            info = change(info)
        reservation = self.reservation_of(name)
        self._copies.set_reserved(name, reservation.total, reservation.largest_pod, reservation.by_kind)
        if self._copies.get(name) is not info:
            self._copies.put(info)
