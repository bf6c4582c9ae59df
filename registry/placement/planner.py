"""The plan step: chooses among the ranked candidates and divides the replicas among those chosen.

Hard rules come first, then placing every replica, then keeping the current shares, then rank. So the planner makes a
series of attempts and takes the first that works: those that keep the current shares come first, and fallback tiers
are opened one at a time. Each is made first with the room that exists, and then with elastic room.

Division can give a chosen cluster no replica, which may break `minClusters` or a spread rule, or give it fewer than
`minReplicasPerCluster`. The plan is then repaired by choosing again, with at least that many for each cluster.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from registry.placement.candidates import Candidates, replicas_to_divide, up_to
from registry.placement.capacity.elastic import divide_existing_first
from registry.placement.division import divide, webster
from registry.placement.solver.choice import Choice, choose, closest
from registry.placement.solver.problem import NO_LIMIT, NOBODY, Budget, Goal, OutOfWorkError, Spread, forced_first
from registry.placement.storage.cells import Ints
from registry.schema.placement import PlacementQuery

WORK = 8_000_000  # The solver's budget for one query, in units of about one array element.
WORK_EACH = 40  # More for each candidate, as one pass over them costs more.
RESERVE = 2  # A further budget, as a multiple of that, only for finding a first answer under one spread rule.


class Plan(NamedTuple):
    chosen: Ints
    """Candidates, ascending."""
    shares: Ints | None
    """The share of each chosen candidate, at least 1. None when nothing is divided."""
    considered: Ints
    """Those that replicas were divided among, some of which got none."""
    opened: int
    """The number of candidates in the tiers that were opened."""


@dataclass(slots=True)
class _Attempt:
    """One way to look for a plan. `order` lists the candidates that it may use, most wanted first."""

    order: Ints
    room: Ints
    """The room of every candidate, including those not in `order`."""
    opened: int
    forced: int = 0
    """This many at the front of `order` must be chosen."""
    insisted: int = 0
    """Of this many at the front of `order`, as many as possible are chosen."""
    most_with_shares: int = NO_LIMIT
    """How many clusters can get a replica without lowering a current share."""


class Planner:
    def __init__(self, candidates: Candidates, query: PlacementQuery) -> None:
        self._candidates = candidates
        self._ends = candidates.tier_ends()
        self._packed = query.division == "Packed"
        self._least = query.min_replicas_per_cluster
        self._goal = Goal(max(query.min_clusters, 1), query.max_clusters or NO_LIMIT, replicas_to_divide(query))
        work = WORK + WORK_EACH * len(candidates.room)
        self._budget = Budget(work, RESERVE * work)
        self.gave_up = False

    def complete(self) -> Plan | None:
        """The best plan that meets the whole query. None means that there is none, unless `gave_up` is set."""
        return self._all_candidates() or self._plan(self._goal, self._candidates.rules)

    def _all_candidates(self) -> Plan | None:
        """The usual outcome, without a search: all candidates are chosen, and the division breaks no rule."""
        candidates, goal = self._candidates, self._goal
        count = len(candidates.room)
        if (
            self._packed
            or len(self._ends) > 1
            or candidates.current is not None
            or candidates.existing is not None
            or not goal.fewest <= count <= goal.most
        ):
            return None
        if any(rule.max_skew < NO_LIMIT or not rule.allows(rule.group_count) for rule in candidates.rules):
            return None
        every = np.arange(count)
        if not goal.replicas:
            return Plan(every, None, every, count)
        if candidates.weight is None or candidates.room.sum() < goal.replicas:
            return None
        shares = webster(goal.replicas, candidates.weight, np.zeros(count, np.int64), candidates.room)
        nonempty = shares.nonzero()[0]
        if self._least > 1 and shares[nonempty].min() < self._least:
            return None
        if len(nonempty) == count or (len(nonempty) >= goal.fewest and not candidates.rules):
            return Plan(nonempty, shares[nonempty], every, count)
        return None

    def partial(self) -> Plan | None:
        """The best plan among those that place the most replicas and come nearest to the minimums."""
        candidates = self._candidates
        wanted = self._goal._replace(most=min(self._goal.most, self._goal.replicas // self._least or NO_LIMIT))
        best: tuple[tuple[int, ...], Goal, Choice, int] | None = None
        for end in reversed(self._ends):
            hard = [up_to(rule, end) for rule in candidates.rules if rule.hard]
            try:
                nearest = closest(candidates.room[:end], wanted, hard, self._budget)
            except OutOfWorkError:
                continue
            if nearest is not None:
                goal, choice = nearest
                quality = (goal.replicas, goal.fewest, *(rule.min_groups for rule in choice.rules))
                if best is None or quality > best[0]:
                    best = quality, goal, choice, end
            if all(rule.max_skew == NO_LIMIT for rule in hard):
                break  # Only a skew can be harder to meet with more tiers open.
        if best is None:
            return None
        _, goal, choice, end = best
        lowered = iter(choice.rules)
        rules = [replace(rule, min_groups=next(lowered).min_groups) if rule.hard else rule for rule in candidates.rules]
        plan = self._plan(goal._replace(most=self._goal.most), rules)
        if plan is not None:
            return plan
        replicas = max(goal.replicas, self._least * len(choice.chosen))  # A search that was cut short may say fewer.
        shares = self._divide(choice.chosen, candidates.room, replicas, self._least) if goal.replicas else None
        return Plan(choice.chosen, shares, choice.chosen, end)

    def _plan(self, goal: Goal, rules: Sequence[Spread]) -> Plan | None:
        for attempt in self._existing_first(self._attempts(goal.replicas)):
            try:
                plan = self._try(attempt, goal, [up_to(rule, attempt.opened) for rule in rules])
            except OutOfWorkError:
                self.gave_up = True
                continue
            if plan is not None:
                return plan
        return None

    def _existing_first(self, attempts: Iterator[_Attempt]) -> Iterator[_Attempt]:
        """Try each without its last tier's elastic room. Then try it with that, but insist on the room that exists."""
        existing = self._candidates.existing
        for attempt in attempts:
            if existing is None:
                yield attempt
                continue
            start = max(end for end in [0, *self._ends] if end < attempt.opened)
            room = np.concatenate([attempt.room[:start], np.minimum(attempt.room, existing)[start:]])
            order = attempt.order
            if (room[order] == attempt.room[order]).all():
                yield attempt
                continue
            ready = order[room[order] > 0]
            yield replace(attempt, order=ready, room=room)
            yield replace(attempt, order=np.concatenate([ready, order[room[order] == 0]]), insisted=len(ready))

    def _attempts(self, replicas: int) -> Iterator[_Attempt]:
        room, current = self._candidates.room, self._candidates.current
        tiers = list(zip([0, *self._ends], self._ends, strict=False))
        if current is None:
            yield from (_Attempt(np.arange(end), room, end, insisted=start) for start, end in tiers)
            return
        in_use, total = current.nonzero()[0], int(current.sum())
        keeping = [(start, end) for start, end in tiers if end > in_use[-1]]
        tiers = keeping + tiers[: len(tiers) - len(keeping)]

        def in_use_first(start: int, end: int) -> _Attempt:
            within = in_use[in_use < end]
            insisted = start + int(np.count_nonzero(within >= start))
            return _Attempt(forced_first(np.arange(end), within), room, end, insisted=insisted)

        # Opening more tiers gives no more room to shrink into, but a skew may be met only with fewer open.
        if 0 < replicas < total:
            for start, end in [keeping[0], *tiers[len(keeping) :]]:
                within = in_use[(in_use < end) & (current[in_use] >= self._least)]
                yield _Attempt(within, np.minimum(room, current), end, insisted=int(np.count_nonzero(within < start)))
        else:
            spare = replicas - int(np.maximum(current[in_use], self._least).sum())
            most = len(in_use) + spare // self._least if replicas else NO_LIMIT
            for start, end in keeping if most >= len(in_use) else ():
                yield replace(in_use_first(start, end), forced=len(in_use), most_with_shares=most)
        for start, end in tiers:
            yield in_use_first(start, end)

    def _try(self, attempt: _Attempt, goal: Goal, rules: Sequence[Spread]) -> Plan | None:
        if attempt.most_with_shares == attempt.forced:  # Nothing to add, so only the current clusters are tried.
            attempt = replace(attempt, order=attempt.order[: attempt.forced], insisted=attempt.forced)
        # With no replicas to overflow, a fallback tier adds only the clusters that the minimums need.
        packed = self._packed or (not goal.replicas and attempt.opened > self._ends[0])
        first = self._choose(attempt, goal, rules, packed)
        if first is None:
            return None
        chosen = first.chosen
        if not goal.replicas:
            return Plan(chosen, None, chosen, attempt.opened)
        most = min(goal.most, goal.replicas // self._least, attempt.most_with_shares)
        shares = self._divide(chosen, attempt.room, goal.replicas, 0)
        nonempty = chosen[shares > 0]
        reached = [
            replace(strict, groups=rule.groups, min_groups=min(strict.min_groups, most), hard=True)
            for rule, strict in zip(rules, first.rules, strict=True)
        ]
        still_valid = len(nonempty) >= goal.fewest and all(rule.holds(nonempty) for rule in reached)
        if shares[shares > 0].min() < self._least:
            nonempty = self._worth_raising(nonempty, shares[shares > 0])
        elif len(nonempty) == len(chosen) or (still_valid and all(rule.holds(nonempty) for rule in rules if rule.hard)):
            return Plan(nonempty, shares[shares > 0], chosen, attempt.opened)
        repaired = self._repair(attempt, goal._replace(most=most), rules, reached, chosen, nonempty)
        if repaired is None:
            return None
        return Plan(repaired, self._divide(repaired, attempt.room, goal.replicas, self._least), chosen, attempt.opened)

    def _worth_raising(self, nonempty: Ints, shares: Ints) -> Ints:
        """Those to keep when some shares are too small: the current ones, earlier tiers, and the largest of the rest.

        The rest keep only as many clusters as their own replicas can pay for, so a fallback takes no more than it must.
        """
        current, tier = self._candidates.current, self._candidates.tier
        optional = np.ones(len(nonempty), np.bool_) if tier is None else tier[nonempty] == tier[nonempty[-1]]
        if current is not None:
            optional &= current[nonempty] == 0
        largest = (-shares[optional]).argsort(kind="stable")[: int(shares[optional].sum()) // self._least]
        return np.concatenate([nonempty[~optional], nonempty[optional][largest]])

    def _repair(
        self,
        attempt: _Attempt,
        goal: Goal,
        rules: Sequence[Spread],
        reached: Sequence[Spread],
        chosen: Ints,
        nonempty: Ints,
    ) -> Ints | None:
        """The smallest valid set that keeps what it can of those that got a share. Each of them can get the least."""
        if goal.fewest > goal.most or any(rule.hard and rule.min_groups > goal.most for rule in rules):
            return None
        precedence = np.full(len(attempt.room), 2, np.int8)
        precedence[chosen], precedence[nonempty] = 1, 0
        order = attempt.order[precedence[attempt.order].argsort(kind="stable")]
        attempt = replace(attempt, order=order, insisted=len(nonempty))
        try:
            choice = self._choose(attempt, goal, reached, packed=True)
        except OutOfWorkError:
            if len(chosen) <= goal.most:
                return chosen
            choice = None
        choice = choice or self._choose(attempt, goal, rules, packed=True)
        return None if choice is None else choice.chosen

    def _choose(self, attempt: _Attempt, goal: Goal, rules: Sequence[Spread], packed: bool) -> Choice | None:
        order = attempt.order
        room = attempt.room[order]
        if room.sum() < goal.replicas:
            return None
        rules = [rule.take(order) for rule in rules]
        choice = choose(
            room, goal, rules, self._budget, forced=attempt.forced, insisted=attempt.insisted, packed=packed
        )
        return None if choice is None else Choice(np.sort(order[choice.chosen]), choice.rules)

    def _divide(self, chosen: Ints, room: Ints, replicas: int, least: int) -> Ints:
        """Current shares are lower bounds when the replicas cover them all, and upper bounds when they do not."""
        current, weight, tier = self._candidates.current, self._candidates.weight, self._candidates.tier
        lower, upper = np.full(len(chosen), least), room[chosen]
        if current is not None:
            kept = np.maximum(current[chosen], least)
            lower, upper = (kept, upper) if kept.sum() <= replicas else (lower, np.minimum(kept, upper))
        weights = None if weight is None else weight[chosen]
        tiers = None if tier is None else tier[chosen]
        existing, by_existing = self._candidates.existing, self._candidates.existing_weight
        if existing is None:
            return divide(replicas, weights, lower, upper, tiers)
        by_existing = None if by_existing is None else by_existing[chosen]
        return divide_existing_first(replicas, weights, lower, upper, tiers, existing[chosen], by_existing)


NO_PLAN = Plan(NOBODY, None, NOBODY, 0)
