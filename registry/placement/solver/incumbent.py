"""The incumbent: the best valid set found so far.

Each improvement asks a solver for a set under stricter constraints, and adopts both if there is one. So whenever the
budget runs out, a valid set is in hand.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from registry.placement.solver.many_rules import EverySubset, ManyRules
from registry.placement.solver.no_rule import NoRule
from registry.placement.solver.one_rule import OneRule
from registry.placement.solver.problem import (
    ALWAYS_EXACT,
    NO_LIMIT,
    NOBODY,
    STEP,
    Budget,
    Found,
    Goal,
    OutOfWorkError,
    Solver,
    Spread,
)
from registry.placement.storage.cells import Ints

# Improving a valid set gets less work than finding one: this much, and so much more for each candidate.
_IMPROVEMENT_WORK = 2_000_000
_IMPROVEMENT_WORK_EACH = 60


def _binding(rules: Sequence[Spread]) -> list[Spread]:
    return [rule for rule in rules if rule.min_groups or min(rule.max_groups, rule.max_skew) < NO_LIMIT]


def is_hard_problem(rules: Sequence[Spread]) -> bool:
    """Whether the exact solvers cannot take it: several rules bind, or some candidate has no group."""
    rules = _binding(rules)
    return len(rules) > 1 or not all(rule.groups.all() for rule in rules)


def _solver(room: Ints, rules: Sequence[Spread], budget: Budget) -> Solver:
    rules = _binding(rules)
    if not is_hard_problem(rules):
        return OneRule(room, rules[0], budget) if rules else NoRule(room)
    return EverySubset(room, rules) if len(room) <= ALWAYS_EXACT else ManyRules(room, rules, budget)


def _push(reached: Callable[[], int], target: int, attempt: Callable[[int], bool]) -> int:
    """Raise `reached()` towards `target` by bisection. Solvers often overshoot to the best, so keep checking that."""
    probes = 0
    while (have := reached()) < target:
        value = target if not probes else have + 1 if probes % 2 else (have + target + 1) // 2
        probes += 1
        if not attempt(value):
            target = value - 1
    return target


class Incumbent:
    """A valid set, and the constraints that any better one must also meet."""

    def __init__(self, room: Ints, goal: Goal, rules: list[Spread], forced: Ints, budget: Budget) -> None:
        self._room = room
        self._forced = forced
        self._is_small = len(room) <= ALWAYS_EXACT
        self._budget = Budget(2**62) if self._is_small else budget
        self._solver = _solver(room, rules, self._budget)
        self.allowance = 2**62 if self._is_small else _IMPROVEMENT_WORK + _IMPROVEMENT_WORK_EACH * len(room)
        self.goal = goal
        self.rules = rules
        self.found = Found(NOBODY)

    def start(self) -> bool:
        """Find a first valid set, and return whether there is one."""
        if max(self.goal.fewest, len(self._forced)) > self.goal.most:
            return False
        budget = self._budget
        reserve = nullcontext() if is_hard_problem(self.rules) else budget.with_reserve()
        with reserve, budget.at_most(budget.left * 3 // 4):  # Leave some for the caller's next attempt.
            found = self._solver.find(self._forced, self.goal)
        self.found = found or self.found
        return found is not None

    def attempt(self, goal: Goal | None = None, rules: list[Spread] | None = None, forced: Ints | None = None) -> bool:
        """Adopt these stricter constraints if a set that meets them can be found."""
        goal, forced = goal or self.goal, self._forced if forced is None else forced
        with suppress(OutOfWorkError), self._budget.at_most(max(self._budget.left // 2, 12 * (len(self._room) + STEP))):
            self._budget.spend(len(self._room) // 4 + STEP)
            solver = self._solver if rules is None else _solver(self._room, rules, self._budget)
            found = solver.find(forced, goal)
            if found is not None:
                self.found, self.goal, self.rules = found, goal, rules or self.rules
                self._solver, self._forced = solver, forced
                return True
        return False

    def push_goal(self, field: str, reached: Callable[[], int], target: int) -> None:
        best = _push(reached, target, lambda value: self.attempt(self.goal._replace(**{field: value})))
        self.goal = self.goal._replace(**{field: best})

    def resize(self, packed: bool) -> None:
        """Use as many clusters as possible, or as few if `packed`, and then fix that number."""
        if packed:
            _push(
                lambda: -len(self.found.chosen),
                -max(self.goal.fewest, len(self._forced)),
                lambda value: self.attempt(self.goal._replace(most=-value)),
            )
        else:
            self.push_goal("fewest", lambda: len(self.found.chosen), self.goal.most)
        self.goal = Goal(len(self.found.chosen), len(self.found.chosen), self.goal.replicas)

    def approach(self, wanted: Sequence[Spread]) -> None:
        """Meet the best-effort rules, or else come as near to each bound in turn as can be."""
        if all(rule.hard for rule in wanted) or self.attempt(rules=list(wanted)):
            return
        for index, rule in enumerate(wanted):
            if not rule.hard:
                self.raise_min_groups(index, rule.min_groups)
                self._tighten(index, "max_groups", -1, rule.max_groups)
                self._tighten(index, "max_skew", -1, rule.max_skew)

    def raise_min_groups(self, index: int, target: int) -> None:
        rule = self.rules[index]
        self._tighten(index, "min_groups", 1, min(target, rule.group_count, self.goal.most))

    def _tighten(self, index: int, bound: str, sign: int, target: int) -> None:
        def with_bound(value: int) -> list[Spread]:
            rules = self.rules.copy()
            rules[index] = replace(rules[index], **{bound: sign * value})  # type: ignore[arg-type]
            return rules

        def reached() -> int:
            used, skew = self.rules[index].measure(self.found.chosen)
            return sign * (skew if bound == "max_skew" else used)

        best = _push(reached, sign * target, lambda value: self.attempt(rules=with_bound(value)))
        if best > sign * getattr(self.rules[index], bound):
            self.rules = with_bound(best)
            self._solver = _solver(self._room, self.rules, self._budget)

    def take_best(self, end: int) -> None:
        """Go through the candidates before `end` in order, and fix each one that some valid set still includes."""
        possible = np.arange(len(self._room)) < end
        while self._budget.left > 4 * (len(possible) + STEP):
            self._budget.spend(len(possible))
            untried = possible.copy()
            untried[self.found.chosen] = False
            if not untried.any() or (self.found.is_best and self.goal.fewest == self.goal.most):
                break
            first = int(untried.argmax())
            fixed = self._fixed_before(first)
            if len(fixed) == self.goal.most:
                break
            if not self.attempt(forced=np.append(fixed, first)):
                # A later one in the same groups and with no more room would fail too.
                alike = [rule.groups == rule.groups[first] for rule in _binding(self.rules)]
                possible &= ~np.logical_and.reduce([self._room <= self._room[first], *alike])
        self._forced = self._fixed_before(end)

    def _fixed_before(self, end: int) -> Ints:
        chosen = self.found.chosen
        return np.concatenate([chosen[chosen < end], self._forced[self._forced >= end]])
