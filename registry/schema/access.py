"""Join tokens, API tokens and the audit trail."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from registry.schema.base import Flag, Input, Model, PositiveCount
from registry.schema.names import DEFAULT_CLUSTER_SET, DnsLabel, Labels

MAX_GATEWAY_TOKENS = 1000
MIN_GATEWAY_TOKEN_SECONDS, GATEWAY_TOKEN_SECONDS, MAX_GATEWAY_TOKEN_SECONDS = 60, 3600, 86400

Role = Literal["viewer", "scheduler", "admin"]
Names = Annotated[list[DnsLabel], Field(max_length=1024)]
Lifetime = Annotated[int, Field(strict=True, ge=1, le=10 * 366 * 86400)]


class JoinTokenRequest(Input):
    cluster_set: DnsLabel = DEFAULT_CLUSTER_SET
    labels: Labels = Field(default_factory=dict)
    """Given to each cluster that joins, as the admin's labels."""
    auto_approve: Flag = False
    uses: PositiveCount = 1
    ttl_seconds: Lifetime = 86400
    rejoin: DnsLabel | None = None
    """Names a member that lost its key, or a declared cluster, for an agent to take over."""


class JoinToken(Model):
    id: str
    cluster_set: str
    labels: dict[str, str]
    auto_approve: bool
    uses_left: int
    rejoin: str | None
    expires_at: datetime


class IssuedJoinToken(JoinToken):
    token: str
    """Shown once: the registry keeps only a hash."""
    registry: str
    """The URL to give the agent."""


class Grant(Input):
    """What a caller may do, and where."""

    role: Role
    cluster_sets: Names | None = None
    """Left out: every set. An empty list: none."""
    namespaces: Names | None = None
    """Left out: every namespace. An empty list: none."""


class TokenRequest(Grant):
    name: str = Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,128}$")
    ttl_seconds: Lifetime | None = None
    """Default: the token lasts until it is deleted."""


class Identity(Model):
    """The authenticated caller, with its role and scope."""

    name: str
    role: Role
    cluster_sets: list[str] | None
    namespaces: list[str] | None


class Token(Identity):
    id: str
    created_at: datetime
    expires_at: datetime | None


class IssuedToken(Token):
    token: str
    """Shown once: the registry keeps only a hash."""


class GatewayTokenRequest(Input):
    clusters: Annotated[list[DnsLabel], Field(max_length=MAX_GATEWAY_TOKENS)]
    ttl_seconds: Annotated[int, Field(strict=True, ge=MIN_GATEWAY_TOKEN_SECONDS, le=MAX_GATEWAY_TOKEN_SECONDS)] = (
        GATEWAY_TOKEN_SECONDS
    )
    """Each token has between half of this and all of it left, but never outlives the caller's own."""


class GatewayToken(Model):
    cluster: str
    token: str
    expires_at: datetime


class IssuedGatewayTokens(Model):
    role: Role
    """The caller's, in which the tokens act."""
    items: list[GatewayToken]
    """One for each name that is a member which the caller reaches."""


class AuditEntry(Model):
    revision: int
    time: datetime
    actor: str
    action: str
    kind: str
    name: str
    detail: str
