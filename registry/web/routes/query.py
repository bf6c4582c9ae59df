"""Placement queries."""

import time

from fastapi import Response

from registry.placement.engine import raise_if_search_gave_up
from registry.scheduling.expressions import evaluate_in_turns
from registry.schema.placement import PlacementAnswer, PlacementQuery
from registry.web.context import Context
from registry.web.guard import FastPathRoute, guarded_router
from registry.web.openapi.operations import operation
from registry.web.responses import reply

router = guarded_router("Placement", FastPathRoute)

_QUERY = {"labelSelector": "env=prod", "maxClusters": 2, "replicas": 100, "requests": {"cpu": "500m"}}
_ANSWER = {
    "revision": 41,
    "satisfied": True,
    "unplacedReplicas": 0,
    "decisions": [{"cluster": "geneva-1", "replicas": 60}, {"cluster": "chicago-2", "replicas": 40}],
    "rejected": {"LabelMismatch": 6480, "UntoleratedTaint": 219},
}


@router.post(
    "/v1/placements:query", response_model=PlacementAnswer, **operation("viewer", body=_QUERY, example=_ANSWER)
)
async def query_placement(context: Context, query: PlacementQuery) -> Response:
    """Choose clusters and divide replicas among them. It stores nothing; a query that cannot be met is still a 200."""
    core, user = context.core, context.user

    def answer() -> Response:
        started = time.perf_counter()
        placed = context.registry.queries.answer(query, user)
        context.registry.metrics.query_seconds.observe(time.perf_counter() - started)
        return reply(raise_if_search_gave_up(query, placed))

    if query.expression:
        await evaluate_in_turns(core, query.expression, user.actor)
    return await core.fair_queue.run(user.actor, answer)
