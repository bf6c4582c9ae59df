"""The exact solver for one spread rule.

Fixing the fewest clusters that a used group holds turns `maxSkew` into plain `GroupBounds`, and the solver tries each
such value. Within given bounds, taking candidates greedily in some order gives the best set by that order. The one
exception is when `maxGroups` leaves a choice of groups and room is short, which `knapsack.py` solves.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from registry.placement.solver.knapsack import Knapsack, Options
from registry.placement.solver.no_rule import first_reaching
from registry.placement.solver.problem import (
    NO_LIMIT,
    STEP,
    Budget,
    Found,
    Goal,
    Spread,
    forced_first,
    roomiest_first,
)
from registry.placement.storage.cells import Ints

_BOUNDS_COMPARED = 8
_BOUNDS_TRIED_SINGLY = 4


class GroupBounds(NamedTuple):
    """From `min_groups` to `max_groups` groups are used, and each holds from `low` to `high` clusters."""

    low: int
    high: int
    min_groups: int
    max_groups: int


class OrderedCandidates:
    """The candidates in some order, forced ones first, each knowing its place in its group's queue."""

    def __init__(self, rule: Spread, order: Ints, forced: Ints, room: Ints, budget: Budget) -> None:
        budget.spend(2 * (len(order) + STEP))
        self._budget = budget
        self._forced = len(forced)
        self._room = room
        self.order = forced_first(order, forced)
        self.groups = rule.groups[self.order]
        self.sizes = np.bincount(self.groups, minlength=rule.group_count + 1)
        self.forced_counts = rule.counts(forced)
        # NumPy sorts 16-bit keys in linear time.
        self._by_group = (self.groups.astype(np.uint16) if rule.group_count < 2**16 else self.groups).argsort(
            kind="stable"
        )
        self._starts = self.sizes.cumsum() - self.sizes
        self._place = np.empty(len(order), np.intp)
        self._place[self._by_group] = np.arange(len(order)) - self._starts.repeat(self.sizes)
        self._groups_in_order = self.groups[self._place == 0]

    def pick(self, bounds: GroupBounds, goal: Goal, among: Ints | None = None) -> Ints | None:
        """The earliest set that is within the bounds and has an allowed size, whatever its room."""
        self._budget.spend(STEP + 4 * len(self.sizes))
        usable = self._groups_in_order[self.sizes[self._groups_in_order] >= bounds.low]
        if among is not None:
            usable = usable[np.isin(usable, among)]
        beyond_low = int(np.maximum(self.forced_counts - bounds.low, 0).sum()) if self._forced else 0
        count = min(bounds.max_groups, len(usable), (goal.most - beyond_low) // bounds.low)
        if count < max(bounds.min_groups, 1):
            return None
        positions = first_reaching(np.minimum(self.sizes[usable], bounds.high), count, goal.fewest)
        if positions is None:
            return None
        self._budget.spend(len(self.order) // 2 + 16 * int(positions[-1]))
        groups = usable[positions]
        low, high = np.zeros((2, len(self.sizes)), np.intp)
        low[groups if bounds.low > 1 else groups[: bounds.min_groups]] = bounds.low
        high[groups] = bounds.high
        allowed = (self._place < high[self.groups]).nonzero()[0]
        optional = self._place[allowed] >= low[self.groups[allowed]]
        picked = allowed[~optional | (optional.cumsum() <= goal.most - low.sum())]
        if len(picked) < self._forced or (self._forced and picked[self._forced - 1] != self._forced - 1):
            return None
        return np.sort(self.order[picked])

    @cached_property
    def _running_room(self) -> Ints:
        return np.concatenate([[0], self._room[self.order[self._by_group]].cumsum()])

    def ceiling(self, bounds: GroupBounds, goal: Goal) -> int:
        """When ordered by room: no set within the bounds has more room than this."""
        self._budget.spend(STEP // 2 + 2 * len(self.sizes))
        taken = np.minimum(self.sizes, min(bounds.high, goal.most)) * (self.sizes >= bounds.low)
        totals = self._running_room[self._starts + taken] - self._running_room[self._starts]
        return int(np.sort(totals)[-min(bounds.max_groups, goal.most // bounds.low) :].sum())

    def knapsack(self, bounds: GroupBounds, goal: Goal) -> Knapsack:
        """Its options are every allowed way to take the front of one group's queue."""
        self._budget.spend(len(self.order) + STEP)
        groups = np.arange(len(self.sizes)).repeat(self.sizes)
        counts = self._place[self._by_group] + 1
        totals = self._running_room[1:] - self._running_room[self._starts][groups]
        allowed = (counts >= np.maximum(self.forced_counts, bounds.low)[groups]) & (
            counts <= min(bounds.high, goal.most)
        )
        options = Options(groups[allowed], counts[allowed], totals[allowed])
        most_groups = min(bounds.max_groups, goal.most // bounds.low)
        return Knapsack(options, self.forced_counts > 0, bounds.min_groups, most_groups, goal, self._budget)


class OneRule:
    """Every candidate must have a group."""

    def __init__(self, room: Ints, rule: Spread, budget: Budget) -> None:
        self._room = room
        self._rule = rule
        self._budget = budget
        self._forced: Ints | None = None
        self._orderings: dict[bool, OrderedCandidates] = {}

    def find(self, forced: Ints, goal: Goal) -> Found | None:
        by_rank = self._ordered(forced, by_room=False)
        all_bounds = self._possible_bounds(by_rank, goal)
        first = list(islice(all_bounds, _BOUNDS_COMPARED + 1)) if goal.fewest == goal.most else []
        picks = [chosen for bounds in first if (chosen := by_rank.pick(bounds, goal)) is not None]
        if picks and self._has_room(best := min(picks, key=np.ndarray.tolist), goal):
            return Found(best, is_best=len(first) <= _BOUNDS_COMPARED)
        all_bounds = chain(first, all_bounds)
        chosen = self._first_in(list(islice(all_bounds, 1)), forced, goal)
        if chosen is None:
            chosen = self._first_in(list(all_bounds), forced, goal)
        return None if chosen is None else Found(chosen)

    def _first_in(self, all_bounds: list[GroupBounds], forced: Ints, goal: Goal) -> Ints | None:
        """A set within the first bounds that have one. A range is skipped if the bounds that span it have none."""
        if len(all_bounds) <= _BOUNDS_TRIED_SINGLY:
            found = (self._find_in(bounds, forced, goal) for bounds in all_bounds)
        else:
            lows, highs, min_groups, max_groups = zip(*all_bounds, strict=True)
            if not self._may_hold(GroupBounds(min(lows), max(highs), min(min_groups), max(max_groups)), forced, goal):
                return None
            half = len(all_bounds) // 2
            found = (self._first_in(run, forced, goal) for run in (all_bounds[:half], all_bounds[half:]))
        return next((chosen for chosen in found if chosen is not None), None)

    def _may_hold(self, bounds: GroupBounds, forced: Ints, goal: Goal) -> bool:
        by_room = self._ordered(forced, by_room=True)
        if by_room.ceiling(bounds, goal) < goal.replicas or (chosen := by_room.pick(bounds, goal)) is None:
            return False
        return self._has_room(chosen, goal) or by_room.knapsack(bounds, goal).may_be_solved()

    def _find_in(self, bounds: GroupBounds, forced: Ints, goal: Goal) -> Ints | None:
        chosen = self._ordered(forced, by_room=False).pick(bounds, goal)
        if chosen is None or self._has_room(chosen, goal):
            return chosen
        by_room = self._ordered(forced, by_room=True)
        return self._find_room(by_room, bounds, goal) if by_room.ceiling(bounds, goal) >= goal.replicas else None

    def _has_room(self, chosen: Ints, goal: Goal) -> bool:
        return bool(self._room[chosen].sum() >= goal.replicas)

    def _ordered(self, forced: Ints, by_room: bool) -> OrderedCandidates:
        if forced is not self._forced:
            self._forced, self._orderings = forced, {}
        if by_room not in self._orderings:
            order = roomiest_first(self._room) if by_room else np.arange(len(self._room))
            self._orderings[by_room] = OrderedCandidates(self._rule, order, forced, self._room, self._budget)
        return self._orderings[by_room]

    def _possible_bounds(self, ordered: OrderedCandidates, goal: Goal) -> Iterator[GroupBounds]:
        """Bounds such that any valid set is within one of them, or can be extended until it is. Higher ones first."""
        rule, skew = self._rule, self._rule.max_skew
        if skew >= min(goal.most, len(self._room)):
            yield GroupBounds(1, NO_LIMIT, rule.min_groups, rule.max_groups)
            return
        fewest_groups = max(rule.min_groups, 1 if rule.among_used else rule.group_count)
        most_groups = min(rule.max_groups, rule.group_count)
        if fewest_groups <= most_groups:
            sizes = np.sort(ordered.sizes)
            bottom = max(1, int(ordered.forced_counts.max()) - skew, -(-goal.fewest // most_groups) - skew)
            top = min(goal.most // fewest_groups, int(sizes[-fewest_groups]), max(bottom, int(sizes[-1]) - skew))
            lows = np.arange(top, bottom - 1, -1)
            # A set can move to higher bounds unless one of its groups has run out or that would take too many clusters.
            runs_out = sizes[sizes.searchsorted(lows)] == lows
            too_many = np.minimum(goal.most // lows, most_groups) * (lows + skew + 1) > goal.most
            for low in lows[runs_out | too_many | (lows == top)].tolist():
                yield GroupBounds(low, low + skew, fewest_groups, most_groups)
        if skew and not rule.among_used:
            yield GroupBounds(1, skew, rule.min_groups, rule.max_groups)  # Some groups may stay unused.

    def _find_room(self, by_room: OrderedCandidates, bounds: GroupBounds, goal: Goal) -> Ints | None:
        def fill(groups: Ints | None) -> Ints | None:
            chosen = by_room.pick(bounds, goal, groups)
            return chosen if chosen is not None and self._has_room(chosen, goal) else None

        chosen = fill(None)
        usable = int(np.count_nonzero(by_room.sizes >= bounds.low))
        groups_are_free = bounds.low == 1 and bounds.max_groups >= min(usable, goal.most)
        if chosen is not None or groups_are_free or usable <= bounds.min_groups:
            return chosen
        return by_room.knapsack(bounds, goal).solve(fill)
