"""Turns the eligible clusters into candidates: arrays in rank order, with what choosing and dividing need.

From here on a cluster is known by its position in these arrays, and 0 is the best.
"""

from dataclasses import dataclass, replace

import numpy as np

from registry.placement.eligibility import Eligible, group_codes
from registry.placement.index.columns import FleetReader
from registry.placement.ranking import rank
from registry.placement.references import References
from registry.placement.solver.problem import NO_LIMIT, Spread
from registry.placement.storage.cells import Ints
from registry.schema.placement import PlacementQuery, SpreadRule

_SHORT = 100  # Up to this length, a Python loop is quicker than array operations.
_SHORTLIST_DEPTH = 8  # How far down the ranking a shortlist looks, for each cluster wanted.


@dataclass(slots=True)
class Candidates:
    rows: Ints
    """Each candidate's row in the fleet."""
    room: Ints
    """At least 1, and no more than the replicas to divide."""
    current: Ints | None
    """Current shares, or None if there are none."""
    weight: Ints | None
    """None for `Packed`."""
    tier: Ints | None
    rules: list[Spread]
    """One for each spread rule of the query."""
    existing: Ints | None = None
    """The part of `room` that needs no new node. None if that is all of it, or if nothing is divided."""
    existing_weight: Ints | None = None
    """In place of `weight`, while that part is enough."""

    def tier_ends(self) -> list[int]:
        """For each tier that has a cluster, how many clusters it and the earlier ones have."""
        if self.tier is None:
            return [len(self.rows)] if len(self.rows) else []
        return [*(np.flatnonzero(np.diff(self.tier, append=-1)) + 1).tolist()]


def replicas_to_divide(query: PlacementQuery) -> int:
    """0 when clusters are only chosen."""
    return 0 if query.division == "Duplicate" else query.replicas or 0


def rank_candidates(
    fleet: FleetReader, query: PlacementQuery, references: References, eligible: Eligible
) -> Candidates:
    replicas = replicas_to_divide(query)
    order = _shortlist(fleet, query, references, eligible)
    may_grow = order is None and replicas > 0
    if order is None:
        order = rank(fleet, query, references, eligible)
    existing, room = eligible.room.existing_and_total(order) if may_grow else (None, eligible.room.of(order))
    usable = np.minimum(room, replicas or 1).view(np.int64)
    weight = None
    if eligible.weight is not None:
        weight = eligible.weight[order]
    elif query.division == "Capacity":
        weight = room if query.requests else np.ones(len(order), np.int64)
    current = None if eligible.current is None else np.maximum(eligible.current[order], 0)
    rows = eligible.rows[order]
    return Candidates(
        rows=rows,
        room=usable,
        current=current if current is not None and current.any() else None,
        weight=weight,
        tier=None if eligible.tier is None else eligible.tier[order],
        rules=[_spread(rule, group_codes(fleet, rule)[rows]) for rule in query.spread],
        existing=None if existing is None else np.minimum(existing, replicas).view(np.int64),
        existing_weight=existing if weight is room else weight,
    )


def _shortlist(fleet: FleetReader, query: PlacementQuery, references: References, eligible: Eligible) -> Ints | None:
    """The best `maxClusters` clusters if they alone meet the query, which saves ranking the rest. Otherwise None.

    A cluster is skipped here only when no answer could add it to the better ones, so the full search would agree.
    """
    count = query.max_clusters
    if count is None or query.fallbacks or query.explain or query.division == "Packed":
        return None
    if query.min_replicas_per_cluster > 1:  # Fewer and roomier clusters may be needed.
        return None
    # Current clusters rank first, so a shortlist with a place for each has them all.
    if query.current and (query.spread or len(query.current) > count):
        return None
    match query.spread:
        case []:
            best = rank(fleet, query, references, eligible, count)
        case [rule] if rule.is_hard and rule.max_skew is None and (rule.min_groups or 0) <= count <= _SHORT:
            best = rank(fleet, query, references, eligible, _SHORTLIST_DEPTH * (count + 4))
            best = best[_take_within_group_limits(group_codes(fleet, rule)[eligible.rows[best]].tolist(), rule, count)]
        case _:
            return None
    if eligible.room.must_grow is not None and eligible.room.must_grow[best].any():
        return None
    return best if len(best) == count and sum(eligible.room.of(best).tolist()) >= replicas_to_divide(query) else None


def _take_within_group_limits(groups: list[int], rule: SpreadRule, count: int) -> list[int]:
    """The first `count` positions that stay within `maxGroups` and leave enough places to reach `minGroups`."""
    fewest, most = rule.min_groups or 0, rule.max_groups or NO_LIMIT
    used: set[int] = set()
    taken: list[int] = []
    for position, group in enumerate(groups):
        if (count - len(taken) > fewest - len(used)) if group in used else (len(used) < most):
            used.add(group)
            taken.append(position)
            if len(taken) == count:
                break
    return taken


def up_to(rule: Spread, end: int) -> Spread:
    """The rule as if only the first `end` candidates were eligible."""
    if end == len(rule.groups):
        return rule
    return replace(rule, groups=rule.groups[:end], group_count=int(rule.groups[:end].max(initial=0)))


def _number_groups(codes: Ints) -> tuple[Ints, int]:
    """Number the groups from 1 by their best cluster. Codes depend on the fleet's history, and answers must not."""
    if len(codes) <= _SHORT:
        numbers = {0: 0}
        return np.array([numbers.setdefault(code, len(numbers)) for code in codes.tolist()], np.intp), len(numbers) - 1
    codes = codes.astype(np.intp)
    first = np.full(int(codes.max()) + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    first[0] = -1
    present = (first < len(codes)).nonzero()[0]
    number = np.zeros_like(first)
    number[present[first[present].argsort()]] = np.arange(len(present))
    return number[codes], len(present) - 1


def _spread(rule: SpreadRule, codes: Ints) -> Spread:
    groups, count = _number_groups(codes)
    return Spread(
        groups=groups,
        group_count=count,
        min_groups=rule.min_groups or 0,
        max_groups=rule.max_groups or NO_LIMIT,
        max_skew=NO_LIMIT if rule.max_skew is None else rule.max_skew,
        among_used=rule.max_groups is not None,
        hard=rule.is_hard,
    )
