"""The agent's protocol for multi-cluster services."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from registry.schema import service_exchange as exchange
from registry.schema.base import Input
from registry.schema.errors import Unavailable
from registry.schema.limits import MAX_REPORT_BODY_BYTES
from registry.web.context import Context, RequestContext
from registry.web.guard import guarded_router
from registry.web.openapi.examples import JWS
from registry.web.openapi.operations import operation
from registry.web.responses import reply

router = guarded_router("Agent protocol")

_INVENTORY = {"sequence": 12, "digests": {"shop/checkout": "9f86d081884c7d659a2feaa0"}}
_SLICE = {"family": "IPv4", "ports": [{"port": 80, "target": 8080}], "endpoints": [{"address": "10.4.0.7"}]}
_IMPORTS = {"revision": 42, "services": {}, "slices": {"shop/checkout/geneva-1/checkout-x7k2p": _SLICE}}


class ImportsPage(Input):
    continue_: exchange.Key | None = Field(default=None, alias="continue")
    """From the previous page."""


class ImportsPoll(Input):
    since: int = Field(ge=0, lt=2**63)
    wait_seconds: float = Field(default=0, ge=0, le=exchange.MAX_WAIT_SECONDS)
    """How long to wait for a change."""


@router.get(
    exchange.EXPORTS_PATH, response_model=exchange.Inventory, **operation("member", example=_INVENTORY, errors=(409,))
)
async def get_export_inventory(context: Context) -> Response:
    """What the registry holds of this cluster's exports."""
    return reply(await context.registry.service_publishing.inventory(context.agent))


@router.post(
    exchange.EXPORTS_PATH,
    response_model=exchange.PublicationReceipt,
    **operation(
        "member",
        body={"publication": JWS},
        example={"revision": 42, "refused": {}},
        errors=(409,),
        max_body=MAX_REPORT_BODY_BYTES,
    ),
)
async def publish_exports(context: Context, request: exchange.PublicationRequest) -> Response:
    """Change this cluster's exports and slices. One that is refused does not hold up the others."""
    return reply(await context.registry.service_publishing.accept(context.agent, request.publication))


@router.get(exchange.IMPORTS_PATH, response_model=exchange.Imports, **operation("member", example=_IMPORTS))
async def list_imports(context: Context, wanted: Annotated[ImportsPage, Query()]) -> Response:
    """The services of this cluster's set, and the other members' slices."""
    return await _if_still_allowed(
        context, await context.registry.service_distribution.page(context.agent, wanted.continue_)
    )


@router.get(
    exchange.IMPORT_CHANGES_PATH,
    response_model=exchange.Imports,
    **operation("member", example=_IMPORTS, errors=(410,)),
)
async def poll_imports(context: Context, wanted: Annotated[ImportsPoll, Query()]) -> Response:
    """What has changed in them since a revision. After a 410, list them again."""
    changes = await context.registry.service_distribution.changes(context.agent, wanted.since, wanted.wait_seconds)
    return await _if_still_allowed(context, changes)


async def _if_still_allowed(context: RequestContext, imports: exchange.Imports) -> Response:
    if not await context.still_authorized():
        raise Unavailable("the registry or this cluster's membership changed during the wait; ask again")
    return reply(imports)
