"""The part of the agent's protocol that runs job pools."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from registry.delivery.pools.desk import JobDesk
from registry.membership.core import Core
from registry.schema import job_protocol as protocol
from registry.schema.base import Input
from registry.schema.errors import Unavailable
from registry.schema.work_protocol import MAX_WAIT_SECONDS
from registry.web.guard import ExpressRoute, as_route, guarded_router
from registry.web.operations import operation
from registry.web.replies import reply
from registry.web.visit import Visiting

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
    """The last one heard."""
    wait_seconds: float = Field(default=0, ge=0, le=MAX_WAIT_SECONDS)


def install(core: Core) -> None:
    core.feature(JobDesk)


@as_route(router, ExpressRoute).get(
    protocol.NEWS_PATH, response_model=protocol.JobNews, **operation("member", example=_NEWS)
)
async def wait_for_job_news(visit: Visiting, wanted: Annotated[NewsWanted, Query()]) -> Response:
    """The cursor of this cluster's job orders, waiting for it to differ from the one given."""
    desk = visit.core.feature(JobDesk)
    await desk.wait(visit.agent.name, wanted.cursor, wanted.wait_seconds)
    if not await visit.may_go_on():
        raise Unavailable("the wait was cut short; ask again")
    return reply(protocol.JobNews(cursor=desk.cursor(visit.agent.name)))


@as_route(router, ExpressRoute).post(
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
async def sync_jobs(visit: Visiting, sync: protocol.JobSync) -> Response:
    """Report this cluster's Jobs and get its orders. What is said of jobs that it was not given is passed over."""
    return reply(await visit.core.feature(JobDesk).sync(visit.agent, sync))
