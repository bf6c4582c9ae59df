"""A complete search under several spread rules, which ends early only when its budget does.

Each step takes the remaining candidate with the most room from some equivalence class. Stepping back closes that class
for the branch, so no set is visited twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from registry.placement.solver.classes import EquivalenceClasses
from registry.placement.solver.problem import NO_LIMIT, STEP, Budget, Goal, Spread
from registry.placement.storage.cells import Ints, Mask


class _Remaining(NamedTuple):
    """What one rule allows and requires of the clusters that are still to be added."""

    at_least: int
    at_most: int
    has_space: Mask
    """Whether each group can take another cluster."""
    urgency: Ints
    """For each group, higher if it should be filled sooner."""


def _remaining_under(rule: Spread, counts: Ints, supply: Ints) -> _Remaining | None:
    """None when no additions can make the rule hold. Entry 0 of the arrays is for candidates without a group."""
    reach = counts + supply
    used = counts > 0
    used[0] = False
    in_use = int(np.count_nonzero(used))
    unopened = max(rule.min_groups - in_use, 0)
    space = supply.copy()
    if in_use == rule.max_groups:
        space[1:] *= used[1:]
    short = np.zeros_like(counts)
    at_least = unopened
    if rule.max_skew < NO_LIMIT and rule.group_count:
        compared = used if rule.among_used else np.arange(len(counts)) > 0
        floor = int(counts[1:].max()) - rule.max_skew
        lowest_reach = int(reach[compared].min(initial=NO_LIMIT))
        if lowest_reach < floor:
            return None
        space[1:] = np.minimum(space[1:], lowest_reach + rule.max_skew - counts[1:]) * (reach[1:] >= floor)
        short = np.maximum(floor - counts, 0) * compared
        at_least = int(short.sum()) + (unopened * max(floor, 1) if rule.among_used or floor < 1 else 0)
    openable = (space > 0) & ~used
    openable[0] = False
    if in_use > rule.max_groups or np.count_nonzero(openable) < unopened:
        return None
    urgency = ((short > 0) | (openable & (unopened > 0))) * NO_LIMIT - counts * (rule.max_skew < NO_LIMIT)
    return _Remaining(at_least, int(space.sum()), space > 0, urgency)


class Backtracking:
    def __init__(
        self, classes: EquivalenceClasses, room: Ints, rules: Sequence[Spread], goal: Goal, budget: Budget
    ) -> None:
        self._classes = classes
        self._rules = rules
        self._goal = goal
        self._budget = budget
        self._groups = [classes.groups(rule) for rule in rules]
        self._counts = [rule.counts(classes.forced) for rule in rules]
        self._heads = classes.starts.copy()
        self._member_room = room[classes.members]
        self._room_before = np.concatenate([[0], self._member_room.cumsum()])
        self._size = len(classes.forced)
        self._missing = goal.replicas - int(room[classes.forced].sum())
        self._step_cost = 2 * STEP + sum(2 * STEP + len(classes.starts) + 2 * rule.group_count for rule in rules)

    def run(self) -> Ints | None:
        path: list[tuple[int, int, Mask]] = []  # The class and member taken, and the classes open before that.
        is_open = np.ones(len(self._heads), np.bool_)
        while True:
            self._budget.spend(self._step_cost)
            is_open = is_open & (self._heads < self._classes.ends)
            by_rule = self._remaining_by_rule(is_open)
            if by_rule is not None and self._is_done(by_rule):
                return np.concatenate([self._classes.forced, self._classes.members[[member for _, member, _ in path]]])
            class_id = None if by_rule is None else self._next_class(by_rule, is_open)
            if class_id is not None:
                path.append((class_id, int(self._heads[class_id]), is_open))
                self._move(class_id, path[-1][1], 1)
            elif path:
                class_id, member, is_open = path.pop()
                self._move(class_id, member, -1)
                is_open[class_id] = False
            else:
                return None

    def _remaining_by_rule(self, is_open: Mask) -> list[_Remaining] | None:
        left = (self._classes.ends - self._heads) * is_open
        by_rule = []
        for rule, groups, counts in zip(self._rules, self._groups, self._counts, strict=True):
            remaining = _remaining_under(rule, counts, np.bincount(groups, left, len(counts)).astype(np.intp))
            if remaining is None:
                return None
            by_rule.append(remaining)
        return by_rule

    def _is_done(self, by_rule: list[_Remaining]) -> bool:
        sized = self._goal.fewest <= self._size <= self._goal.most
        return sized and self._missing <= 0 and not any(remaining.at_least for remaining in by_rule)

    def _next_class(self, by_rule: list[_Remaining], is_open: Mask) -> int | None:
        """The most promising class, or None at a dead end. Closes the classes that no answer from here can add."""
        at_least = max(1, self._goal.fewest - self._size, *(remaining.at_least for remaining in by_rule))
        at_most = min(self._goal.most - self._size, *(remaining.at_most for remaining in by_rule))
        for remaining, groups in zip(by_rule, self._groups, strict=True):
            is_open &= remaining.has_space[groups]
        classes = is_open.nonzero()[0]
        if at_least > at_most or not len(classes):
            return None
        heads = self._heads[classes]
        ends = np.minimum(self._classes.ends[classes], heads + at_most)
        room = self._member_room[heads]
        in_all = int((self._room_before[ends] - self._room_before[heads]).sum())
        if min(in_all, at_most * int(room.max())) < self._missing:
            return None
        urgency = np.sum([own.urgency[groups[classes]] for own, groups in zip(by_rule, self._groups, strict=True)], 0)
        return int(classes[np.argmax(room * (urgency == urgency.max()))])

    def _move(self, class_id: int, member: int, direction: int) -> None:
        self._heads[class_id] += direction
        self._size += direction
        self._missing -= direction * int(self._member_room[member])
        for groups, counts in zip(self._groups, self._counts, strict=True):
            counts[groups[class_id]] += direction
