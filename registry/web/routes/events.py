"""Events."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from registry.schema.base import Page
from registry.schema.history import Event, EventKind
from registry.schema.names import DnsLabel
from registry.web.context import Context
from registry.web.guard import guarded_router
from registry.web.openapi.examples import TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.requests import parse_revision
from registry.web.responses import reply
from registry.web.since import Recent

router = guarded_router("Events")

_EVENT = {
    "time": TIME,
    "kind": "Placement",
    "namespace": "shop",
    "name": "web",
    "cluster": "geneva-1",
    "reason": "MovedFrom",
    "message": "replicas on geneva-1 went from 3 to 0: taint upgrade:NoExecute is not tolerated; moved to chicago-2",
    "count": 1,
    "firstTime": TIME,
    "revision": 41,
}


class EventFilter(Recent):
    kind: EventKind | None = None
    namespace: DnsLabel | None = None
    name: DnsLabel | None = None
    cluster: DnsLabel | None = None
    """The cluster's own events, the placements that came to it or left it, and the rollouts that halted on it."""
    after_revision: int = Field(default=0, ge=0, lt=2**53)
    """Only those that came after this revision. To follow events, pass that of the last list's first page."""


@router.get("/v1/events", response_model=Page[Event], **operation("viewer", example=page_of(_EVENT)))
async def list_events(context: Context, wanted: Annotated[EventFilter, Query()]) -> Response:
    """What happened to the clusters, placements, works and job pools that the caller may read, newest first."""
    page = await context.registry.events.page(
        context.user,
        wanted.model_dump(include={"kind", "namespace", "name", "cluster"}, exclude_none=True),
        since=wanted.since_seconds,
        after_revision=wanted.after_revision,
        before_id=parse_revision("continue", wanted.continue_) if wanted.continue_ else None,
        limit=wanted.limit,
    )
    return reply(page)
