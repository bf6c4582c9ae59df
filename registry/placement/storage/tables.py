"""Families of columns, one column for each key in use: labels, claims and resources.

A key's column exists only while some row has the key.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from registry.placement.storage.cells import Cells, Coded, Extent, Ints, Mask
from registry.schema.selectors import Requirement, Requirements, parse_int64

NOT_REPORTED = -1


def by_key(mappings: Iterable[Mapping[str, Any]]) -> dict[str, tuple[list[int], list[Any]]]:
    """For each key, the positions of the mappings that have it, and their values."""
    columns: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for position, mapping in enumerate(mappings):
        for key, value in mapping.items():
            positions, values = columns[key]
            positions.append(position)
            values.append(value)
    return columns


_KEPT_MASKS = 16


class TextColumn(Coded[str]):
    """One label or claim. It also reads its values as numbers, for `>` and `<`."""

    __slots__ = ("_numbers",)

    def __init__(self, extent: Extent) -> None:
        super().__init__(extent)
        self._numbers: tuple[Ints, Mask] | None = None

    def compare(self, requirement: Requirement) -> Mask:
        if self._numbers is None:
            parsed = [parse_int64(value) if value else None for value in self.values]
            self._numbers = np.array([n or 0 for n in parsed]), np.array([n is not None for n in parsed])
        numbers, is_number = self._numbers
        bound = int(requirement.values[0])
        table: Mask = is_number & (numbers > bound if requirement.operator == "Gt" else numbers < bound)
        return table.take(self.cells.read(), mode="clip")

    def _assign(self, value: str) -> int:
        code = super()._assign(value)
        if self._numbers is not None:
            if code >= len(self._numbers[0]):
                self._numbers = np.resize(self._numbers[0], 2 * code), np.resize(self._numbers[1], 2 * code)
            number = parse_int64(value)
            self._numbers[0][code], self._numbers[1][code] = number or 0, number is not None
        return code


class TextTable:
    """The labels, or the claims, of every row."""

    def __init__(self, extent: Extent) -> None:
        self._extent = extent
        self._columns: dict[str, TextColumn] = {}
        self._masks: dict[Requirement, Mask] = {}
        """Recent results of `meets`, kept until a value changes. Selectors repeat far more often than that."""

    def change(self, row: int, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        columns = self._columns
        for key, value in new.items():
            before = old.get(key)
            if before != value:
                column = columns.get(key) or columns.setdefault(key, TextColumn(self._extent))
                column.change(row, before, value)
                self._masks.clear()
        for key, value in old.items():
            if key not in new:
                columns[key].change(row, value, None)
                self._masks.clear()
                if not columns[key].codes:
                    del columns[key]

    def fill(self, mappings: Iterable[Mapping[str, str]]) -> None:
        """Set every row of a new table."""
        for key, (rows, values) in by_key(mappings).items():
            self._columns[key] = TextColumn(self._extent)
            self._columns[key].fill(rows, values)

    def column(self, key: str) -> TextColumn:
        return self._columns.get(key) or TextColumn(self._extent)

    def meets(self, requirement: Requirement) -> Mask:
        """The result must not be written to."""
        mask = self._masks.get(requirement)
        if mask is None or len(mask) != self._extent.rows:
            if len(self._masks) >= _KEPT_MASKS:
                self._masks.clear()
            mask = self._masks[requirement] = self._compute(requirement)
            mask.flags.writeable = False
        return mask

    def _compute(self, requirement: Requirement) -> Mask:
        column = self.column(requirement.key)
        match requirement.operator:
            case "In":
                return column.has_any(requirement.values)
            case "NotIn":
                return ~column.has_any(requirement.values)
            case "Exists":
                return column.cells.read() > 0
            case "DoesNotExist":
                return column.cells.read() < 1
        return column.compare(requirement)

    def meets_all(self, requirements: Requirements) -> Mask:
        mask = np.ones(self._extent.rows, np.bool_)
        for requirement in requirements:
            mask &= self.meets(requirement)
        return mask


class AmountTable:
    """Amounts by name, none of them negative. With a `shape`, each cell is a vector of amounts."""

    def __init__(self, extent: Extent, shape: tuple[int, ...] = ()) -> None:
        self._extent = extent
        self._shape = shape
        self._columns: dict[str, Cells] = {}

    def change(self, row: int, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        columns = self._columns
        for name, amount in new.items():
            column = columns.get(name) or columns.setdefault(name, self._new_column())
            if name in old:
                column.replace(row, amount)
            else:
                column.add(row, amount)
        for name in old:
            if name not in new:
                columns[name].drop(row)
                if not columns[name].used:
                    del columns[name]

    def fill(self, name: str, rows: Sequence[int] | Ints, amounts: Sequence[int] | Ints) -> None:
        """Add a name that no row has yet."""
        if len(rows):
            self._columns[name] = self._new_column()
            self._columns[name].fill(rows, amounts)

    def read(self, name: str, rows: Ints, width: int | None = None) -> Ints:
        """A copy of the rows' amounts, with `NOT_REPORTED` where a row has none."""
        return (self._columns.get(name) or self._new_column()).read(rows, width)

    def read_all(self, name: str) -> Ints | None:
        """Every row's amount, which must not be written to. None if no row has one."""
        return self._columns[name].read() if name in self._columns else None

    def has(self, name: str) -> bool:
        return name in self._columns

    def is_empty(self) -> bool:
        return not self._columns

    def covers(self, name: str, count: int) -> bool:
        """Whether this many rows have an amount."""
        return name in self._columns and self._columns[name].used == count

    def _new_column(self) -> Cells:
        return Cells(self._extent, blank=NOT_REPORTED, shape=self._shape)
