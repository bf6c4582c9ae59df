"""The solver's entry point: finds a valid set, then improves it one aim at a time, never at an earlier aim's cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from registry.placement.solver.classes import undominated
from registry.placement.solver.incumbent import Incumbent, is_hard_problem
from registry.placement.solver.no_rule import choose_freely
from registry.placement.solver.problem import (
    ALWAYS_EXACT,
    NO_LIMIT,
    NOBODY,
    Budget,
    Goal,
    Spread,
)
from registry.placement.solver.stability import extend
from registry.placement.storage.cells import Ints

_CROWD = 50  # With this many candidates for each place, it pays to drop the dominated ones first.


class Choice(NamedTuple):
    chosen: Ints
    rules: Sequence[Spread]
    """With replicas to divide: the bounds, as strict as they could be made and all met by `chosen`."""


def choose(
    room: Ints, goal: Goal, rules: Sequence[Spread], budget: Budget, *, forced: int, insisted: int, packed: bool
) -> Choice | None:
    """The best valid set that has the first `forced` candidates. Raises OutOfWorkError if it cannot tell.

    The aims, in order: as many as possible of the first `insisted` candidates, by rank; the best-effort rules; the
    most groups under a rule with both `maxSkew` and `maxGroups`; the most clusters, or if `packed` the fewest; rank.
    """
    if not rules:
        chosen = choose_freely(room, goal, forced, insisted, packed)
        return None if chosen is None else Choice(chosen, rules)
    if goal.replicas or len(room) <= ALWAYS_EXACT or not is_hard_problem(rules):
        return _prune_and_search(room, goal, rules, budget, forced, insisted, packed)
    chosen = np.arange(forced)
    if not (goal.fewest <= forced <= goal.most and all(rule.holds(chosen) for rule in rules if rule.hard)):
        choice = _prune_and_search(room, goal, rules, budget, forced, insisted, packed)
        if choice is None:
            return None
        chosen = choice.chosen
    return Choice(extend(chosen, insisted if packed else len(room), goal, rules), rules)


def _prune_and_search(
    room: Ints, goal: Goal, rules: Sequence[Spread], budget: Budget, forced: int, insisted: int, packed: bool
) -> Choice | None:
    if len(room) <= max(_CROWD * goal.most, ALWAYS_EXACT):
        return _search(room, goal, rules, budget, forced, insisted, packed)
    if forced > goal.most:
        return None
    with budget.with_reserve():
        kept = undominated(room, rules, goal.most, budget)
    rules = [rule.take(kept) for rule in rules]
    choice = _search(room[kept], goal, rules, budget, forced, int(kept.searchsorted(insisted)), packed)
    return None if choice is None else Choice(kept[choice.chosen], choice.rules)


def _search(
    room: Ints, goal: Goal, rules: Sequence[Spread], budget: Budget, forced: int, insisted: int, packed: bool
) -> Choice | None:
    goal = goal._replace(most=min(goal.most, len(room)))
    best = Incumbent(room, goal, [rule if rule.hard else _waived(rule) for rule in rules], np.arange(forced), budget)
    if not best.start():
        return None
    with budget.at_most(best.allowance):
        if insisted > forced:
            best.take_best(insisted)
        best.approach(rules)
        for index, rule in enumerate(rules):
            if rule.among_used and rule.max_skew < NO_LIMIT:
                best.raise_min_groups(index, rule.max_groups)
        best.resize(packed)
        if not best.found.is_best and not (best.attempt() and best.found.is_best):
            best.take_best(len(room))
    return Choice(best.found.chosen, best.rules)


def closest(room: Ints, goal: Goal, rules: Sequence[Spread], budget: Budget) -> tuple[Goal, Choice] | None:
    """For a goal that cannot be met: the most replicas that can be, then the highest minimums. `rules` are hard."""
    most = min(goal.most, len(room))
    best = Incumbent(room, Goal(1, most, 0), [replace(rule, min_groups=0) for rule in rules], NOBODY, budget)
    if not best.start():
        return None
    ceiling = min(goal.replicas, int(np.sort(room)[-most:].sum()))
    best.push_goal("replicas", lambda: int(room[best.found.chosen].sum()), ceiling)
    best.push_goal("fewest", lambda: len(best.found.chosen), min(goal.fewest, most))
    for index, rule in enumerate(rules):
        best.raise_min_groups(index, rule.min_groups)
    return best.goal, Choice(best.found.chosen, best.rules)


def _waived(rule: Spread) -> Spread:
    """The rule with no bounds. A best-effort rule starts so, and is tightened afterwards."""
    return replace(rule, min_groups=0, max_groups=NO_LIMIT, max_skew=NO_LIMIT)
