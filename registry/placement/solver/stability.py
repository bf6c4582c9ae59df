"""Keeps an answer from changing when it is fed back as `current`.

A bounded search that starts from its own answer can get further than it did before. Replica counts prevent that, but
a plain choice of clusters would drift from one query to the next. So a valid current choice is only passed to `extend`,
and so is the result of every search. Extending twice changes nothing.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from registry.placement.solver.classes import EquivalenceClasses, class_of_each, round_robin
from registry.placement.solver.problem import Budget, Goal, OutOfWorkError, Spread
from registry.placement.storage.cells import Ints

_WORK = 4_000_000


def extend(chosen: Ints, end: int, goal: Goal, rules: Sequence[Spread]) -> Ints:
    """Add candidates from before `end` to a valid set, for as long as that makes no rule worse."""
    budget = Budget(_WORK)
    pool = np.union1d(chosen, np.arange(end))
    rules = [rule.take(pool) for rule in rules]
    chosen = pool.searchsorted(chosen)
    with suppress(OutOfWorkError):
        class_ids = class_of_each(rules, budget)
        while len(chosen) < goal.most:
            bounds = [rule if rule.hard else _as_met_by(chosen, rule) for rule in rules]
            grown = round_robin(
                EquivalenceClasses(class_ids, np.arange(len(pool)), chosen, budget),
                np.ones_like(pool),
                bounds,
                goal,
                budget,
            )
            if grown is None or len(grown) == len(chosen):
                break
            chosen = grown
    return np.sort(pool[chosen])


def _as_met_by(chosen: Ints, rule: Spread) -> Spread:
    used, skew = rule.measure(chosen)
    return replace(rule, min_groups=0, max_groups=max(rule.max_groups, used), max_skew=max(rule.max_skew, skew))
