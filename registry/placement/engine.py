"""Answers a placement query."""

from collections.abc import Collection
from datetime import datetime

from registry.placement.columns import FleetColumns
from registry.placement.eligibility import Sieve, sift
from registry.placement.filters import admits
from registry.placement.tainting import toleration_ends
from registry.schema.placement import Decision, PlacementAnswer, PlacementQuery

__all__ = ["admits", "place", "toleration_ends"]


def place(
    fleet: FleetColumns,
    query: PlacementQuery,
    *,
    now: datetime,
    revision: int,
    visible_sets: Collection[str] | None = None,
) -> PlacementAnswer:
    """Filters only, so far: nothing is ranked, spread or divided."""
    sieve = Sieve(fleet, visible_sets, query.explain)
    names = sorted(fleet.names_of(sift(fleet, query, now, sieve).rows))[: query.max_clusters]
    decisions = [Decision(cluster=name) for name in names]
    satisfied = len(names) >= query.min_clusters
    return PlacementAnswer(revision=revision, satisfied=satisfied, decisions=decisions, rejected=sieve.rejected)
