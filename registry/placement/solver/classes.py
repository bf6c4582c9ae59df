"""Equivalence classes of candidates, and a round-robin heuristic over them.

Candidates of one class are in the same group under every spread rule, so only their rank and room tell them apart.
"""

from collections.abc import Sequence

import numpy as np

from registry.placement.solver.problem import NO_LIMIT, NOBODY, STEP, Budget, Goal, Spread, forced_first
from registry.placement.storage.cells import Ints

_VISIT = 12  # What looking at one class under one rule costs in Python.


def class_of_each(rules: Sequence[Spread], budget: Budget) -> Ints:
    """Number the classes, and return each candidate's."""
    class_id = rules[0].groups
    for rule in rules[1:]:
        budget.spend(2 * len(class_id) + STEP)
        class_id = np.unique(class_id * (rule.group_count + 1) + rule.groups, return_inverse=True)[1]
    return class_id


def undominated(room: Ints, rules: Sequence[Spread], most: int, budget: Budget) -> Ints:
    """Leaves out those that `most` earlier candidates of the same class could each replace with no loss of room."""
    classes = EquivalenceClasses(class_of_each(rules, budget), np.arange(len(room)), NOBODY, budget)
    cuts = np.minimum(classes.starts + most, classes.ends)
    starts, cuts, sizes = np.sort(classes.starts), np.sort(cuts), np.diff(np.sort(classes.ends), prepend=0)
    in_front = np.arange(len(room)) < cuts.repeat(sizes)
    member_room = room[classes.members]
    least_in_front = np.minimum.reduceat(np.where(in_front, member_room, NO_LIMIT), starts)
    return np.sort(classes.members[in_front | (member_room > least_in_front.repeat(sizes))])


class EquivalenceClasses:
    """A queue of the unforced candidates for each class: `members[starts[k] : ends[k]]`, best class first."""

    def __init__(self, class_id: Ints, order: Ints, forced: Ints, budget: Budget) -> None:
        budget.spend(2 * len(order) + STEP)
        self.forced = forced
        free = forced_first(order, forced)[len(forced) :]
        keys = np.sort(class_id[free] << 31 | np.arange(len(free)))
        positions = keys & (NO_LIMIT - 1)
        starts = np.flatnonzero(np.diff(keys >> 31, prepend=-1))
        best_first = positions[starts].argsort()
        self.members = free[positions]
        self.starts = starts[best_first]
        self.ends = np.append(starts[1:], len(free))[best_first]

    def groups(self, rule: Spread) -> Ints:
        first_of_each: Ints = self.members[self.starts]
        return rule.groups[first_of_each]


class _GroupCounts:
    """One rule's counts, in plain Python as they change one at a time."""

    def __init__(self, rule: Spread, forced: Ints) -> None:
        self._rule = rule
        self._counts: list[int] = rule.counts(forced)[1:].tolist()
        self._used = self._limit = 0

    def start_round(self) -> bool:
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


def _start_round(counters: list[_GroupCounts]) -> bool:
    met = [counter.start_round() for counter in counters]
    return all(met)


def _take_round(
    waiting: list[int],
    groups: list[tuple[int, ...]],
    counters: list[_GroupCounts],
    heads: list[int],
    taken: list[int],
    wanted: int,
) -> int:
    """Adds to `taken`, and returns how many classes it looked at."""
    for visited, class_id in enumerate(waiting, start=1):
        if all(map(_GroupCounts.allows, counters, groups[class_id])):
            for counter, group in zip(counters, groups[class_id], strict=True):
                counter.add(group)
            taken.append(heads[class_id])
            heads[class_id] += 1
            if len(taken) == wanted:
                return visited
    return len(waiting)


def round_robin(
    classes: EquivalenceClasses, room: Ints, rules: Sequence[Spread], goal: Goal, budget: Budget
) -> Ints | None:
    """Take one of each class that the rules allow, round after round, and return the last set that was valid.

    It never takes a step back, so it can miss an answer, but it is quick for large ones.
    """
    budget.spend(len(classes.starts) * len(rules) * _VISIT + sum(4 * rule.group_count + STEP for rule in rules))
    counters = [_GroupCounts(rule, classes.forced) for rule in rules]
    groups = list(zip(*(classes.groups(rule).tolist() for rule in rules), strict=True))
    heads, ends = classes.starts.tolist(), classes.ends.tolist()
    waiting = [class_id for class_id, its_groups in enumerate(groups) if any(its_groups)]
    # Candidates that no rule counts need no rounds: they fill whatever places are left.
    fillers = next(
        (range(heads[class_id], ends[class_id]) for class_id, its in enumerate(groups) if not any(its)), range(0)
    )
    taken: list[int] = []
    wanted = goal.most - len(classes.forced)
    valid = 0 if _start_round(counters) else None
    cost = sum(4 * rule.group_count + 200 for rule in rules)
    while waiting and len(taken) < wanted and budget.left > cost + len(waiting) * _VISIT * (3 * len(rules) + 4):
        before = len(taken)
        visited = _take_round(waiting, groups, counters, heads, taken, wanted)
        budget.spend(cost + _VISIT * (visited * (len(rules) + 4) + (len(taken) - before) * 2 * len(rules)))
        if _start_round(counters):
            valid = len(taken)
        if len(taken) == before:
            break
        waiting = [class_id for class_id in waiting if heads[class_id] < ends[class_id]]
    if valid is None:
        return None
    chosen = np.concatenate([classes.forced, classes.members[[*taken[:valid], *fillers[: wanted - valid]]]])
    return chosen if len(chosen) >= goal.fewest and room[chosen].sum() >= goal.replicas else None
