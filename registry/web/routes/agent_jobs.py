"""The part of the agent's protocol that runs job pools."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from registry.schema import job_protocol as protocol
from registry.schema.base import Input
from registry.schema.errors import Unavailable
from registry.schema.work_protocol import MAX_WAIT_SECONDS
from registry.web.context import Context
from registry.web.fastapi_internals import as_route
from registry.web.guard import FastPathRoute, guarded_router
from registry.web.openapi.operations import operation
from registry.web.responses import reply

router = guarded_router("Agent protocol")

_NEWS = {"cursor": "9d41c07e5b22a6f3"}
_POOL = {"uid": "3f9c2a71d0", "jobNamespace": "studio"}
_REPORT = _POOL | {"unfinished": [[1, 2, 39]], "succeeded": [[1, 0, 1]], "hasTemplate": True}
_ORDER = _POOL | {
    "namespace": "studio",
    "name": "frames",
    "privileged": False,
    "action": "Run",
    "started": [[1, 2, 39]],
    "discard": [[1, 0, 1]],
}


class NewsWanted(Input):
    cursor: str = Field(default="", max_length=64)
    """From the last reply."""
    wait_seconds: float = Field(default=0, ge=0, le=MAX_WAIT_SECONDS)


@as_route(router, FastPathRoute).get(
    protocol.NEWS_PATH, response_model=protocol.JobNews, **operation("member", example=_NEWS)
)
async def wait_for_job_news(context: Context, wanted: Annotated[NewsWanted, Query()]) -> Response:
    """Long poll: the cursor of this cluster's desired jobs, once it differs from the one given."""
    handler = context.registry.job_sync
    await handler.wait(context.agent.name, wanted.cursor, wanted.wait_seconds)
    if not await context.still_authorized():
        raise Unavailable("the wait was cut short; ask again")
    return reply(protocol.JobNews(cursor=handler.cursor(context.agent.name)))


@as_route(router, FastPathRoute).post(
    protocol.SYNC_PATH,
    response_model=protocol.JobOrders,
    **operation(
        "member",
        body={"pools": [_REPORT]},
        example=_NEWS | {"pools": [_ORDER]},
        errors=(409,),
        max_body=protocol.MAX_SYNC_BYTES,
    ),
)
async def sync_jobs(context: Context, sync: protocol.JobSync) -> Response:
    """Report this cluster's Jobs and get its desired jobs. The status of jobs not assigned to it is ignored."""
    return reply(await context.registry.job_sync.sync(context.agent, sync))
