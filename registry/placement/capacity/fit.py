"""The room of one query's clusters, worked out no further than the answer needs.

Fitting replicas node by node costs ten times all the rest of a query. A cluster's totals bound its room from above and
one of its nodes from below, and for most clusters these settle all that matters: it has some, and not the most.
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
    """Replicas that each row can hold, its current share included. Unsigned, as that sum may pass 2^63."""

    def __init__(self, fleet: RoomSource, rows: Ints, requests: Mapping[str, int]) -> None:
        self._fleet = fleet
        self._rows = rows
        self._requests = requests
        self._held: Ints | None = None
        self._unsettled: Mask | None = None
        if not requests:
            fit = np.full(len(rows), UNLIMITED)
        elif len(rows) <= _FEW or not fleet.has_node_sizes():
            fit = self._exact_fit(rows)
        else:
            fit = fleet.read_room(rows, lambda room, rows: room.fit_at_most(rows, requests))
            self._unsettled = (fit > 0) & fleet.read_room(rows, lambda room, rows: room.nodes.knows(rows))
        self._at_most: Ints = fit.view(np.uint64)

    def add_current(self, held: Ints, closed: Mask | None) -> None:
        """A closed row takes no more than it holds."""
        self._held = held = held.view(np.uint64)
        if self._requests:
            self._at_most += held
        if closed is not None:
            self._at_most[closed] = held[closed]
            if self._unsettled is not None:
                self._unsettled &= ~closed

    def of(self, positions: Ints) -> Ints:
        if self._unsettled is not None:
            self._settle(positions[self._unsettled[positions]])
        return self._at_most[positions]

    def of_all(self) -> Ints:
        if self._unsettled is not None:
            self._settle(self._unsettled.nonzero()[0])
            self._unsettled = None
        return self._at_most

    def reach(self, needed: int) -> Mask:
        if self._unsettled is not None:
            needs = needs_of(self._requests)
            surely = self._fleet.read_room(self._rows, lambda room, rows: room.nodes.fit_on_one(rows, needs)) >= needed
            self._settle((self._unsettled & ~surely & (self._at_most >= needed)).nonzero()[0])
        return self._at_most >= needed

    def roomiest(self, count: int, among: Ints | None = None) -> Ints:
        """The positions that fewer than `count` others have more room than. `among` has at least `count`."""

        def reaching(least: int) -> Ints:
            return (bounds >= least).nonzero()[0] if among is None else among[bounds >= least]

        bounds = self._at_most if among is None else self._at_most[among]
        if self._unsettled is None:
            return reaching(_nth_largest(bounds, count))
        likely = reaching(_nth_largest(bounds, min(_MARGIN * count, len(bounds))))
        possible = reaching(_nth_largest(self.of(likely), count))
        room = self.of(possible)
        return possible[room >= _nth_largest(room, count)]

    def keep(self, kept: Mask) -> None:
        self._rows, self._at_most = self._rows[kept], self._at_most[kept]
        self._held = None if self._held is None else self._held[kept]
        self._unsettled = None if self._unsettled is None else self._unsettled[kept]

    def _exact_fit(self, rows: Ints) -> Ints:
        return self._fleet.read_room(rows, lambda room, rows: room.fit(rows, self._requests))

    def _settle(self, positions: Ints) -> None:
        if len(positions):
            assert self._unsettled is not None
            fit = self._exact_fit(self._rows[positions]).view(np.uint64)
            self._at_most[positions] = fit if self._held is None else fit + self._held[positions]
            self._unsettled[positions] = False


def _nth_largest(values: Ints, n: int) -> int:
    return int(np.partition(values, -n)[-n])
