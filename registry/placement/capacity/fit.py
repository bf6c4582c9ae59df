"""The room of one query's clusters, computed exactly only where the answer depends on it.

Fitting replicas node by node costs ten times all the rest of a query. But a cluster's totals give an upper bound on its
room, and one of its nodes a lower bound. For most clusters that shows all that matters: it has enough room to be
eligible, and too little to rank among the best.
"""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from registry.placement.capacity.totals import UNLIMITED, RoomColumns, needs_of
from registry.placement.storage.cells import ArrayT, Ints, Mask

_FEW = 100  # Up to so many, the bounds cost more than they save.
_MARGIN = 4  # The best by their totals need not be the best, so this many times more are tried first.


class RoomSource(Protocol):
    """The part of `FleetReader` that is needed here."""

    def has_node_sizes(self) -> bool: ...

    def read_room(self, rows: Ints, read: Callable[[RoomColumns, Ints], ArrayT]) -> ArrayT: ...


class Rooms:
    """How many replicas each of `rows` can hold, its current share included. Unsigned, as that sum may pass 2^63.

    A *position* is an index into `rows`.
    """

    def __init__(self, fleet: RoomSource, rows: Ints, requests: Mapping[str, int]) -> None:
        self._fleet = fleet
        self._rows = rows
        self._requests = requests
        self._current: Ints | None = None
        self._inexact: Mask | None = None
        """Where `_at_most` is still only an upper bound."""
        if not requests:
            fit = np.full(len(rows), UNLIMITED)
        elif len(rows) <= _FEW or not fleet.has_node_sizes():
            fit = self._exact_fit(rows)
        else:
            fit = fleet.read_room(rows, lambda room, rows: room.fit_at_most(rows, requests))
            self._inexact = (fit > 0) & fleet.read_room(rows, lambda room, rows: room.nodes.knows(rows))
        self._at_most: Ints = fit.view(np.uint64)

    def add_current(self, current: Ints, no_schedule: Mask | None) -> None:
        """Count the current shares as room. A cluster under `no_schedule` has room for no more than that."""
        self._current = current = current.view(np.uint64)
        if self._requests:
            self._at_most += current
        if no_schedule is not None:
            self._at_most[no_schedule] = current[no_schedule]
            if self._inexact is not None:
                self._inexact &= ~no_schedule

    def of(self, positions: Ints) -> Ints:
        if self._inexact is not None:
            self._make_exact(positions[self._inexact[positions]])
        return self._at_most[positions]

    def of_all(self) -> Ints:
        if self._inexact is not None:
            self._make_exact(self._inexact.nonzero()[0])
            self._inexact = None
        return self._at_most

    def at_least(self, needed: int) -> Mask:
        if self._inexact is not None:
            needs = needs_of(self._requests)
            surely = self._fleet.read_room(self._rows, lambda room, rows: room.nodes.fit_on_one(rows, needs)) >= needed
            self._make_exact((self._inexact & ~surely & (self._at_most >= needed)).nonzero()[0])
        return self._at_most >= needed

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
        self._inexact = None if self._inexact is None else self._inexact[kept]

    def _exact_fit(self, rows: Ints) -> Ints:
        return self._fleet.read_room(rows, lambda room, rows: room.fit(rows, self._requests))

    def _make_exact(self, positions: Ints) -> None:
        if len(positions):
            assert self._inexact is not None
            fit = self._exact_fit(self._rows[positions]).view(np.uint64)
            self._at_most[positions] = fit if self._current is None else fit + self._current[positions]
            self._inexact[positions] = False


def _nth_largest(values: Ints, n: int) -> int:
    values = values.copy()
    values.partition(-n)  # `np.partition` does the same, with overhead that shows in a plain query.
    return int(values[-n])
