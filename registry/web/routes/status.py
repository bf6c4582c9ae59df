"""Probes and metrics. They answer also when the database does not."""

from fastapi import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from registry.schema.errors import Forbidden, Unavailable
from registry.web.context import Context
from registry.web.guard import GuardedRoute, guarded_router
from registry.web.openapi.operations import operation
from registry.web.pagination import in_time_slices


class _StatusRoute(GuardedRoute):
    needs_current_view = False
    strict_query = False


router = guarded_router("Status", _StatusRoute)

_OK = {"status": "ok"}


@router.get("/healthz", **operation("anyone", example=_OK))
async def check_health() -> dict[str, str]:
    """The process is running."""
    return _OK


@router.get("/readyz", **operation("anyone", example=_OK))
async def check_readiness(context: Context) -> dict[str, str]:
    """The process has a current view and is not shutting down."""
    if context.core.fleet.feed.closed:
        raise Unavailable("this replica is shutting down")
    await context.core.fleet.follower.require_current()
    return _OK


@router.get(
    "/metrics",
    response_class=Response,
    **operation("viewer", example='cluster_registry_members{health="Ready"} 3.0\n', media_type="text/plain"),
)
async def get_metrics(context: Context) -> Response:
    """Prometheus metrics. They count the whole fleet, so the token must reach every cluster set.

    The series that name placements, works, job pools and quotas are those of the token's namespaces.
    """
    if context.user.cluster_sets is not None:
        raise Forbidden("metrics count the whole fleet, so they need a token that reaches every cluster set")

    async def scrape() -> Response:
        text = [generate_latest(context.core.metrics)]
        exposition = context.registry.object_metrics.exposition(context.user)
        # The guard finds room for the whole reply. It may be holding the caller's turn, so no slice may wait for one.
        async for pieces in in_time_slices(context, exposition, has_room=True):
            text += pieces
        return Response(b"".join(text), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return await context.core.fair_queue.run_serially(context.user.actor, scrape)
