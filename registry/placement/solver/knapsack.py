"""Chooses the groups to use when both their number and the number of clusters are bounded, and room is short.

This is a multiple-choice knapsack, solved by Lagrangian relaxation. Charging a price for each cluster, instead of
bounding their number, makes the groups independent and gives a ceiling on the room. Nearly always some price finds an
answer or proves that there is none. If not, the ceiling rules out most options, and dynamic programming solves the rest
exactly. It tries a core of a few groups first, which is enough when many groups tie.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from registry.placement.solver.problem import STEP, Budget, Goal
from registry.placement.storage.cells import Ints, Mask

_IMPOSSIBLE = -(2**61)
_LOWEST_PRICE = -(2**36)  # Times the number of clusters, this stays far from overflow.
_CORES = 2, 8, 32, 128  # How many used groups, and as many unused, are revisited before all of them are.
_FEW_GROUPS = 4  # Trying every choice of these is cheaper than a table as wide as the groups are large.


class Options(NamedTuple):
    """Taking `size` clusters of `group` gives `room`. Sorted by group, then size. At most one a group is taken."""

    group: Ints
    size: Ints
    room: Ints


@dataclass(frozen=True, slots=True)
class _Priced:
    """The best choice at one price."""

    ceiling: int
    room: int
    size: int
    bound: int
    """The number of clusters that the price stands for."""
    value: Ints
    """Each option's room less its price."""
    best: Ints
    """The highest value among each group's options."""
    taken: Ints
    """How many clusters are taken from each group."""

    @property
    def used(self) -> Mask:
        return self.taken > 0


class Knapsack:
    def __init__(
        self, options: Options, required: Mask, min_groups: int, max_groups: int, goal: Goal, budget: Budget
    ) -> None:
        # Room is counted in fractions of a replica, as whole prices give a loose ceiling.
        scale = max(-_LOWEST_PRICE // int(options.room.max()), 1)
        self._options = options._replace(room=options.room * scale)
        self._groups, self._starts, self._owner = np.unique(options.group, return_index=True, return_inverse=True)
        self._required = required[self._groups]
        self._min_groups, self._max_groups = min_groups, max_groups
        self._goal = goal._replace(replicas=goal.replicas * scale)
        self._budget = budget

    def may_be_solved(self) -> bool:
        """False only when there is no answer. Much less work than `solve`, at worst."""
        return all(priced.ceiling >= self._goal.replicas for priced in self._search_prices())

    def solve(self, fill: Callable[[Ints], Ints | None]) -> Ints | None:
        """`fill` takes the roomiest clusters of the given groups, and returns them if they meet the goal."""
        tried: list[_Priced] = []
        for priced in self._search_prices():
            if priced.ceiling < self._goal.replicas:
                return None
            is_new = not any((priced.used == earlier.used).all() for earlier in tried)
            if is_new and (chosen := fill(self._groups[priced.used])) is not None:
                return chosen
            tried.append(priced)
        found = (fill(groups) for groups in self._choices(tried))
        return next((chosen for chosen in found if chosen is not None), None)

    def _search_prices(self) -> Iterator[_Priced]:
        """Close in on the price with the lowest ceiling, from choices of too many clusters and of too few."""
        low, high, price = _LOWEST_PRICE, int(self._options.room.max()), 0
        over = under = None
        while low <= high:
            yield (priced := self._at(price))
            if priced.size > priced.bound:
                over, low, price = priced, price + 1, high
            elif price or priced.size < self._goal.fewest:
                under, high, price = priced, price - 1, low
            else:
                return
            if over and under:  # Next, the price at which these two are worth the same.
                price = min(max((over.room - under.room) // max(over.size - under.size, 1), low), high)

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
        worth, size = int(best[used].sum()), int(counts[used].sum())
        return _Priced(worth + price * bound, worth + price * size, size, bound, value, best, counts * used)

    def _choices(self, tried: list[_Priced]) -> Iterator[Ints]:
        """Sets of groups, quickest to find first. If there is any answer, one of them holds one."""
        priced = min(tried, key=lambda each: each.ceiling)
        viable, required = self._undecided(priced)
        optional = np.unique(self._owner[viable & ~required[self._owner]])
        if len(optional) <= _FEW_GROUPS:
            for count in range(len(optional) + 1):
                for some in combinations(optional, count):
                    yield self._groups[[*required.nonzero()[0], *some]]
            return
        latest = {each.size > each.bound: each.taken for each in tried}
        if len(latest) == 2:
            taken = _blend(under=latest[False], over=latest[True], bound=tried[-1].bound)
            as_blended = self._options.size == taken[self._owner]
            by_worth = optional[priced.best[optional].argsort(kind="stable")]
            for count in (count for count in _CORES if 4 * count <= len(optional)):
                in_core = np.zeros(len(taken), np.bool_)
                in_core[by_worth[taken[by_worth] > 0][:count]] = in_core[by_worth[taken[by_worth] == 0][-count:]] = True
                groups = self._solve_exactly(as_blended | (viable & in_core[self._owner]), (taken > 0) & ~in_core)
                if groups is not None:
                    yield groups
        if (groups := self._solve_exactly(viable, required)) is not None:
            yield groups

    def _undecided(self, priced: _Priced) -> tuple[Mask, Mask]:
        """The options that could still be in an answer, and the groups that must be."""
        best, used = priced.best, priced.used
        margin = priced.ceiling - self._goal.replicas
        count = np.count_nonzero(used)
        displaced = best[used & ~self._required].min(initial=-_IMPOSSIBLE if count >= self._max_groups else 0)
        substitute = best[~used].max(initial=_IMPOSSIBLE if count <= self._min_groups else 0)
        loss = np.where(used, best, np.maximum(best, displaced))[self._owner] - priced.value
        return loss <= margin, self._required | (used & (best - substitute > margin))

    def _solve_exactly(self, viable: Mask, required: Mask) -> Ints | None:
        """Dynamic programming: the most room for each number of optional groups and of clusters above the minimum."""
        self._budget.spend(len(viable) + STEP)
        is_alone = np.bincount(self._owner[viable], minlength=len(required)) == 1
        fixed = viable & (required & is_alone)[self._owner]
        viable = viable & ~fixed
        owner, count, room = self._owner[viable], self._options.size[viable], self._options.room[viable]
        groups, starts, sizes = np.unique(owner, return_index=True, return_counts=True)
        needed = required[groups]
        least = count[starts] * needed
        extra = count - least.repeat(sizes)
        taken, spent = int(needed.sum() + fixed.sum()), int(least.sum() + self._options.size[fixed].sum())
        height = min(self._max_groups - taken, int(np.count_nonzero(~needed))) + 1
        width = min(self._goal.most - spent, int(extra[starts + sizes - 1].sum())) + 1
        if min(height, width) < 1:
            return None
        self._budget.spend(len(owner) * (height * width + STEP) // 5 + len(groups) * height * width // 2)
        table = np.full((height, width), _IMPOSSIBLE)
        table[0, 0] = self._options.room[fixed].sum()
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
        traced = _trace(steps, int(row), int(column), int(table[row, column]))
        return self._groups[[*self._owner[fixed], *traced]]


def _blend(under: Ints, over: Ints, bound: int) -> Ints:
    """Go from one choice to the other a group at a time, and stop short of taking more than `bound` clusters."""
    step = np.arange(len(under)) + len(under)
    for changing in ((under == 0) & (over > 0), (under > 0) & (over == 0)):  # One joins as another leaves.
        step[changing] = np.arange(np.count_nonzero(changing))
    sizes = under.sum() + np.bincount(step, over - under).cumsum()
    return np.where(step < np.argmax(sizes > bound), over, under)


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
