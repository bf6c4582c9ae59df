"""Identity tokens, and the public keys that verify them and the registry."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from registry.identity.callers import Agent
from registry.identity.keyring import SCHEDULES
from registry.schema import identity
from registry.schema.base import Input, Page
from registry.schema.errors import Forbidden
from registry.schema.trust import TrustBundle
from registry.web.context import Context
from registry.web.guard import guarded_router
from registry.web.openapi.examples import JWK, JWS, THUMBPRINT, TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.responses import Paging, page

router = guarded_router("Identity")

_URL = "https://registry.example.com"
_KEY = {"id": THUMBPRINT, "purpose": "signing", "state": "Active", "activatesAt": TIME, "expiresAt": TIME}


class IdentityWanted(Input):
    audience: str = Field(pattern=r"^[^\x00-\x1f\x7f]{1,256}$")
    """Who the token is for. A verifier refuses a token for any other audience."""
    ttl_seconds: int = Field(default=identity.DEFAULT_IDENTITY_SECONDS, ge=1, le=identity.MAX_IDENTITY_SECONDS)


@router.get(
    "/v1/clusters/{name}/identity",
    **operation("admin", "agent", example={"token": JWS, "expiresAt": TIME}, errors=(404, 409)),
)
async def get_identity_document(
    context: Context, name: str, wanted: Annotated[IdentityWanted, Query()], response: Response
) -> identity.IdentityToken:
    """A short-lived JWT that says who a member is, for admins and for that cluster."""
    if isinstance(context.caller, Agent):
        if context.caller.name != name:
            raise Forbidden("a cluster can fetch only its own identity")
        cluster = context.core.cluster_index.clusters[name]
    else:
        cluster = context.core.administration.get(name, context.user)
    response.headers["Cache-Control"] = "no-store"
    return context.core.issuer.issue(cluster, wanted.audience, wanted.ttl_seconds)


@router.get(
    "/v1/clusters/{name}/report", **operation("viewer", example={"report": JWS, "publicKey": JWK}, errors=(404,))
)
async def get_signed_report(context: Context, name: str) -> identity.SignedReport:
    """A member's last report as it signed it, to check against its key."""
    cluster = context.core.administration.get(name, context.user)
    if context.user.namespaces is not None:
        raise Forbidden("a report names the placements of every namespace, so it needs a token that reaches them all")
    return await context.core.reporting.last_report(cluster)


@router.get(
    "/.well-known/openid-configuration", **operation("anyone", example={"issuer": _URL, "jwks_uri": f"{_URL}/v1/jwks"})
)
async def discover_issuer(context: Context) -> identity.OpenIdConfiguration:
    """OpenID Connect discovery, so that kube-apiserver and others can accept identity tokens."""
    return context.core.issuer.configuration()


@router.get("/v1/jwks", **operation("anyone", example={"keys": [JWK | {"kid": THUMBPRINT, "alg": "ES256"}]}))
async def get_signing_keys(context: Context) -> identity.KeySet:
    """The keys that verify identity tokens. A key is here before it signs, and until its last token has expired."""
    return context.core.issuer.key_set()


@router.get("/v1/trust-bundle", **operation("anyone", example={"roots": [{"key": JWK}], "trust": JWS}))
async def get_trust_bundle(context: Context) -> TrustBundle:
    """The CAs that verify this registry's TLS certificate, signed by the root key that join tokens pin."""
    return context.core.trust.bundle()


@router.get("/v1/keys", response_model=Page[identity.AuthorityKey], **operation("owner", example=page_of(_KEY)))
async def list_keys(context: Context, paging: Annotated[Paging, Query()]) -> Response:
    """The registry's own keys, and where each is in its rotation."""
    keyring = context.core.keyring
    keys = {
        f"{purpose}-{key.generation:09}": key for purpose in sorted(SCHEDULES) for key in keyring.published(purpose)
    }
    rest = ((order, keyring.describe(key)) for order, key in keys.items() if order > (paging.continue_ or ""))
    return page(rest, paging, context.core.fleet.revision)


@router.post("/v1/keys:rotate", **operation("owner", body={"purpose": "signing"}, example=_KEY | {"state": "Prepared"}))
async def rotate_key(context: Context, request: identity.RotationRequest) -> identity.AuthorityKey:
    """Make the next key ahead of schedule. Agents follow by themselves."""
    keyring = context.core.keyring
    return keyring.describe(
        await keyring.rotate(
            request.purpose, immediately=request.immediately, actor=context.user.actor, algorithm=request.algorithm
        )
    )
