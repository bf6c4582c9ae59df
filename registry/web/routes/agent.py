"""The agent's protocol."""

from fastapi import Response

from registry.schema import agent
from registry.schema.limits import KIB, MAX_REPORT_BODY_BYTES
from registry.web.context import Context
from registry.web.fastapi_internals import as_route
from registry.web.guard import FastPathRoute, guarded_router
from registry.web.openapi.examples import CLUSTER_ID, JWK, JWS
from registry.web.openapi.operations import operation
from registry.web.responses import reply

router = guarded_router("Agent protocol")

_MAX_ANONYMOUS_BODY = 16 * KIB
_ADMISSION = {"name": "geneva-1", "id": CLUSTER_ID, "clusterSet": "default", "membership": "Member"}
_SESSION = {"accessToken": "cra1...", "expiresIn": 3600, "epoch": 3, "heartbeatSeconds": 10, "reportableLabels": []}
_HEARTBEAT = {
    "membership": "Member",
    "standing": "Current",
    "sequence": 12,
    "heartbeatSeconds": 10,
    "trustVersion": "6b86b273ff34fce1",
    "identityVersion": 41,
    "time": 1767225600.0,
}


@router.post(
    "/v1/agent/join",
    **operation(
        "anyone",
        body={"token": "crj1.9f86d081884c7d65.SECRET.PIN", "publicKey": JWK, "proof": JWS},
        example=_ADMISSION,
        errors=(401, 403, 409, 429),
        max_body=_MAX_ANONYMOUS_BODY,
    ),
)
async def join(context: Context, request: agent.JoinRequest) -> agent.Admission:
    """Bind a name, an id and a key, with a join token. Repeating it with the same key uses up no token."""
    return await context.core.authenticator.attempt(context.address, lambda: context.core.joining.join(request))


@router.get("/v1/agent/challenge", **operation("anyone", example={"nonce": "1767225600.5feceb66ffc86f38.TAG"}))
async def get_challenge(context: Context, response: Response) -> agent.Challenge:
    """A nonce to sign for a session."""
    response.headers["Cache-Control"] = "no-store"
    return agent.Challenge(nonce=context.core.agent_tokens.issue_nonce())


@router.post(
    "/v1/agent/session",
    **operation(
        "anyone",
        body={"proof": JWS},
        example=_ADMISSION | _SESSION,
        errors=(401, 403, 429),
        max_body=_MAX_ANONYMOUS_BODY,
    ),
)
async def open_session(context: Context, request: agent.SessionRequest) -> agent.Session:
    """Exchange a signed nonce for an access token and, for a new run of the agent, the next epoch."""
    return await context.core.authenticator.attempt(context.address, lambda: context.core.sessions.open(request))


@as_route(router, FastPathRoute).post(
    "/v1/agent/heartbeat", response_model=agent.HeartbeatReply, **operation("agent", example=_HEARTBEAT, errors=(409,))
)
async def heartbeat(context: Context) -> Response:
    """Renew the lease. It changes no revision."""
    return reply(await context.core.sessions.heartbeat(context.agent))


@as_route(router, FastPathRoute).post(
    "/v1/agent/report",
    response_model=agent.ReportReceipt,
    **operation("agent", body={"report": JWS}, example={"revision": 42}, errors=(409,), max_body=MAX_REPORT_BODY_BYTES),
)
async def report(context: Context, request: agent.ReportRequest) -> Response:
    """Replace the cluster's self-reported state. A replayed or older report changes nothing."""
    return reply(await context.core.reporting.accept(context.agent, request.report))


@router.post(
    "/v1/agent/key",
    **operation("agent", body={"publicKey": JWK, "oldKeyProof": JWS, "newKeyProof": JWS}, status=204, errors=(409,)),
)
async def rotate_member_key(context: Context, request: agent.KeyRotationRequest) -> None:
    """Replace the cluster's key, which invalidates the old one and its access tokens."""
    await context.core.sessions.rotate_key(context.agent, request)


@router.post("/v1/agent/leave", **operation("agent", status=204, errors=(409,)))
async def leave(context: Context) -> None:
    """Remove this cluster from the registry."""
    await context.core.sessions.leave(context.agent)
