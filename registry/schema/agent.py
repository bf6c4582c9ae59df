"""The protocol between an agent and the registry, under /v1/agent. docs/protocol.md describes each step.

No step depends on the agent's clock: freshness comes from the registry's nonces, and order from (epoch, sequence).
"""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field
from pydantic.alias_generators import to_camel

from registry.schema import limits
from registry.schema.base import Count, Flag, Input, Model, PositiveCount, is_none
from registry.schema.claims import ClaimName, Claims
from registry.schema.clusters import KubernetesVersion, Membership, NodeRoom, Resources, ServedApis
from registry.schema.jose import Jwk
from registry.schema.names import ClusterId, DnsLabel, Labels
from registry.schema.node_pools import ElasticPools, NodePools, QuotaRoom, Usage
from registry.schema.workload_identity import ServiceAccountIssuer

JOIN_TYPE = "cr-join+jws"
SESSION_TYPE = "cr-session+jws"
REPORT_TYPE = "cr-report+jws"
ROTATION_TYPE = "cr-rotation+jws"

PROTOCOL_VERSION = 1
MAX_REJECTED_CLAIM_NAMES = 64
CLOCK_SKEW_WARNING_SECONDS = 60

Proof = Annotated[str, Field(max_length=8 * limits.KIB)]
RunId = Annotated[str, Field(pattern=r"^[0-9a-f]{16,64}$")]
Message = Annotated[str, Field(max_length=1024)]


class JoinStatement(Input):
    name: DnsLabel | None = None
    """Default: the id, or on a rejoin the member's name."""
    id: ClusterId
    token_id: str


class JoinRequest(Input):
    token: str = Field(max_length=256, repr=False)
    public_key: Jwk
    proof: Proof
    """A `JoinStatement` signed with that key, of type cr-join+jws."""


class Admission(Model):
    """The result of a join. It is unrelated to admission webhooks."""

    name: str
    id: str
    cluster_set: str
    membership: Membership


class Challenge(Model):
    nonce: str
    """Good for one session, within a minute."""


class SessionStatement(Input):
    nonce: str = Field(max_length=256)
    run: RunId | None = None
    """Random for each run of the leader. Without it the session cannot heartbeat or report, and opens no epoch."""
    epoch: PositiveCount | None = None
    """The epoch that this run already has, to renew its token. Without it, the run opens the next epoch."""


class SessionRequest(Input):
    proof: Proof
    """A `SessionStatement` signed with the member's key, of type cr-session+jws."""


class Session(Admission):
    access_token: str = Field(repr=False)
    expires_in: int
    """Seconds."""
    epoch: int
    """0 for a session with no run."""
    heartbeat_seconds: float
    reportable_labels: list[str]
    """The label keys that a report may set."""
    state_fields: list[str] = Field(default_factory=list)
    """The fields of a report's state that this registry accepts, beyond those of 0.1.0."""
    protocol_version: int = 0
    """Grows with each release that adds to a session."""


class HeartbeatReply(Model):
    membership: Membership
    standing: Literal["Current", "Superseded", "Vacant"]
    """The state of this run's epoch. `Superseded`: a later run is live, so keep heartbeating and send no report.
    `Vacant`: open a new epoch."""
    sequence: int
    """Of the last report stored in this epoch. Lower than the agent's after a restore: report again."""
    heartbeat_seconds: float
    trust_version: str
    """Changes when the trust bundle or the signing keys do."""
    identity_version: int = 0
    """Changes when an admin edits the cluster, and so perhaps its identity token."""
    protocol_version: int = 0
    """Higher than the session's once the registry has been upgraded: renew the session."""
    time: float
    """The registry's clock, in seconds since 1970."""


class ClusterState(Input):
    """A member's self-reported state. Each report replaces the last."""

    healthy: Flag = True
    """Whether the API server is ready."""
    health_message: Message = ""
    identity_problem: Message = ""
    """Why the cluster's identity claims no longer agree with its membership."""
    clock_skew_seconds: Annotated[int, Field(strict=True, gt=-(2**40), lt=2**40)] = 0
    claims: Claims = Field(default_factory=dict)
    rejected_claims: list[ClaimName] = Field(default_factory=list, max_length=MAX_REJECTED_CLAIM_NAMES)
    """The first names of the claims that were past the limits."""
    rejected_claim_count: Count = 0
    labels: Labels = Field(default_factory=dict)
    kubernetes_version: KubernetesVersion | None = None
    apis: ServedApis = Field(default_factory=list)
    resources: Resources = Field(default_factory=Resources)
    node_room: NodeRoom | None = None
    """Free capacity on single nodes, in groups of similar nodes."""
    usage: Usage = Field(default_factory=dict)
    """Requests, `pods` included, of the bound pods labelled with each placement, by `namespace/name`."""
    node_pools: NodePools | None = Field(default=None, exclude_if=is_none)
    """All nodes that are Ready and not cordoned, tainted ones too. `resources` and `nodeRoom` cover the untainted."""
    elastic: ElasticPools | None = Field(default=None, exclude_if=is_none)
    """The nodes that the cluster's autoscaler can add."""
    quota_room: QuotaRoom | None = Field(default=None, exclude_if=is_none)
    """By namespace, how much more its ResourceQuotas let its pods request."""
    capacity_problem: Message | None = Field(default=None, exclude_if=is_none)
    """What the agent may not read, or had to leave out, of the cluster's capacity."""
    service_accounts: ServiceAccountIssuer | None = Field(default=None, exclude_if=is_none)
    """Given by a member that takes part in workload identity."""
    gateway: Flag | None = Field(default=None, exclude_if=is_none)
    """Whether the agent runs with `--enable gateway`."""

    def limited_to(self, state_fields: Collection[str]) -> Self:
        """Without the fields that a registry with these `Session.state_fields` would refuse as unknown."""
        unknown = [name for name in _ADDED_STATE_FIELDS if to_camel(name) not in state_fields]
        return self.replace(**dict.fromkeys(unknown))


_ADDED_STATE_FIELDS = ("node_pools", "elastic", "quota_room", "capacity_problem", "service_accounts", "gateway")
ADDED_STATE_FIELDS = [to_camel(name) for name in _ADDED_STATE_FIELDS]
"""The fields of `ClusterState` that 0.1.0 does not have."""


class Report(Input):
    id: ClusterId
    run: RunId
    epoch: PositiveCount
    sequence: PositiveCount
    state: ClusterState


class ReportRequest(Input):
    report: str
    """A `Report` signed with the member's key, of type cr-report+jws."""


class ReportReceipt(Model):
    revision: int


class RotationStatement(Input):
    old_thumbprint: str
    new_thumbprint: str


class KeyRotationRequest(Input):
    public_key: Jwk
    """The new key."""
    old_key_proof: Proof
    """A `RotationStatement` signed with the old key, of type cr-rotation+jws."""
    new_key_proof: Proof
    """The same statement signed with the new key."""
