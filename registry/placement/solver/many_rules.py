"""Solvers for several spread rules at once, a problem that is hard in general.

A few candidates are tried in every combination. Among more, each rule is first solved alone, which either proves that
there is no answer or often gives one. Round-robin comes next, and a bounded backtracking search last.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from registry.placement.solver.backtracking import Backtracking
from registry.placement.solver.classes import EquivalenceClasses, class_of_each, round_robin
from registry.placement.solver.one_rule import OneRule
from registry.placement.solver.problem import NO_LIMIT, Budget, Found, Goal, Spread, roomiest_first
from registry.placement.storage.cells import Ints


class EverySubset:
    """Subsets are bit patterns with candidate 0 as the highest bit, so a larger number ranks higher."""

    def __init__(self, room: Ints, rules: Sequence[Spread]) -> None:
        self._bits = 1 << np.arange(len(room))[::-1]
        subsets = np.arange(1 << len(room), dtype=np.uint16)
        for rule in rules:
            members = np.bincount(rule.groups, self._bits, minlength=2)[1:].astype(np.uint16)
            counts = np.bitwise_count(members[members > 0, None] & subsets)
            used = (counts > 0).sum(axis=0)
            least = np.where(counts > 0, counts, 255).min(axis=0, initial=255).astype(np.intp)
            if not rule.among_used:
                least[used < rule.group_count] = 0
            skew = counts.max(axis=0, initial=0) - least
            subsets = subsets[(rule.min_groups <= used) & (used <= rule.max_groups) & (skew <= rule.max_skew)]
        totals = np.zeros(1, np.int64)
        for amount in room[::-1]:
            totals = np.concatenate([totals, totals + amount])
        self._subsets = subsets
        self._sizes = np.bitwise_count(subsets).astype(np.intp)
        self._room = totals[subsets]

    def find(self, forced: Ints, goal: Goal) -> Found | None:
        needed = int(self._bits[forced].sum())
        fits = (goal.fewest <= self._sizes) & (self._sizes <= goal.most) & (self._room >= goal.replicas)
        valid = self._subsets[fits & (self._subsets & needed == needed)]
        return Found(np.flatnonzero(self._bits & int(valid[-1])), is_best=True) if len(valid) else None


class ManyRules:
    def __init__(self, room: Ints, rules: Sequence[Spread], budget: Budget) -> None:
        self._room = room
        self._rules = rules
        self._budget = budget
        # The rules that cap something come first: their answers often meet the others' minimums by themselves.
        by_strictness = sorted(rules, key=lambda rule: min(rule.max_skew, rule.max_groups) == NO_LIMIT)
        self._alone = [OneRule(room, rule, budget) for rule in by_strictness if rule.groups.all()]

    def find(self, forced: Ints, goal: Goal) -> Found | None:
        for solver in self._alone:
            found = solver.find(forced, goal)
            if found is None:
                return None
            self._budget.spend(len(found.chosen) * len(self._rules))
            if all(rule.holds(found.chosen) for rule in self._rules):
                return found
        chosen = self._round_robin(forced, goal)
        if chosen is None:
            # Round-robin does not plan for minimums, so give it a small set that meets them to start from.
            seed = self._backtrack(forced, Goal(1, goal.most, 0))
            if seed is None:
                return None
            chosen = self._round_robin(seed, goal)
        if chosen is None:
            chosen = self._backtrack(forced, goal)
        return None if chosen is None else Found(np.sort(chosen))

    @cached_property
    def _class_ids(self) -> Ints:
        return class_of_each(self._rules, self._budget)

    def _round_robin(self, forced: Ints, goal: Goal) -> Ints | None:
        by_rank = EquivalenceClasses(self._class_ids, np.arange(len(self._room)), forced, self._budget)
        return round_robin(by_rank, self._room, self._rules, goal, self._budget)

    def _backtrack(self, forced: Ints, goal: Goal) -> Ints | None:
        by_room = EquivalenceClasses(self._class_ids, roomiest_first(self._room), forced, self._budget)
        return Backtracking(by_room, self._room, self._rules, goal, self._budget).run()
