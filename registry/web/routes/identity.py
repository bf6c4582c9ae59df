"""Identity documents, and the keys that others check them and the registry by."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from registry.identity.callers import Agent
from registry.identity.keyring import SCHEDULES
from registry.schema import identity
from registry.schema.base import Input, Page
from registry.schema.errors import Forbidden
from registry.schema.trust import TrustBundle
from registry.web.examples import JWK, JWS, THUMBPRINT, TIME, page_of
from registry.web.guard import guarded_router
from registry.web.operations import operation
from registry.web.replies import Paging, page
from registry.web.visit import Visiting

router = guarded_router("Identity")

_URL = "https://registry.example.com"
_KEY = {"id": THUMBPRINT, "purpose": "signing", "state": "Active", "activatesAt": TIME, "expiresAt": TIME}


class IdentityWanted(Input):
    audience: str = Field(pattern=r"^[^\x00-\x1f\x7f]{1,256}$")
    """Who the document is for. They refuse one that names anyone else."""
    ttl_seconds: int = Field(default=identity.DEFAULT_IDENTITY_SECONDS, ge=1, le=identity.MAX_IDENTITY_SECONDS)


@router.get(
    "/v1/clusters/{name}/identity",
    **operation("admin", "agent", example={"token": JWS, "expiresAt": TIME}, errors=(404, 409)),
)
async def get_identity_document(
    visit: Visiting, name: str, wanted: Annotated[IdentityWanted, Query()], response: Response
) -> identity.IdentityToken:
    """A short-lived ES256 JWT that says who a member is, for admins and for that cluster."""
    if isinstance(visit.caller, Agent):
        if visit.caller.name != name:
            raise Forbidden("a cluster can fetch only its own identity")
        cluster = visit.core.directory.clusters[name]
    else:
        cluster = visit.core.administration.get(name, visit.user)
    response.headers["Cache-Control"] = "no-store"
    return visit.core.issuer.issue(cluster, wanted.audience, wanted.ttl_seconds)


@router.get(
    "/v1/clusters/{name}/report", **operation("viewer", example={"report": JWS, "publicKey": JWK}, errors=(404,))
)
async def get_signed_report(visit: Visiting, name: str) -> identity.SignedReport:
    """A member's last report as it signed it, to check against its key."""
    cluster = visit.core.administration.get(name, visit.user)
    if visit.user.namespaces is not None:
        raise Forbidden("a report names the placements of every namespace, so it needs a token that reaches them all")
    return await visit.core.reporting.last_report(cluster)


@router.get(
    "/.well-known/openid-configuration", **operation("anyone", example={"issuer": _URL, "jwks_uri": f"{_URL}/v1/jwks"})
)
async def discover_issuer(visit: Visiting) -> identity.OpenIdConfiguration:
    """OpenID Connect discovery, so that kube-apiserver and others can accept identity documents."""
    return visit.core.issuer.configuration()


@router.get("/v1/jwks", **operation("anyone", example={"keys": [JWK | {"kid": THUMBPRINT, "alg": "ES256"}]}))
async def get_signing_keys(visit: Visiting) -> identity.KeySet:
    """The keys of identity documents. A key is here before it signs, and until its last document has expired."""
    return visit.core.issuer.key_set()


@router.get("/v1/trust-bundle", **operation("anyone", example={"roots": [{"key": JWK}], "trust": JWS}))
async def get_trust_bundle(visit: Visiting) -> TrustBundle:
    """The CAs to trust this registry's TLS by, signed by the root key that join tokens pin."""
    return visit.core.trust.bundle()


@router.get("/v1/keys", response_model=Page[identity.AuthorityKey], **operation("owner", example=page_of(_KEY)))
async def list_keys(visit: Visiting, paging: Annotated[Paging, Query()]) -> Response:
    """The registry's own keys, and where each is in its rotation."""
    keyring = visit.core.keyring
    keys = {
        f"{purpose}-{key.generation:09}": key for purpose in sorted(SCHEDULES) for key in keyring.published(purpose)
    }
    rest = ((order, keyring.describe(key)) for order, key in keys.items() if order > (paging.continue_ or ""))
    return page(rest, paging, visit.core.fleet.revision)


@router.post("/v1/keys:rotate", **operation("owner", body={"purpose": "signing"}, example=_KEY | {"state": "Prepared"}))
async def rotate_key(visit: Visiting, request: identity.RotationRequest) -> identity.AuthorityKey:
    """Make the next key ahead of schedule. Agents follow by themselves."""
    keyring = visit.core.keyring
    return keyring.describe(
        await keyring.rotate(request.purpose, immediately=request.immediately, actor=visit.user.actor)
    )
