"""The storage under every column: one integer, or one short vector of them, for each row.

A column that few rows use is a dict, and one that many use is an array. Memory therefore grows with the cells in use,
even if every cluster reports keys that no other has.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
ArrayT = TypeVar("ArrayT", bound=NDArray[Any])
ValueT = TypeVar("ValueT", bound=Hashable)
ItemT = TypeVar("ItemT")

# An array is made when one row in 32 has a cell, and given up at one in 128. The gap keeps a column from flapping.
_DENSE_FROM = 32
_SPARSE_FROM = 128
_FEW = 8


class Extent:
    """How many rows every column of one fleet spans."""

    __slots__ = ("rows",)

    def __init__(self) -> None:
        self.rows = 0


class Cells:
    """One column. A row without a cell reads as `blank`."""

    __slots__ = ("_blank", "_dense", "_dtype", "_extent", "_shape", "_sparse", "used")

    def __init__(self, extent: Extent, dtype: type = np.int64, blank: int = 0, shape: tuple[int, ...] = ()) -> None:
        self._extent = extent
        self._dtype = dtype
        self._blank = blank
        self._shape = shape
        self._sparse: dict[int, Any] = {}
        self._dense: Ints | None = None
        self.used = 0

    def add(self, row: int, cell: Any) -> None:
        """Fill a row that has no cell."""
        self.used += 1
        dense = self._dense
        if dense is not None and row >= len(dense):
            dense = self._resize()
        if dense is not None:
            dense[row] = cell
            return
        self._sparse[row] = cell
        if self.used > _FEW and self.used * _DENSE_FROM > self._extent.rows:
            self._dense, self._sparse = self._scatter(self._extent.rows), {}

    def fill(self, rows: Sequence[int] | Ints, cells: Sequence[Any] | Ints) -> None:
        """`add` for many rows of an empty column."""
        self.used = len(rows)
        if self.used > _FEW and self.used * _DENSE_FROM > self._extent.rows:
            self._dense = self._blanks(self._extent.rows)
            self._dense[rows] = cells
        else:
            self._sparse = dict(zip(np.asarray(rows).tolist(), np.asarray(cells).tolist(), strict=True))

    def replace(self, row: int, cell: Any) -> None:
        """Overwrite a row that has a cell."""
        (self._sparse if self._dense is None else self._dense)[row] = cell

    def drop(self, row: int) -> None:
        """Empty a row that has a cell."""
        self.used -= 1
        if self._dense is None:
            del self._sparse[row]
            return
        self._dense[row] = self._blank
        if self.used * _SPARSE_FROM < self._extent.rows:
            self._resize()

    def change(self, row: int, old: int, new: int) -> None:
        """For a column in which 0 is stored as no cell."""
        if old != new:
            if old:
                self.drop(row)
            if new:
                self.add(row, new)

    def read(self, rows: Ints | None = None, width: int | None = None) -> Ints:
        """A copy of the given rows' cells. Without `rows`, all cells, as an array that must not be written to.

        With `rows`, `width` keeps only the first entries of each vector.
        """
        size = self._extent.rows
        dense = self._dense
        if dense is not None and len(dense) < size:
            dense = self._resize()
        if dense is not None:
            if rows is None:
                return dense[:size]
            return dense.take(rows, axis=0) if width is None else dense[rows, :width]  # `take` is quicker.
        if rows is None:
            return self._scatter(size)
        cells = self._blanks(len(rows))
        found = np.isin(rows, list(self._sparse)).nonzero()[0] if self._sparse else ()
        if len(found):
            cells[found] = [self._sparse[row] for row in rows[found].tolist()]
        return cells if width is None else cells[:, :width]

    def _blanks(self, size: int) -> Ints:
        return np.full((size, *self._shape), self._blank, self._dtype)

    def _scatter(self, size: int) -> Ints:
        dense = self._blanks(size)
        if self._sparse:
            dense[list(self._sparse)] = list(self._sparse.values())
        return dense

    def _resize(self) -> Ints | None:
        """Catch up with the fleet's size: lengthen the array, or give it up if the column has become rare."""
        old, size = self._dense, self._extent.rows
        assert old is not None
        if self.used * _SPARSE_FROM < size:
            rows = np.flatnonzero((old != self._blank).reshape(len(old), -1).any(axis=1))
            self._dense, self._sparse = None, dict(zip(rows.tolist(), old[rows].tolist(), strict=True))
        else:
            self._dense = self._blanks(size + size // 2)
            self._dense[: len(old)] = old
        return self._dense


class Slots:
    """The rows of a second table, for parts of which each owner has a varying number. Slot 0 always stays blank."""

    def __init__(self, **dtypes: type) -> None:
        self.extent = Extent()
        self.extent.rows = 1
        self._arrays: dict[str, Ints] = {name: np.zeros(1, dtype) for name, dtype in dtypes.items()}
        self._vacant: list[int] = []

    def __getitem__(self, name: str) -> Ints:
        """A column that every slot has. It can be written to, and is valid until a slot is added."""
        return self._arrays[name][: self.extent.rows]

    def reassign(
        self, slots: list[int], old: Sequence[ItemT], new: Sequence[ItemT]
    ) -> Iterator[tuple[int, ItemT | None, ItemT | None]]:
        """Make `slots` as long as `new`, and yield each slot whose item changes, with the old and the new item."""
        for position, item in enumerate(new):
            if position >= len(old):
                slots.append(self._take())
                yield slots[-1], None, item
            elif old[position] != item:
                yield slots[position], old[position], item
        while len(slots) > len(new):
            self._vacant.append(slots.pop())
            yield self._vacant[-1], old[len(slots)], None

    def _take(self) -> int:
        if self._vacant:
            return self._vacant.pop()
        slot = self.extent.rows
        self.extent.rows += 1
        for name, array in self._arrays.items():
            if slot == len(array):
                self._arrays[name] = np.concatenate([array, np.zeros_like(array)])
        return slot


class Coded(Generic[ValueT]):
    """A column that stores each distinct value as an integer code. 0 is "no value", and unused codes are recycled."""

    __slots__ = ("_spare", "cells", "codes", "counts", "values")

    def __init__(self, extent: Extent) -> None:
        self.cells = Cells(extent, np.int32)
        self.codes: dict[ValueT, int] = {}
        self.values: list[ValueT | None] = [None]
        self.counts = [0]
        self._spare: list[int] = []

    def change(self, row: int, old: ValueT | None, new: ValueT | None) -> None:
        if old == new:
            return
        if old is not None:
            code = self.codes[old]
            self.cells.drop(row)
            self.counts[code] -= 1
            if not self.counts[code]:
                self._release(old)
        if new is not None:
            code = self.codes.get(new) or self._assign(new)
            self.cells.add(row, code)
            self.counts[code] += 1

    def fill(self, rows: Sequence[int] | Ints, values: Sequence[ValueT | None]) -> None:
        """Set many rows of a new column."""
        counts = Counter(values)
        del counts[None]
        self.codes = {value: code for code, value in enumerate(counts, 1) if value is not None}
        self.values, self.counts = [None, *counts], [0, *counts.values()]
        codes = np.fromiter(map((self.codes | {None: 0}).__getitem__, values), np.int32, len(values))
        self.cells.fill(np.asarray(rows)[codes > 0], codes[codes > 0])

    def has_any(self, values: Iterable[ValueT]) -> Mask:
        """For every row, whether its value is one of these."""
        return self.has_codes([code for value in values if (code := self.codes.get(value))])

    def has_codes(self, wanted: list[int]) -> Mask:
        cells = self.cells.read()
        if not wanted:
            return np.zeros(len(cells), np.bool_)
        if len(wanted) >= len(self.codes) > 1 and len(set(wanted)) == len(self.codes):
            return cells > 0
        if len(wanted) > _FEW:
            table = np.zeros(len(self.values), np.bool_)
            table[wanted] = True
            return table.take(cells, mode="clip")
        mask: Mask = cells == wanted[0]
        for code in wanted[1:]:
            mask |= cells == code
        return mask

    def _assign(self, value: ValueT) -> int:
        if not self._spare:
            self._spare.append(len(self.values))
            self.values.append(None)
            self.counts.append(0)
        code = self.codes[value] = self._spare.pop()
        self.values[code] = value
        return code

    def _release(self, value: ValueT) -> None:
        code = self.codes.pop(value)
        self.values[code] = None
        self._spare.append(code)
