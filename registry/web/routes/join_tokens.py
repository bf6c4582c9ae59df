"""Join tokens."""

from typing import Annotated

from fastapi import Query, Response

from registry.schema.access import IssuedJoinToken, JoinToken, JoinTokenRequest
from registry.schema.base import Page
from registry.web.context import Context
from registry.web.fastapi_internals import as_route
from registry.web.guard import RevocationRoute, guarded_router
from registry.web.openapi.examples import TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.responses import Paging, page

router = guarded_router("Join tokens")

_REQUEST = {"clusterSet": "default", "labels": {"env": "prod"}, "autoApprove": True}
_TOKEN = {"id": "9f86d081884c7d65", **_REQUEST, "usesLeft": 1, "rejoin": None, "expiresAt": TIME}
_ISSUED = _TOKEN | {"token": "crj1.9f86d081884c7d65.SECRET.PIN", "registry": "https://registry.example.com"}


@router.post("/v1/join-tokens", **operation("admin", body=_REQUEST, example=_ISSUED, status=201, errors=(404,)))
async def create_join_token(context: Context, request: JoinTokenRequest) -> IssuedJoinToken:
    """A token for `claims-agent run`. It pins this registry's root key, so the agent needs no CA file."""
    return await context.core.join_tokens.create(request, context.user)


@router.get("/v1/join-tokens", response_model=Page[JoinToken], **operation("admin", example=page_of(_TOKEN)))
async def list_join_tokens(context: Context, paging: Annotated[Paging, Query()]) -> Response:
    """Join tokens by id, without their secrets. Expired ones stay listed for a week."""
    tokens = context.core.join_tokens.tokens.scan(after=paging.continue_)
    visible = ((key, token.to_wire()) for key, token in tokens if context.user.sees_set(token.cluster_set))
    return page(visible, paging, context.core.fleet.revision)


@as_route(router, RevocationRoute).delete("/v1/join-tokens/{id}", **operation("admin", status=204, errors=(404,)))
async def revoke_join_token(context: Context, id: str) -> None:
    """Revoke a join token. Clusters that joined with it stay."""
    await context.core.join_tokens.revoke(id, context.user)
