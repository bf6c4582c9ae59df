"""Answers a placement query: which clusters should run a workload, and how many replicas each gets.

It does no I/O and reads no clock, so the same fleet, query and time always give the same answer. Each step works on
NumPy arrays with one entry for each cluster (`index/columns.py`).

1. Filter (`eligibility.py`, `filters.py`): reject the clusters that the query may not use.
2. Rank (`ranking.py`, `candidates.py`): order the rest, which are then called candidates.
3. Plan (`planner.py`): choose among the candidates (`solver/`), and divide the replicas (`division.py`).
4. Explain (`explain.py`, `advice.py`): say why a query is not satisfied and, if asked, what happened to each cluster.

Throughout, a cluster's *room* is how many replicas fit on it, and its *share* is how many it is given.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from registry.placement.advice import how_to_widen
from registry.placement.candidates import rank_candidates
from registry.placement.eligibility import Closed, FilterResult, filter_clusters
from registry.placement.explain import GAVE_UP, candidate_verdicts, diagnose, explanation, missed_spread
from registry.placement.index.columns import FleetReader
from registry.placement.planner import NO_PLAN, Plan, Planner
from registry.placement.references import NO_REFERENCES, References
from registry.placement.storage.cells import Ints
from registry.placement.warnings import warnings_of
from registry.schema.errors import Invalid
from registry.schema.placement import Decision, PlacementAnswer, PlacementQuery, PlacementRules


def place(
    fleet: FleetReader,
    query: PlacementQuery,
    *,
    now: datetime,
    revision: int,
    visible_sets: Collection[str] | None = None,
    references: References = NO_REFERENCES,
    closed: Sequence[Closed] = (),
) -> PlacementAnswer:
    """Clusters outside `visible_sets` leave no trace in the answer."""
    filtered = FilterResult(fleet, visible_sets, query.explain, closed)
    candidates = rank_candidates(fleet, query, references, filter_clusters(fleet, query, now, references, filtered))
    planner = Planner(candidates, query)
    plan = NO_PLAN if query.replicas == 0 else planner.complete()
    if plan is None and not planner.gave_up and _allows_no_clusters(query):
        plan = NO_PLAN
    answer: dict[str, Any] = {"revision": revision, "satisfied": plan is not None, "rejected": filtered.rejected}
    messages = []
    if plan is None:
        widen = partial(how_to_widen, fleet, query, now, references, filtered)
        answer["reason"], message = diagnose(query, candidates, widen, planner.gave_up)
        messages.append(message)
        plan = (planner.partial() if query.allow_partial else None) or NO_PLAN
        answer["unplacedReplicas"] = _unplaced(query, plan)
    if query.spread and len(plan.chosen):
        messages += missed_spread(query, candidates, plan)
    answer["message"] = "; ".join(messages) or None
    if warnings := warnings_of(query, references):
        answer["warnings"] = warnings
    answer["decisions"] = decisions_on(fleet, query, candidates.rows[plan.chosen], plan.shares)
    if query.explain:
        answer["explanation"] = explanation(fleet, [*filtered.verdicts, *candidate_verdicts(query, candidates, plan)])
    return PlacementAnswer.model_validate(answer)


def raise_if_search_gave_up(query: PlacementQuery, answer: PlacementAnswer) -> PlacementAnswer:
    """Under one spread rule, callers take `satisfied: false` as proof that no answer exists. So doubt is an error."""
    if answer.reason == GAVE_UP and len(query.spread) == 1 and not query.allow_partial:
        raise Invalid(
            "spread: whether this can be met was not settled within the search's limit; "
            "lower replicas, raise maxClusters or maxGroups, or set allowPartial",
            code=GAVE_UP,
        )
    return answer


def _allows_no_clusters(query: PlacementQuery) -> bool:
    return not (query.replicas or query.min_clusters or any(rule.is_hard and rule.min_groups for rule in query.spread))


def _unplaced(query: PlacementQuery, plan: Plan) -> int:
    if plan.shares is not None:
        return (query.replicas or 0) - int(plan.shares.sum())
    return 0 if len(plan.chosen) else query.replicas or 0


def decisions_on(fleet: FleetReader, query: PlacementRules, rows: Ints, shares: Ints | None = None) -> list[Decision]:
    """Without `shares`, each of these clusters gets a whole copy."""
    replicas = [query.replicas] * len(rows) if shares is None else shares.tolist()
    decisions = list(map(Decision, fleet.names_of(rows), replicas))
    if query.include:
        for decision, info in zip(decisions, fleet.infos_of(rows), strict=True):
            decision.labels = dict(info.labels) if "labels" in query.include else None
            decision.claims = dict(info.claims) if "claims" in query.include else None
            decision.endpoint = info.endpoint if "endpoint" in query.include else None
    return decisions
