"""The vocabulary of the solvers: the goal, spread rules, a solution, and the budget that bounds a search."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from registry.placement.storage.cells import Ints

NO_LIMIT = 2**31
NOBODY: Ints = np.zeros(0, np.intp)
ALWAYS_EXACT = 12
"""A search among this many candidates is never cut short."""
STEP = 2000
"""What starting a few array operations costs, in units of one array element."""


class OutOfWorkError(Exception):
    """The search stopped before it could tell whether an answer exists."""


class Budget:
    """Work is counted, not timed, so a query gives the same answer on a busy machine."""

    def __init__(self, units: int, reserve: int = 0) -> None:
        self.left = units
        self._reserve = reserve

    def spend(self, units: int) -> None:
        if units > self.left:
            raise OutOfWorkError
        self.left -= units

    @contextmanager
    def at_most(self, units: int) -> Iterator[None]:
        """Allow the enclosed work only this much of what is left."""
        held_back = max(self.left - units, 0)
        self.left -= held_back
        try:
            yield
        finally:
            self.left += held_back

    @contextmanager
    def with_reserve(self) -> Iterator[None]:
        """Add the reserve, so that improving one answer cannot use up the work needed to find another."""
        self.left += self._reserve
        try:
            yield
        finally:
            self._reserve = min(self._reserve, self.left)
            self.left -= self._reserve


@dataclass(frozen=True, slots=True)
class Spread:
    """One spread rule over the candidates."""

    groups: Ints
    """Each candidate's group, from 1. Only under a best-effort rule can a candidate have none, which is 0."""
    group_count: int
    """Groups that have an eligible cluster, which need not be a candidate."""
    min_groups: int
    max_groups: int
    max_skew: int
    among_used: bool
    """Whether skew leaves unused groups out."""
    hard: bool

    def take(self, candidates: Ints) -> Self:
        """The rule over these candidates only, renumbered in the order given."""
        return replace(self, groups=self.groups[candidates])

    def counts(self, chosen: Ints) -> Ints:
        """Chosen clusters by group number; entry 0 is those without a group."""
        return np.bincount(self.groups[chosen], minlength=self.group_count + 1)

    def measure(self, chosen: Ints) -> tuple[int, int]:
        """The number of groups used, and the skew."""
        counts = self.counts(chosen)[1:]
        used = counts[counts > 0]
        if not len(used):
            return 0, 0
        least = used.min() if self.among_used or len(used) == self.group_count else 0
        return len(used), int(used.max() - least)

    def allows(self, used: int) -> bool:
        return self.min_groups <= used <= self.max_groups

    def holds(self, chosen: Ints) -> bool:
        used, skew = self.measure(chosen)
        return self.allows(used) and skew <= self.max_skew


class Goal(NamedTuple):
    """Between `fewest` and `most` clusters, with room for `replicas` in all."""

    fewest: int
    most: int
    replicas: int


class Found(NamedTuple):
    chosen: Ints
    """Ascending."""
    is_best: bool = False
    """True when it is known that no answer of the same size ranks higher."""


class Solver(Protocol):
    def find(self, forced: Ints, goal: Goal) -> Found | None:
        """A valid set that includes `forced`; None only if there is none. `goal.fewest` is at least 1."""


def forced_first(order: Ints, forced: Ints) -> Ints:
    """`order`, which is a permutation of all candidates, with the forced ones moved to the front."""
    if not len(forced):
        return order
    free = np.ones(len(order), np.bool_)
    free[forced] = False
    return np.concatenate([forced, order[free[order]]])


def roomiest_first(room: Ints) -> Ints:
    """Equal room goes by rank. Room is below 2^31 here, so one sort of packed keys does it."""
    order: Ints = np.sort(((NO_LIMIT - room) << 31) | np.arange(len(room))) & (NO_LIMIT - 1)
    return order
