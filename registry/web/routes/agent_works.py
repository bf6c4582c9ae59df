"""The part of the agent's protocol that delivers works."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from registry.schema import work_protocol as protocol
from registry.schema.base import Input
from registry.schema.errors import Unavailable
from registry.web.context import Context
from registry.web.fastapi_internals import as_route
from registry.web.guard import FastPathRoute, guarded_router
from registry.web.openapi.operations import operation
from registry.web.responses import reply

router = guarded_router("Agent protocol")

_NAMED = {"namespace": "shop", "name": "web", "version": 42}
_ORDER = _NAMED | {"action": "Remove", "privileged": False, "issuedAt": 1767225600.0, "writtenAt": 1767225600.0}
_OUTCOME = _NAMED | {
    "applied": {"status": "True", "reason": "AppliedWorkComplete"},
    "available": {"status": "True", "reason": "Available"},
    "degraded": {"status": "False", "reason": "AsExpected"},
}


class OrdersWanted(Input):
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}\.[0-9]{1,18}$")] | None = None
    """From the last reply. Without one, the reply comes at once and has all of the desired state."""
    wait_seconds: float = Field(default=0, ge=0, le=protocol.MAX_WAIT_SECONDS)


@as_route(router, FastPathRoute).get(
    protocol.ORDERS_PATH,
    response_model=protocol.Orders,
    **operation("member", example={"cursor": "43.42", "fromStart": False, "items": [_ORDER]}),
)
async def take_work_orders(context: Context, wanted: Annotated[OrdersWanted, Query()]) -> Response:
    """Long poll: the changes to this cluster's desired state since the cursor."""
    feed = context.registry.assignment_feed
    await feed.wait(context.agent.name, wanted.cursor, wanted.wait_seconds)
    if not await context.still_authorized():
        raise Unavailable("the wait was cut short; ask again")
    return reply(await feed.take(context.agent.name, wanted.cursor))


@as_route(router, FastPathRoute).post(
    protocol.OUTCOMES_PATH,
    response_model=protocol.OutcomesReceipt,
    **operation("member", body={"items": [_OUTCOME]}, example={"accepted": 1}, max_body=protocol.MAX_OUTCOMES_BYTES),
)
async def report_work_outcomes(context: Context, outcomes: protocol.Outcomes) -> Response:
    """Report the status of this cluster's works. A status for anything but its desired state is ignored."""
    return reply(await context.registry.status_receiver.accept(context.agent.name, outcomes))
