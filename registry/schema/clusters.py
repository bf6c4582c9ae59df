"""Clusters and cluster sets."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from registry.schema import limits
from registry.schema.base import Input, Model, is_none
from registry.schema.claims import Claims
from registry.schema.names import ClusterId, DnsLabel, LabelKey, Labels, LabelValue
from registry.schema.node_pools import ElasticPool, ElasticPools, NodePools, QuotaRoom
from registry.schema.node_pools import NodeGroup as NodeGroup
from registry.schema.quantities import ResourceList
from registry.schema.taints import Taint, Taints

Source = Literal["Agent", "Declared"]
Membership = Literal["Pending", "Member", "Revoked"]
Health = Literal["Ready", "NotReady", "Unreachable", "Unmonitored"]


class Condition(Model):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str = ""
    last_transition_time: datetime


class Resources(Input):
    allocatable: ResourceList = Field(default_factory=dict)
    available: ResourceList = Field(default_factory=dict)


class Endpoint(Input):
    """How others reach the cluster's API server. It holds no credential."""

    server: str = Field(pattern=r"^https://[A-Za-z0-9.\[\]:-]+(/[!-~]*)?$", max_length=2048)
    certificate_authority_data: str | None = Field(
        default=None,
        pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$",
        max_length=64 * limits.KIB,
        exclude_if=is_none,
    )
    """Base64 of the PEM certificates, as in a kubeconfig."""


def check_annotations(annotations: dict[str, str]) -> dict[str, str]:
    if sum(len(key) + len(value.encode()) for key, value in annotations.items()) > limits.MAX_ANNOTATION_BYTES:
        raise ValueError(f"annotations may hold at most {limits.MAX_ANNOTATION_BYTES} bytes")
    return annotations


Annotations = Annotated[dict[LabelKey, str], AfterValidator(check_annotations)]
NodeRoom = Annotated[list[NodeGroup], Field(max_length=limits.MAX_NODE_GROUPS)]
KubernetesVersion = Annotated[str, Field(pattern=r"^[!-~]{1,128}$")]
ApiName = Annotated[str, Field(pattern=r"^([a-z0-9.-]{1,253}/)?[a-z0-9-]{1,63}$")]
ServedApis = Annotated[list[ApiName], Field(max_length=limits.MAX_SERVED_APIS)]


class PendingJoin(Model):
    """How a cluster's agent came in, for the admin who is to approve it."""

    time: datetime
    token_id: str
    token_created_by: str | None = None


class Cluster(Model):
    name: str
    id: str
    cluster_set: str
    source: Source
    membership: Membership
    health: Health
    labels: dict[str, str]
    """The admin's labels, over those that the member reports."""
    reported_labels: dict[str, str] = Field(default_factory=dict)
    """The labels whose value is self-reported by the member, not set by an admin."""
    annotations: dict[str, str]
    claims: dict[str, str]
    taints: list[Taint]
    kubernetes_version: str | None
    apis: list[str] = Field(default_factory=list)
    """Served group/versions."""
    conditions: list[Condition]
    resources: Resources
    """As reported or declared, before reservations."""
    node_room: list[NodeGroup] | None = Field(default=None, exclude_if=is_none)
    """A bounded summary of the free capacity on single nodes. Absent where node sizes are unknown."""
    elastic: list[ElasticPool] | None = Field(default=None, exclude_if=is_none)
    """The nodes that an admin says an autoscaler can add. The cluster's `room` also has those that its agent found."""
    endpoint: Endpoint | None = Field(default=None, exclude_if=is_none)
    gateway: bool | None = Field(default=None, exclude_if=is_none)
    """True if its agent offers the member's Kubernetes API at `/v1/clusters/{name}/proxy/`; otherwise absent."""
    key_thumbprint: str | None = Field(default=None, exclude_if=is_none)
    """RFC 7638 thumbprint of the agent's key."""
    pending_join: PendingJoin | None = Field(default=None, exclude_if=is_none)
    """Present from an agent's joining until the cluster is approved or revoked."""
    created_at: datetime
    revision: int
    last_seen: datetime | None = None


class EndpointPatch(Input):
    server: str | None = None
    certificate_authority_data: str | None = None


class ClusterPatch(Input):
    """A JSON merge patch (RFC 7386): null removes, and a field that is left out is kept."""

    labels: dict[LabelKey, LabelValue | None] | None = None
    annotations: dict[LabelKey, str | None] | None = None
    taints: Taints | None = None
    """Replaces the admin's taints. The registry's own stay as they are."""
    endpoint: EndpointPatch | None = None
    elastic: ElasticPools | None = None
    """Replaces the admin's elastic pools. While there are any, those that the agent reports are not counted."""
    cluster_set: DnsLabel | None = None
    """Moves the cluster to this set; null, to the set `default`."""


class ClusterSpec(Input):
    """What an admin says of a cluster. For one with no agent, that includes what an agent would report."""

    source: Source | None = None
    """`Agent` is for a cluster that has an agent, or is to get one. It is Pending until that has joined."""
    id: ClusterId | None = None
    """Default: the name."""
    cluster_set: DnsLabel | None = None
    labels: Labels | None = None
    annotations: Annotations | None = None
    claims: Claims | None = None
    taints: Taints | None = None
    kubernetes_version: KubernetesVersion | None = None
    """Default: the claim `kubeversion.open-cluster-management.io`."""
    apis: ServedApis | None = None
    resources: Resources | None = None
    node_room: NodeRoom | None = None
    """Free capacity on single nodes, in groups of similar nodes."""
    node_pools: NodePools | None = None
    """The nodes by labels and taints. Its untainted pools are the default for `resources` and `nodeRoom`."""
    elastic: ElasticPools | None = None
    """Nodes that an autoscaler can add, beyond those that exist."""
    quota_room: QuotaRoom | None = None
    """By namespace, how much more its pods may request."""
    endpoint: Endpoint | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source == "Agent" and (reported := self.model_fields_set & REPORTED_FIELDS):
            raise ValueError(f"{to_camel(min(reported))}: with source Agent, the agent reports this")
        return self


class DeclaredCluster(ClusterSpec):
    """A field that is given replaces the old one; one that is left out is kept."""

    name: DnsLabel


ADMIN_FIELDS = frozenset(ClusterPatch.model_fields)
REPORTED_FIELDS = frozenset(ClusterSpec.model_fields) - ADMIN_FIELDS - {"source", "id"}
"""The fields of a `ClusterSpec` that an agent reports, if there is one."""


class ClusterImport(Input):
    items: list[DeclaredCluster] = Field(max_length=limits.MAX_IMPORT_ITEMS)


class ImportResult(Model):
    created: int
    updated: int
    unchanged: int
    revision: int


class ClusterSetSpec(Input):
    description: str = Field(default="", max_length=1024)
    labels: Labels = Field(default_factory=dict)


class ClusterSet(Model):
    name: str
    description: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    revision: int
