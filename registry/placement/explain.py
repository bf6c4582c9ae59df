"""The text of an answer: why a query is not satisfied, what best-effort spread missed, and each cluster's verdict."""

from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from registry.placement.candidates import Candidates, replicas_to_divide, up_to
from registry.placement.eligibility import Verdicts
from registry.placement.index.columns import FleetReader
from registry.placement.planner import Plan
from registry.schema.placement import PlacementQuery, SpreadRule, Verdict

SELECTED = "Selected"
GAVE_UP = "SearchLimitReached"


def diagnose(query: PlacementQuery, candidates: Candidates, widen: Callable[[], str], gave_up: bool) -> tuple[str, str]:
    """The reason and message for an unmet query, simplest cause first. `widen` says how to get more clusters."""
    count, replicas, least = len(candidates.rows), replicas_to_divide(query), query.min_replicas_per_cluster
    if not count:
        return "NoEligibleClusters", f"no cluster is eligible; {widen()}"
    if count < query.min_clusters:
        return "TooFewClusters", f"minClusters is {query.min_clusters}, with {count} eligible; lower it, or {widen()}"
    if (room := int(candidates.room.sum())) < replicas:
        remedy = f"lower replicas or requests, or {widen()}"
        return "InsufficientCapacity", f"the eligible clusters have room for {room} of {replicas} replicas; {remedy}"
    most_room = np.sort(candidates.room)[::-1].cumsum()
    needed = int(most_room.searchsorted(replicas)) + 1
    if query.max_clusters is not None and needed > query.max_clusters:
        return "InsufficientCapacity", (
            f"with maxClusters {query.max_clusters} there is room for {most_room[query.max_clusters - 1]} of "
            f"{replicas} replicas; raise it to at least {needed}, or lower replicas or requests"
        )
    if 0 < replicas < query.min_clusters:
        return "TooFewClusters", f"minClusters is {query.min_clusters}, above replicas; lower it, or raise replicas"
    if 0 < replicas < least * (fewest := max(needed, query.min_clusters)):
        return "InsufficientCapacity" if fewest == needed else "TooFewClusters", (
            f"{replicas} replicas need {fewest} clusters, which cannot each get {least}; "
            f"lower minReplicasPerCluster to {replicas // fewest}"
        )
    return _diagnose_spread(query, candidates, widen(), gave_up)


def _diagnose_spread(query: PlacementQuery, candidates: Candidates, widen: str, gave_up: bool) -> tuple[str, str]:
    for rule, spread in zip(query.spread, candidates.rules, strict=True):
        if spread.hard and spread.group_count < spread.min_groups:
            return "SpreadUnsatisfiable", (
                f"spread by {rule.key} has minGroups {spread.min_groups}, but the eligible clusters are in "
                f"{spread.group_count}; lower it, or {widen}"
            )
    rules = " and ".join(_describe_rule(rule) for rule in query.spread if rule.is_hard)
    bounds = {"minClusters": query.min_clusters, "maxClusters": query.max_clusters, "replicas": query.replicas}
    if query.min_replicas_per_cluster > 1:
        bounds["minReplicasPerCluster"] = query.min_replicas_per_cluster
    constraints = f"spread {rules} together with {_listed(bounds)}"
    if gave_up:
        return GAVE_UP, (
            f"the search reached its limit before it could meet {constraints}, though an answer may exist; "
            "use fewer or looser spread rules, or narrow the selectors"
        )
    return "SpreadUnsatisfiable", f"no choice of clusters meets {constraints}; loosen one of these, or {widen}"


def _describe_rule(rule: SpreadRule) -> str:
    bounds = {"minGroups": rule.min_groups, "maxGroups": rule.max_groups, "maxSkew": rule.max_skew}
    return f"by {rule.key} ({_listed(bounds)})"


def _listed(bounds: Mapping[str, int | None]) -> str:
    return ", ".join(f"{name} {value}" for name, value in bounds.items() if value is not None)


def missed_spread(query: PlacementQuery, candidates: Candidates, plan: Plan) -> Iterator[str]:
    for rule, spread in zip(query.spread, candidates.rules, strict=True):
        if not spread.hard:
            used, skew = up_to(spread, plan.opened).measure(plan.chosen)
            subject = f"best-effort spread by {rule.key} missed"
            if used < spread.min_groups:
                yield f"{subject} minGroups {spread.min_groups}, using {used}"
            if used > spread.max_groups:
                yield f"{subject} maxGroups {spread.max_groups}, using {used}"
            if skew > spread.max_skew:
                yield f"{subject} maxSkew {spread.max_skew}, with a skew of {skew}"


def candidate_verdicts(query: PlacementQuery, candidates: Candidates, plan: Plan) -> Iterator[Verdicts]:
    """Each candidate gets the first verdict that applies to it."""
    count = len(candidates.rows)
    position = np.arange(count)
    is_chosen, was_considered = np.zeros((2, count), np.bool_)
    is_chosen[plan.chosen] = was_considered[plan.considered] = True
    tier = np.zeros(count, np.intp) if candidates.tier is None else candidates.tier
    in_unused_tier = tier > tier[plan.chosen].max(initial=0)
    only_topping_up = (tier > tier[:1]) & (not replicas_to_divide(query))
    ranks_lower = position > plan.considered.max(initial=-1)
    is_full = len(plan.considered) == query.max_clusters
    too_small = "as 0" if query.min_replicas_per_cluster == 1 else "below minReplicasPerCluster"
    verdicts: list[tuple[Any, str, str]] = [
        (is_chosen, SELECTED, "chosen"),
        (query.replicas == 0, "ZeroShare", "replicas is 0"),
        (not len(plan.chosen), "QueryNotSatisfied", "eligible, but the query as a whole cannot be met"),
        (in_unused_tier, "FallbackNotNeeded", "earlier tiers hold everything"),
        (was_considered, "ZeroShare", f"its share of the replicas came out {too_small}"),
        (is_full and ranks_lower, "Outranked", f"maxClusters is {query.max_clusters}, and those chosen rank higher"),
        (only_topping_up & ranks_lower, "FallbackNotNeeded", "the minimums are met without it"),
        (query.division == "Packed" and ranks_lower, "Outranked", "Packed needs no more clusters"),
        (bool(query.spread) and not (is_full and query.current), "SpreadLimit", "spread leaves no place for it"),
        (True, "PassedOver", "others were needed for their room, or to keep current shares"),
    ]
    undecided = np.ones(count, np.bool_)
    for applies, reason, cause in verdicts:
        matched = np.flatnonzero(undecided & applies)
        undecided[matched] = False
        rest = f" of {count} eligible: {cause}"
        yield candidates.rows[matched], reason, [f"ranked {place}{rest}" for place in (matched + 1).tolist()]


def explanation(fleet: FleetReader, groups: list[Verdicts]) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for rows, reason, messages in groups:
        verdicts += map(Verdict, fleet.names_of(rows), repeat(reason == SELECTED), repeat(reason), messages)
    return sorted(verdicts, key=attrgetter("cluster"))
