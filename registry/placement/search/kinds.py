"""Candidates of one kind are in the same group under every rule, so spread cannot tell them apart."""

from collections.abc import Sequence

import numpy as np

from registry.placement.cells import Ints
from registry.placement.search.problem import NO_LIMIT, STEP, Budget, Goal, Spread, forced_first

_VISIT = 12  # What looking at one kind under one rule costs in Python.


def kind_of_each(rules: Sequence[Spread], budget: Budget) -> Ints:
    kind = rules[0].groups
    for rule in rules[1:]:
        budget.spend(4 * len(kind) + STEP)
        kind = np.unique(kind * (rule.group_count + 1) + rule.groups, return_inverse=True)[1]
    return kind


class Kinds:
    """A queue of the unforced candidates for each kind: `members[starts[k] : ends[k]]`, best kind first."""

    def __init__(self, kind: Ints, order: Ints, forced: Ints, budget: Budget) -> None:
        budget.spend(5 * len(order) + STEP)
        self.forced = forced
        free = forced_first(order, forced)[len(forced) :]
        keys = np.sort(kind[free] << 31 | np.arange(len(free)))
        positions = keys & (NO_LIMIT - 1)
        starts = np.flatnonzero(np.diff(keys >> 31, prepend=-1))
        best_first = positions[starts].argsort()
        self.members = free[positions]
        self.starts = starts[best_first]
        self.ends = np.append(starts[1:], len(free))[best_first]

    def groups(self, rule: Spread) -> Ints:
        first_of_each: Ints = self.members[self.starts]
        return rule.groups[first_of_each]


class _Tally:
    """One rule's counts, in plain Python as they change one at a time."""

    def __init__(self, rule: Spread, forced: Ints) -> None:
        self._rule = rule
        self._counts: list[int] = rule.counts(forced)[1:].tolist()
        self._used = self._limit = 0
        self.review()

    def review(self) -> bool:
        """Set how full a group may get in the next round, and tell whether the rule holds now."""
        rule, used = self._rule, [count for count in self._counts if count]
        least = min(used, default=0) if rule.among_used or len(used) == rule.group_count else 0
        self._used, self._limit = len(used), least + max(rule.max_skew, 1)
        return rule.min_groups <= len(used) <= rule.max_groups and max(used, default=0) - least <= rule.max_skew

    def allows(self, group: int) -> bool:
        if not group:
            return True
        count = self._counts[group - 1]
        return count < self._limit if count else self._used < self._rule.max_groups

    def add(self, group: int) -> None:
        if group:
            self._used += not self._counts[group - 1]
            self._counts[group - 1] += 1


def deal_evenly(kinds: Kinds, room: Ints, rules: Sequence[Spread], goal: Goal, budget: Budget) -> Ints | None:
    """Take one of each kind that the rules allow, round after round, and return the last set that was valid.

    It never takes a step back, so it can miss an answer, but it is quick for large ones.
    """
    budget.spend(len(kinds.starts) * len(rules) * _VISIT + sum(4 * rule.group_count + STEP for rule in rules))
    tallies = [_Tally(rule, kinds.forced) for rule in rules]
    groups = list(zip(*(kinds.groups(rule).tolist() for rule in rules), strict=True))
    heads, ends = kinds.starts.tolist(), kinds.ends.tolist()
    waiting = list(range(len(heads)))
    taken: list[int] = []
    wanted, valid = goal.most - len(kinds.forced), None
    cost = sum(4 * rule.group_count + 200 for rule in rules)
    while waiting and len(taken) < wanted and budget.left > cost + len(waiting) * _VISIT * (3 * len(rules) + 4):
        before, visited = len(taken), 0
        for kind in waiting:
            visited += 1
            if all(map(_Tally.allows, tallies, groups[kind])):
                for tally, group in zip(tallies, groups[kind], strict=True):
                    tally.add(group)
                taken.append(heads[kind])
                heads[kind] += 1
                if len(taken) == wanted:
                    break
        budget.spend(cost + _VISIT * (visited * (len(rules) + 4) + (len(taken) - before) * 2 * len(rules)))
        if all([tally.review() for tally in tallies]):  # noqa: C419 - every tally must be reviewed
            valid = len(taken)
        if len(taken) == before:
            break
        waiting = [kind for kind in waiting if heads[kind] < ends[kind]]
    if valid is None:
        return None
    chosen = np.concatenate([kinds.forced, kinds.members[taken[:valid]]])
    return chosen if len(chosen) >= goal.fewest and room[chosen].sum() >= goal.replicas else None
