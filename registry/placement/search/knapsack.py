"""Which groups to use when both their number and the number of clusters are bounded, and room is short.

Charging a price for each cluster, in place of bounding their number, makes the groups independent and gives a ceiling
on the room. Nearly always some price finds an answer or proves there is none. If not, the ceiling rules out most
options, and dynamic programming settles the rest exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from registry.placement.cells import Ints, Mask
from registry.placement.search.problem import STEP, Budget, Goal

_IMPOSSIBLE = -(2**61)
_LOWEST_PRICE = -(2**36)  # Times the number of clusters, this stays far from overflow.


class Options(NamedTuple):
    """Taking `size` clusters of `group` gives `room`. Sorted by group, then size. At most one a group is taken."""

    group: Ints
    size: Ints
    room: Ints


@dataclass(frozen=True, slots=True)
class _Priced:
    """The best choice at one price."""

    ceiling: int
    excess: int
    """Clusters taken beyond the bound that the price stands for; negative when short of it."""
    value: Ints
    """Of each option."""
    best: Ints
    """Of each group."""
    used: Mask


class Knapsack:
    def __init__(
        self, options: Options, required: Mask, min_groups: int, max_groups: int, goal: Goal, budget: Budget
    ) -> None:
        self._options = options
        self._groups, self._starts, self._owner = np.unique(options.group, return_index=True, return_inverse=True)
        self._required = required[self._groups]
        self._min_groups, self._max_groups = min_groups, max_groups
        self._goal = goal
        self._budget = budget

    def solve(self, fill: Callable[[Ints], Ints | None]) -> Ints | None:
        """`fill` takes the roomiest clusters of the given groups, and returns them if they meet the goal."""
        low, high, price = _LOWEST_PRICE, int(self._options.room.max()), 0
        tightest = last = None
        while low <= high:
            priced = self._at(price)
            if priced.ceiling < self._goal.replicas:
                return None
            is_new = last is None or (priced.used != last.used).any()
            if is_new and (chosen := fill(self._groups[priced.used])) is not None:
                return chosen
            last = priced
            if tightest is None or priced.ceiling < tightest.ceiling:
                tightest = priced
            low, high = (price + 1, high) if priced.excess > 0 else (low, price - 1)
            # Prices can be of any magnitude, so find that first.
            price = min(2 * low, (low + high) // 2) if low > 0 else max(2 * high, (low + high) // 2)
        assert tightest is not None
        groups = self._settle(*self._undecided(tightest))
        return None if groups is None else fill(groups)

    def _at(self, price: int) -> _Priced:
        options, goal = self._options, self._goal
        self._budget.spend(len(options.room) + 8 * len(self._groups) + STEP)
        value = options.room - price * options.size
        best = np.maximum.reduceat(value, self._starts)
        worthwhile = int(np.count_nonzero(self._required | (best > 0)))
        order = np.argsort(np.where(self._required, _IMPOSSIBLE, -best), kind="stable")
        used = np.zeros(len(best), np.bool_)
        used[order[: min(max(worthwhile, self._min_groups), self._max_groups)]] = True
        counts = np.maximum.reduceat(options.size * (value == best[self._owner]), self._starts)
        bound = goal.most if price >= 0 else goal.fewest
        return _Priced(int(best[used].sum()) + price * bound, int(counts[used].sum()) - bound, value, best, used)

    def _undecided(self, priced: _Priced) -> tuple[Mask, Mask]:
        """The options that could still be in an answer, and the groups that must be."""
        best, used = priced.best, priced.used
        margin = priced.ceiling - self._goal.replicas
        count = np.count_nonzero(used)
        displaced = best[used & ~self._required].min(initial=-_IMPOSSIBLE if count >= self._max_groups else 0)
        substitute = best[~used].max(initial=_IMPOSSIBLE if count <= self._min_groups else 0)
        loss = np.where(used, best, np.maximum(best, displaced))[self._owner] - priced.value
        return loss <= margin, self._required | (used & (best - substitute > margin))

    def _settle(self, viable: Mask, required: Mask) -> Ints | None:
        """Find the most room for each number of optional groups and of clusters beyond the required groups' least."""
        owner, count, room = self._owner[viable], self._options.size[viable], self._options.room[viable]
        groups, starts, sizes = np.unique(owner, return_index=True, return_counts=True)
        needed = required[groups]
        least = count[starts] * needed
        extra = count - least.repeat(sizes)
        taken, spent = int(needed.sum()), int(least.sum())
        height = min(self._max_groups, len(groups)) - taken + 1
        width = min(self._goal.most - spent, int(np.maximum.reduceat(extra, starts).sum())) + 1
        if width < 1:
            return None
        self._budget.spend(len(owner) * (height * width + STEP) // 5 + len(groups) * height * width // 2)
        table = np.full((height, width), _IMPOSSIBLE)
        table[0, 0] = 0
        steps = []
        for group, start, size, must in zip(groups, starts, sizes, needed, strict=True):
            before, table = table, np.full_like(table, _IMPOSSIBLE) if must else table.copy()
            down = int(not must)
            ways = [(int(extra[i]), int(room[i])) for i in range(start, start + size) if extra[i] < width]
            for more, gain in ways:
                np.maximum(table[down:, more:], before[: height - down, : width - more] + gain, out=table[down:, more:])
            steps.append((group, down, ways, before))
        enough = table >= self._goal.replicas
        enough[: max(self._min_groups - taken, 0)] = enough[:, : max(self._goal.fewest - spent, 0)] = False
        if not enough.any():
            return None
        row, column = np.argwhere(enough)[-1]
        return self._groups[_trace(steps, int(row), int(column), int(table[row, column]))]


def _trace(steps: list[tuple[int, int, list[tuple[int, int]], Ints]], row: int, column: int, room: int) -> list[int]:
    """The groups that were taken on the way to one cell of the last table."""
    groups = []
    for group, down, ways, before in reversed(steps):
        for more, gain in ways:
            if row >= down and column >= more and before[row - down, column - more] + gain == room:
                groups.append(group)
                row, column, room = row - down, column - more, room - gain
                break
    return groups
