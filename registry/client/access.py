"""Tokens, join tokens and the audit trail."""

from datetime import datetime

from registry.client.call import Call, delete, get, path, write
from registry.schema.access import (
    AuditEntry,
    GatewayTokenRequest,
    Identity,
    IssuedGatewayTokens,
    IssuedJoinToken,
    IssuedToken,
    JoinToken,
    JoinTokenRequest,
    Token,
    TokenRequest,
)
from registry.schema.base import Page


def create_join_token(request: JoinTokenRequest) -> Call[IssuedJoinToken]:
    return write("POST", "/v1/join-tokens", IssuedJoinToken, request)


def list_join_tokens() -> Call[Page[JoinToken]]:
    return get("/v1/join-tokens", Page[JoinToken])


def delete_join_token(token_id: str) -> Call[None]:
    return delete(path("/v1/join-tokens/{}", token_id))


def create_token(request: TokenRequest) -> Call[IssuedToken]:
    return write("POST", "/v1/tokens", IssuedToken, request)


def list_tokens() -> Call[Page[Token]]:
    return get("/v1/tokens", Page[Token])


def delete_token(token_id: str) -> Call[None]:
    return delete(path("/v1/tokens/{}", token_id))


def create_gateway_tokens(request: GatewayTokenRequest) -> Call[IssuedGatewayTokens]:
    return write("POST", "/v1/gateway-tokens", IssuedGatewayTokens, request)


def whoami() -> Call[Identity]:
    return get("/v1/whoami", Identity)


def list_audit(
    *, kind: str | None = None, name: str | None = None, actor: str | None = None, since: datetime | None = None
) -> Call[Page[AuditEntry]]:
    """Newest first."""
    return get("/v1/audit", Page[AuditEntry], kind=kind, name=name, actor=actor, since=since and since.isoformat())
