"""Candidates of one kind are in the same group under every rule, so spread cannot tell them apart."""

from collections.abc import Sequence

import numpy as np

from registry.placement.solver.problem import NO_LIMIT, NOBODY, STEP, Budget, Goal, Spread, forced_first
from registry.placement.storage.cells import Ints

_VISIT = 12  # What looking at one kind under one rule costs in Python.


def class_of_each(rules: Sequence[Spread], budget: Budget) -> Ints:
    kind = rules[0].groups
    for rule in rules[1:]:
        budget.spend(2 * len(kind) + STEP)
        kind = np.unique(kind * (rule.group_count + 1) + rule.groups, return_inverse=True)[1]
    return kind


def contenders(room: Ints, rules: Sequence[Spread], most: int, budget: Budget) -> Ints:
    """Leaves out those that `most` earlier candidates of the same kind could each replace with no loss of room."""
    kinds = EquivalenceClasses(class_of_each(rules, budget), np.arange(len(room)), NOBODY, budget)
    cuts = np.minimum(kinds.starts + most, kinds.ends)
    starts, cuts, sizes = np.sort(kinds.starts), np.sort(cuts), np.diff(np.sort(kinds.ends), prepend=0)
    in_front = np.arange(len(room)) < cuts.repeat(sizes)
    member_room = room[kinds.members]
    least_in_front = np.minimum.reduceat(np.where(in_front, member_room, NO_LIMIT), starts)
    return np.sort(kinds.members[in_front | (member_room > least_in_front.repeat(sizes))])


class EquivalenceClasses:
    """A queue of the unforced candidates for each kind: `members[starts[k] : ends[k]]`, best kind first."""

    def __init__(self, kind: Ints, order: Ints, forced: Ints, budget: Budget) -> None:
        budget.spend(2 * len(order) + STEP)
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


def _review(tallies: list[_Tally]) -> bool:
    holding = [tally.review() for tally in tallies]
    return all(holding)


def _deal_round(
    waiting: list[int],
    groups: list[tuple[int, ...]],
    tallies: list[_Tally],
    heads: list[int],
    taken: list[int],
    wanted: int,
) -> int:
    """Adds to `taken`, and returns how many kinds it looked at."""
    for visited, kind in enumerate(waiting, start=1):
        if all(map(_Tally.allows, tallies, groups[kind])):
            for tally, group in zip(tallies, groups[kind], strict=True):
                tally.add(group)
            taken.append(heads[kind])
            heads[kind] += 1
            if len(taken) == wanted:
                return visited
    return len(waiting)


def deal_evenly(
    kinds: EquivalenceClasses, room: Ints, rules: Sequence[Spread], goal: Goal, budget: Budget
) -> Ints | None:
    """Take one of each kind that the rules allow, round after round, and return the last set that was valid.

    It never takes a step back, so it can miss an answer, but it is quick for large ones.
    """
    budget.spend(len(kinds.starts) * len(rules) * _VISIT + sum(4 * rule.group_count + STEP for rule in rules))
    tallies = [_Tally(rule, kinds.forced) for rule in rules]
    groups = list(zip(*(kinds.groups(rule).tolist() for rule in rules), strict=True))
    heads, ends = kinds.starts.tolist(), kinds.ends.tolist()
    waiting = [kind for kind, its_groups in enumerate(groups) if any(its_groups)]
    # Candidates that no rule counts need no rounds: they fill whatever places are left.
    fillers = next((range(heads[kind], ends[kind]) for kind, its in enumerate(groups) if not any(its)), range(0))
    taken: list[int] = []
    wanted = goal.most - len(kinds.forced)
    valid = 0 if _review(tallies) else None
    cost = sum(4 * rule.group_count + 200 for rule in rules)
    while waiting and len(taken) < wanted and budget.left > cost + len(waiting) * _VISIT * (3 * len(rules) + 4):
        before = len(taken)
        visited = _deal_round(waiting, groups, tallies, heads, taken, wanted)
        budget.spend(cost + _VISIT * (visited * (len(rules) + 4) + (len(taken) - before) * 2 * len(rules)))
        if _review(tallies):
            valid = len(taken)
        if len(taken) == before:
            break
        waiting = [kind for kind in waiting if heads[kind] < ends[kind]]
    if valid is None:
        return None
    chosen = np.concatenate([kinds.forced, kinds.members[[*taken[:valid], *fillers[: wanted - valid]]]])
    return chosen if len(chosen) >= goal.fewest and room[chosen].sum() >= goal.replicas else None
