"""API tokens."""

from typing import Annotated

from fastapi import Query, Response

from registry.schema.access import GatewayTokenRequest, Identity, IssuedGatewayTokens, IssuedToken, Token, TokenRequest
from registry.schema.base import Page
from registry.web.context import Context
from registry.web.fastapi_internals import as_route
from registry.web.guard import RevocationRoute, guarded_router
from registry.web.openapi.examples import TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.responses import Paging, page

router = guarded_router("Access")

_REQUEST = {"name": "shop-ci", "role": "scheduler", "clusterSets": ["default"], "namespaces": ["shop"]}
_TOKEN = {"id": "2c26b46b68ffc68f", **_REQUEST, "createdAt": TIME, "expiresAt": None}
_GATEWAY_TOKEN = {"cluster": "geneva-1", "token": "crg1.2c26b46b68ffc68f.geneva-1.1767229200.MAC", "expiresAt": TIME}


@router.post(
    "/v1/tokens",
    **operation("owner", body=_REQUEST, example=_TOKEN | {"token": "crt1.2c26b46b68ffc68f.SECRET"}, status=201),
)
async def create_token(context: Context, request: TokenRequest) -> IssuedToken:
    """A token with a role, which may be limited to cluster sets and namespaces."""
    return await context.core.api_tokens.create(request, context.user)


@router.get("/v1/tokens", response_model=Page[Token], **operation("owner", example=page_of(_TOKEN)))
async def list_tokens(context: Context, paging: Annotated[Paging, Query()]) -> Response:
    """API tokens by name, without their secrets."""
    tokens = sorted((f"{token.name}\t{token.id}", token.id) for token in context.core.api_tokens.tokens.values())
    rest = (
        (key, context.core.api_tokens.tokens[token_id].to_wire())
        for key, token_id in tokens
        if key > (paging.continue_ or "")
    )
    return page(rest, paging, context.core.fleet.revision)


@as_route(router, RevocationRoute).delete("/v1/tokens/{id}", **operation("owner", status=204, errors=(404,)))
async def delete_token(context: Context, id: str) -> None:
    """Revoke a token, and end any watch that is open with it."""
    await context.core.api_tokens.delete(id, context.user)


@router.post(
    "/v1/gateway-tokens",
    **operation("viewer", body={"clusters": ["geneva-1"]}, example={"role": "viewer", "items": [_GATEWAY_TOKEN]}),
)
async def create_gateway_tokens(context: Context, request: GatewayTokenRequest) -> IssuedGatewayTokens:
    """Short-lived tokens that act as the caller's API token, each only through one cluster's gateway."""
    return context.core.gateway_tokens.issue(request, context.bearer)


@router.get("/v1/whoami", **operation("viewer", example=_REQUEST))
async def who_am_i(context: Context) -> Identity:
    """The caller's name, role and limits."""
    user = context.user
    sets, namespaces = (None if names is None else sorted(names) for names in (user.cluster_sets, user.namespaces))
    return Identity(name=user.name, role=user.role, cluster_sets=sets, namespaces=namespaces)
