"""How clusters and cluster sets are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Literal, Self

from pydantic import Field

from registry.fleet.view import Kind, Record
from registry.schema import taints
from registry.schema.base import is_none, timestamp
from registry.schema.clusters import (
    Cluster,
    ClusterSet,
    Condition,
    Endpoint,
    Health,
    Membership,
    NodeGroup,
    PendingJoin,
    Resources,
    Source,
)
from registry.schema.node_pools import ElasticPool, NodePool
from registry.schema.pod_requests import Amounts, add
from registry.schema.quantities import format_resources, parse_resources
from registry.schema.taints import Taint

ConditionType = Literal[
    "Unreachable",
    "NotReady",
    "IdentityConflict",
    "IdentityChanged",
    "ClaimsRejected",
    "LabelsRejected",
    "ClockSkew",
    "CapacityIncomplete",
    "ServiceAccountKeysUnknown",
]
Quantities = dict[str, str]

_TAINT_OF_CONDITION = {
    "Unreachable": taints.UNREACHABLE_TAINT,
    "NotReady": taints.NOT_READY_TAINT,
    "IdentityConflict": taints.IDENTITY_CONFLICT_TAINT,
    "IdentityChanged": taints.IDENTITY_CONFLICT_TAINT,
}


@dataclass(frozen=True, slots=True)
class StoredNodePool:
    """A `NodePool` in less memory, which is not validated again each time that it is loaded."""

    labels: dict[str, str]
    varying_labels: dict[str, list[str | None]]
    more_labels: bool
    taints: tuple[Taint, ...]
    allocatable: Quantities
    available: Quantities
    node_room: tuple[tuple[int, Quantities], ...]
    usage: dict[str, Quantities]


class ClusterRecord(Record):
    """Admin-set and self-reported values are separate fields, and are merged only for reading."""

    name: str
    id: str
    cluster_set: str
    source: Source
    membership: Membership
    created_at: datetime
    created: int = 0
    """The revision that created it, which distinguishes it from an earlier cluster of the same name."""
    edited: int
    """The revision of the last change by an admin, which is the ETag."""
    described: int = 0
    """The revision of the last change to anything but resources and times, which change too often for some readers."""
    key_thumbprint: str | None = None
    pending_join: PendingJoin | None = Field(default=None, exclude_if=is_none)

    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    endpoint: Endpoint | None = None
    elastic: tuple[ElasticPool, ...] = ()

    reported_labels: dict[str, str] = Field(default_factory=dict)
    claims: dict[str, str] = Field(default_factory=dict)
    kubernetes_version: str | None = None
    apis: tuple[str, ...] = ()
    gateway: bool = False
    """Whether the agent runs with `--enable gateway`. It may be disconnected all the same."""
    allocatable: Quantities = Field(default_factory=dict)
    available: Quantities = Field(default_factory=dict)
    node_room: tuple[tuple[int, Quantities], ...] | None = None
    usage: dict[str, Quantities] = Field(default_factory=dict)
    """By placement, as `namespace/name`, from the same report as `available`."""
    node_pools: tuple[StoredNodePool, ...] | None = None
    """None where nothing is known of the nodes' labels and taints, as with an agent of 0.1.0."""
    reported_elastic: tuple[ElasticPool, ...] = ()
    quota_room: dict[str, Quantities] | None = None
    """By namespace, how much more its pods may request."""

    conditions: tuple[Condition, ...] = ()
    """Only abnormal conditions are present. Health and the registry's own taints are derived from them."""
    health_changed_at: datetime | None = None
    heard_at: float | None = None
    """The last heartbeat as of the last change of state. `HeartbeatTracker` has the later ones."""
    healthy_since: float | None = None
    """Set while the cluster is still NotReady but reports that it is healthy again."""

    def stored_at(self, revision: int, old: Self | None, now: float) -> Self:
        if old is None:
            return self.replace(revision=revision, created=revision, described=revision)
        return self.replace(
            revision=revision,
            described=old.described if _description(self) == _description(old) else revision,
            health_changed_at=old.health_changed_at if self.health == old.health else timestamp(now),
        )

    @property
    def health(self) -> Health:
        if self.source == "Declared":
            return "Unmonitored"
        if self.condition("Unreachable"):
            return "Unreachable"
        return "NotReady" if self.condition("NotReady") else "Ready"

    @property
    def all_labels(self) -> dict[str, str]:
        return self.reported_labels | self.labels if self.reported_labels else self.labels

    @property
    def effective_elastic(self) -> tuple[ElasticPool, ...]:
        """The admin's pools replace the agent's, since both may describe the same nodes."""
        return self.elastic or self.reported_elastic

    @property
    def all_taints(self) -> tuple[Taint, ...]:
        if not self.conditions:
            return self.taints
        own = {
            key: Taint(key=key, effect="NoSchedule", time_added=condition.last_transition_time)
            for condition in self.conditions
            if (key := _TAINT_OF_CONDITION.get(condition.type))
        }
        return (*self.taints, *own.values())

    def condition(self, type_: ConditionType) -> Condition | None:
        for condition in self.conditions:
            if condition.type == type_:
                return condition
        return None

    def with_condition(self, type_: ConditionType, reason: str, message: str, now: float) -> Self:
        old = self.condition(type_)
        since = old.last_transition_time if old else timestamp(now)
        new = Condition(type=type_, status="True", reason=reason, message=message, last_transition_time=since)
        others = self.without_condition(type_).conditions
        return self.replace(conditions=tuple(sorted((*others, new), key=lambda condition: condition.type)))

    def without_condition(self, *types: ConditionType) -> Self:
        kept = tuple(condition for condition in self.conditions if condition.type not in types)
        return self if len(kept) == len(self.conditions) else self.replace(conditions=kept)

    def to_wire(self) -> Cluster:
        """`lastSeen` is left unset: it changes with every heartbeat, so `ClusterIndex` fills it in."""
        return Cluster(
            name=self.name,
            id=self.id,
            cluster_set=self.cluster_set,
            source=self.source,
            membership=self.membership,
            health=self.health,
            labels=self.all_labels,
            reported_labels={key: value for key, value in self.reported_labels.items() if key not in self.labels},
            annotations=self.annotations,
            claims=self.claims,
            taints=list(self.all_taints),
            kubernetes_version=self.kubernetes_version,
            apis=list(self.apis),
            conditions=list(self.conditions),
            resources=Resources.model_construct(allocatable=self.allocatable, available=self.available),
            node_room=None
            if self.node_room is None
            else [NodeGroup.model_construct(count=count, free=free) for count, free in self.node_room],
            elastic=list(self.elastic) or None,
            endpoint=self.endpoint,
            gateway=self.gateway or None,
            key_thumbprint=self.key_thumbprint,
            pending_join=self.pending_join if self.membership == "Pending" else None,
            created_at=self.created_at,
            revision=self.revision,
        )


_CAPACITY = {"allocatable", "available", "node_room", "usage", "node_pools", "reported_elastic", "quota_room"}
_CHURNING = {"revision", "described", "heard_at", "healthy_since", *_CAPACITY}
_description = attrgetter(*ClusterRecord.model_fields.keys() - _CHURNING)


def stored_node_room(groups: list[NodeGroup] | None) -> tuple[tuple[int, Quantities], ...] | None:
    return None if groups is None else tuple((group.count, group.free) for group in groups)


def stored_node_pools(pools: Sequence[NodePool] | None) -> tuple[StoredNodePool, ...] | None:
    return None if pools is None else tuple(map(_stored_pool, pools))


def _stored_pool(pool: NodePool) -> StoredNodePool:
    available = pool.available
    if not available:
        total: Amounts = {}
        for group in pool.node_room:
            add(total, parse_resources(group.free), group.count)
        available = format_resources(total)
    return StoredNodePool(
        labels=pool.labels,
        varying_labels=pool.varying_labels,
        more_labels=pool.more_labels,
        taints=tuple(pool.taints),
        allocatable=pool.allocatable,
        available=available,
        node_room=tuple((group.count, group.free) for group in pool.node_room),
        usage=pool.usage,
    )


class ClusterSetRecord(Record):
    name: str
    description: str = ""
    labels: dict[str, str] = Field(default_factory=dict)

    def to_wire(self) -> ClusterSet:
        return ClusterSet.model_validate(self, from_attributes=True)


CLUSTER = Kind("Cluster", ClusterRecord)
CLUSTER_SET = Kind("ClusterSet", ClusterSetRecord)
