"""The eligible clusters in rank order, with what choosing and dividing need to know about each."""

from dataclasses import dataclass, replace

import numpy as np

from registry.placement.cells import Ints
from registry.placement.columns import FleetColumns
from registry.placement.eligibility import Eligible, group_codes
from registry.placement.ranking import rank
from registry.placement.search.problem import NO_LIMIT, Spread
from registry.schema.placement import PlacementQuery, SpreadRule


@dataclass(slots=True)
class Candidates:
    rows: Ints
    room: Ints
    """At least 1, and no more than the replicas to divide."""
    held: Ints | None
    """Current shares, or None if there are none."""
    weight: Ints | None
    """None for `Packed`."""
    tier: Ints | None
    rules: list[Spread]
    """One for each of the query's."""

    def tier_ends(self) -> list[int]:
        """For each tier that has a cluster, how many clusters it and the earlier ones have."""
        if self.tier is None:
            return [len(self.rows)] if len(self.rows) else []
        return [*(np.flatnonzero(np.diff(self.tier, append=-1)) + 1).tolist()]


def replicas_to_divide(query: PlacementQuery) -> int:
    """0 when clusters are only chosen."""
    return 0 if query.division == "Duplicate" else query.replicas or 0


def line_up(fleet: FleetColumns, query: PlacementQuery, eligible: Eligible) -> Candidates:
    replicas = replicas_to_divide(query)
    by_rank_alone = not (query.spread or query.fallbacks or query.current or query.division == "Packed")
    top = query.max_clusters if by_rank_alone and not query.explain else None
    order = rank(fleet, query, eligible, top)
    room = eligible.room.take(order)
    usable = np.minimum(room, replicas or 1).view(np.int64)
    if len(order) < len(eligible.rows) and usable.sum() < replicas:  # The best are too small, so others matter too.
        order = rank(fleet, query, eligible)
        room = eligible.room.take(order)
        usable = np.minimum(room, replicas).view(np.int64)

    weight = None
    if eligible.weight is not None:
        weight = eligible.weight.take(order)
    elif query.division == "Capacity":
        weight = room if query.requests else np.ones(len(order), np.int64)
    held = None if eligible.current is None else np.maximum(eligible.current.take(order), 0)
    rows = eligible.rows.take(order)
    return Candidates(
        rows=rows,
        room=usable,
        held=held if held is not None and held.any() else None,
        weight=weight,
        tier=None if eligible.tier is None else eligible.tier.take(order),
        rules=[_spread(rule, group_codes(fleet, rule, rows)) for rule in query.spread],
    )


def up_to(rule: Spread, end: int) -> Spread:
    """The rule as if only the first `end` candidates were eligible."""
    if end == len(rule.groups):
        return rule
    return replace(rule, groups=rule.groups[:end], group_count=int(rule.groups[:end].max(initial=0)))


def _spread(rule: SpreadRule, codes: Ints) -> Spread:
    # Number the groups by their best cluster: codes depend on the fleet's history, and answers must not.
    codes = codes.astype(np.intp)
    first = np.full(int(codes.max(initial=0)) + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    first[0] = -1
    present = (first < len(codes)).nonzero()[0]
    number = np.zeros_like(first)
    number[present[first[present].argsort()]] = np.arange(len(present))
    return Spread(
        groups=number.take(codes),
        group_count=len(present) - 1,
        min_groups=rule.min_groups or 0,
        max_groups=rule.max_groups or NO_LIMIT,
        max_skew=NO_LIMIT if rule.max_skew is None else rule.max_skew,
        among_used=rule.max_groups is not None,
        hard=rule.is_hard,
    )
