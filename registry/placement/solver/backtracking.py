"""A complete search under several spread rules, which ends early only when its budget does.

Each step takes the roomiest candidate left of some kind; stepping back closes that kind, so no set is met twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from registry.placement.solver.classes import EquivalenceClasses
from registry.placement.solver.problem import NO_LIMIT, STEP, Budget, Goal, Spread
from registry.placement.storage.cells import Ints, Mask


class _Outlook(NamedTuple):
    """What one rule says about the additions still to come."""

    at_least: int
    at_most: int
    has_space: Mask
    """By group."""
    urgency: Ints
    """By group."""


def _outlook(rule: Spread, counts: Ints, supply: Ints) -> _Outlook | None:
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
    return _Outlook(at_least, int(space.sum()), space > 0, urgency)


class Backtracking:
    def __init__(
        self, kinds: EquivalenceClasses, room: Ints, rules: Sequence[Spread], goal: Goal, budget: Budget
    ) -> None:
        self._kinds = kinds
        self._rules = rules
        self._goal = goal
        self._budget = budget
        self._groups = [kinds.groups(rule) for rule in rules]
        self._counts = [rule.counts(kinds.forced) for rule in rules]
        self._heads = kinds.starts.copy()
        self._member_room = room[kinds.members]
        self._room_before = np.concatenate([[0], self._member_room.cumsum()])
        self._size = len(kinds.forced)
        self._missing = goal.replicas - int(room[kinds.forced].sum())
        self._step_cost = 2 * STEP + sum(2 * STEP + len(kinds.starts) + 2 * rule.group_count for rule in rules)

    def run(self) -> Ints | None:
        path: list[tuple[int, int, Mask]] = []  # The kind and member taken, and the kinds open before that.
        is_open = np.ones(len(self._heads), np.bool_)
        while True:
            self._budget.spend(self._step_cost)
            is_open = is_open & (self._heads < self._kinds.ends)
            outlooks = self._outlooks(is_open)
            if outlooks is not None and self._is_done(outlooks):
                return np.concatenate([self._kinds.forced, self._kinds.members[[member for _, member, _ in path]]])
            kind = None if outlooks is None else self._next_kind(outlooks, is_open)
            if kind is not None:
                path.append((kind, int(self._heads[kind]), is_open))
                self._move(kind, path[-1][1], 1)
            elif path:
                kind, member, is_open = path.pop()
                self._move(kind, member, -1)
                is_open[kind] = False
            else:
                return None

    def _outlooks(self, is_open: Mask) -> list[_Outlook] | None:
        left = (self._kinds.ends - self._heads) * is_open
        outlooks = []
        for rule, groups, counts in zip(self._rules, self._groups, self._counts, strict=True):
            outlook = _outlook(rule, counts, np.bincount(groups, left, len(counts)).astype(np.intp))
            if outlook is None:
                return None
            outlooks.append(outlook)
        return outlooks

    def _is_done(self, outlooks: list[_Outlook]) -> bool:
        sized = self._goal.fewest <= self._size <= self._goal.most
        return sized and self._missing <= 0 and not any(outlook.at_least for outlook in outlooks)

    def _next_kind(self, outlooks: list[_Outlook], is_open: Mask) -> int | None:
        """The most promising kind, or None at a dead end. Closes the kinds that no answer from here can add."""
        at_least = max(1, self._goal.fewest - self._size, *(outlook.at_least for outlook in outlooks))
        at_most = min(self._goal.most - self._size, *(outlook.at_most for outlook in outlooks))
        for outlook, groups in zip(outlooks, self._groups, strict=True):
            is_open &= outlook.has_space[groups]
        kinds = is_open.nonzero()[0]
        if at_least > at_most or not len(kinds):
            return None
        heads = self._heads[kinds]
        ends = np.minimum(self._kinds.ends[kinds], heads + at_most)
        room = self._member_room[heads]
        in_all = int((self._room_before[ends] - self._room_before[heads]).sum())
        if min(in_all, at_most * int(room.max())) < self._missing:
            return None
        urgency = np.sum([o.urgency[groups[kinds]] for o, groups in zip(outlooks, self._groups, strict=True)], 0)
        return int(kinds[np.argmax(room * (urgency == urgency.max()))])

    def _move(self, kind: int, member: int, direction: int) -> None:
        self._heads[kind] += direction
        self._size += direction
        self._missing -= direction * int(self._member_room[member])
        for groups, counts in zip(self._groups, self._counts, strict=True):
            counts[groups[kind]] += direction
