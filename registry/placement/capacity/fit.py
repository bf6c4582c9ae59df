"""The room of one query's clusters, computed exactly only where the answer depends on it.

Fitting replicas node by node costs ten times all the rest of a query. But a cluster's totals give an upper bound on its
room, and one of its nodes a lower bound. For most clusters that shows all that matters: it has enough room to be
eligible, and too little to rank among the best. Elastic room is computed only where room that exists is not enough.
"""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from registry.placement.capacity.demand import Demand
from registry.placement.capacity.nodes import UNLIMITED
from registry.placement.capacity.totals import RoomColumns
from registry.placement.storage.cells import ArrayT, Ints, Mask

_FEW = 100  # Up to so many, the bounds cost more than they save.
_MARGIN = 4  # The best by their totals need not be the best, so this many times more are tried first.


class RoomSource(Protocol):
    """The part of `FleetReader` that is needed here."""

    def has_node_sizes(self) -> bool: ...

    def has_elastic(self) -> bool: ...

    def fixed_room(self) -> Mapping[int, tuple[int, int]]: ...

    def read_room(self, rows: Ints, read: Callable[[RoomColumns, Ints], ArrayT]) -> ArrayT: ...


def room_for(fleet: RoomSource, rows: Ints, demand: Demand, *, grow: bool = False) -> Ints:
    """How many more replicas each row can take. With `grow`, elastic pools count too."""
    return fleet.read_room(rows, lambda room, rows: room.room_for(rows, demand, grow=grow))


class Rooms:
    """How many replicas each of `rows` can hold, its current share included. Unsigned, as that sum may pass 2^63.

    This is the room that exists, except where `must_grow` is set. A *position* is an index into `rows`. A cluster under
    `no_schedule` has room for no more than its current share.
    """

    def __init__(
        self, fleet: RoomSource, rows: Ints, demand: Demand, current: Ints | None, no_schedule: Mask | None
    ) -> None:
        self._fleet = fleet
        self._rows = rows
        self._demand = demand
        self._current = None if current is None else current.view(np.uint64)
        self._no_schedule = None if current is None else no_schedule
        self._needed = 1
        self.must_grow: Mask | None = None
        """The clusters that have enough room only with their elastic pools, which are then counted."""
        self._inexact: Mask | None = None
        """Where `_at_most` is still only an upper bound."""
        if len(rows) <= _FEW or not demand.requests or demand.overhead or not fleet.has_node_sizes():
            self._at_most = self._exact(slice(None))
            return
        bounds = fleet.read_room(rows, lambda room, rows: room.bounds(rows, demand)).view(np.uint64)
        self._at_least, self._at_most = (self._adjusted(bounds[:, side], slice(None), False) for side in (0, 1))
        self._inexact = self._at_least < self._at_most

    def of(self, positions: Ints) -> Ints:
        if self._inexact is not None:
            self._make_exact(positions[self._inexact[positions]])
        return self._at_most[positions]

    def of_all(self) -> Ints:
        if self._inexact is not None:
            self._make_exact(self._inexact.nonzero()[0])
            self._inexact = None
        return self._at_most

    def with_elastic(self, positions: Ints) -> Ints:
        return self._exact(positions, grow=True) if self._can_grow() else self.of(positions)

    def existing_and_total(self, positions: Ints) -> tuple[Ints | None, Ints]:
        """The first is None where it would equal the second. Too little to make a cluster eligible counts as none."""
        existing = self.of(positions)
        if not self._can_grow():
            return None, existing
        total = self._exact(positions, grow=True)
        if self.must_grow is not None:
            kept = 0 if self._current is None else (self._current[positions] > 0) * np.uint64(self._needed)
            existing = np.where(self.must_grow[positions], kept, existing)
        return existing if (existing < total).any() else None, total

    def at_least(self, needed: int) -> Mask:
        """Which clusters have this much room, elastic room included. Call it once, before the others."""
        if self._inexact is not None:
            self._make_exact((self._inexact & (self._at_least < needed) & (self._at_most >= needed)).nonzero()[0])
        enough = self._at_most >= needed
        if self._can_grow() and len(short := (~enough).nonzero()[0]):
            total = self._exact(short, grow=True)
            if len(growing := short[total >= needed]):
                self._needed, self.must_grow = needed, np.zeros(len(enough), np.bool_)
                self.must_grow[growing] = enough[growing] = True
                self._at_most[growing] = total[total >= needed]
                if self._inexact is not None:
                    self._inexact[growing] = False
        return enough

    def roomiest(self, count: int, among: Ints | None = None) -> Ints:
        """The `count` positions with the most room, and any that tie with them. `among` has at least `count`."""

        def reaching(least: int) -> Ints:
            return (bounds >= least).nonzero()[0] if among is None else among[bounds >= least]

        bounds = self._at_most if among is None else self._at_most[among]
        if self._inexact is None:
            return reaching(_nth_largest(bounds, count))
        likely = reaching(_nth_largest(bounds, min(_MARGIN * count, len(bounds))))
        possible = reaching(_nth_largest(self.of(likely), count))
        room = self.of(possible)
        return possible[room >= _nth_largest(room, count)]

    def keep(self, kept: Mask) -> None:
        self._rows, self._at_most = self._rows[kept], self._at_most[kept]
        self._current = None if self._current is None else self._current[kept]
        self._no_schedule = None if self._no_schedule is None else self._no_schedule[kept]
        self._inexact = None if self._inexact is None else self._inexact[kept]
        self.must_grow = None if self.must_grow is None else self.must_grow[kept]

    def _can_grow(self) -> bool:
        return self._fleet.has_elastic() and self._demand.is_checked

    def _exact(self, positions: Ints | slice, grow: bool = False) -> Ints:
        rows, demand = self._rows[positions], self._demand
        fit = room_for(self._fleet, rows, demand, grow=grow) if demand.is_checked else np.full(len(rows), UNLIMITED)
        if demand.overhead and self._current is not None:
            holding = self._current[positions] > 0  # A cluster that has a share has the overhead already.
            fit[holding] = room_for(self._fleet, rows[holding], demand.without_overhead(), grow=grow)
        return self._adjusted(fit.view(np.uint64), positions, grow)

    def _adjusted(self, fit: Ints, positions: Ints | slice, grow: bool) -> Ints:
        """Put in the room that an overlay has fixed, and add the current shares. It writes to `fit`."""
        if fixed := self._fleet.fixed_room():
            rows = self._rows[positions]
            some = np.isin(rows, list(fixed)).nonzero()[0]
            fit[some] = [fixed[row][grow] for row in rows[some].tolist()]
        if self._current is None:
            return fit
        current = self._current[positions]
        (np.add if self._demand.requests else np.maximum)(fit, current, out=fit)
        if self._no_schedule is not None:
            np.copyto(fit, current, where=self._no_schedule[positions])
        return fit

    def _make_exact(self, positions: Ints) -> None:
        if len(positions):
            assert self._inexact is not None
            self._at_most[positions] = self._exact(positions)
            self._inexact[positions] = False


def _nth_largest(values: Ints, n: int) -> int:
    values = values.copy()
    values.partition(-n)  # `np.partition` does the same, with overhead that shows in a plain query.
    return int(values[-n])
