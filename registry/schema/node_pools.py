"""A cluster's nodes in pools: those that exist, those that an autoscaler can add, and what quotas leave of them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Protocol

from pydantic import AfterValidator, Field

from registry.schema import limits
from registry.schema.base import Count, Flag, Input, PositiveCount, is_empty
from registry.schema.names import DnsLabel, LabelKey, Labels, LabelValue
from registry.schema.quantities import ResourceList
from registry.schema.selectors import Requirement
from registry.schema.taints import Taints

HOSTNAME_LABEL = "kubernetes.io/hostname"
NEW_HOSTNAME = "(new)"  # Not a label value, so no selector names it.

Usage = Annotated[dict[Annotated[str, Field(max_length=127)], ResourceList], Field(max_length=limits.MAX_USAGE_ENTRIES)]
LabelValues = Annotated[
    dict[LabelKey, Annotated[list[LabelValue | None], Field(max_length=limits.MAX_POOL_LABEL_VALUES)]],
    Field(max_length=limits.MAX_LABELS),
]


class NodeGroup(Input):
    """`count` nodes that each have at least `free`. A resource that is not named is one they lack."""

    count: PositiveCount
    free: ResourceList


class NodePool(Input):
    """Ready, uncordoned nodes that have the same taints and similar labels.

    A label key that is named in neither `labels` nor `varyingLabels` is on none of them, unless `moreLabels` is set.
    """

    labels: Labels = Field(default_factory=dict)
    """The labels that every node has, with this value."""
    varying_labels: LabelValues = Field(default_factory=dict, exclude_if=is_empty)
    """For a key on which the nodes differ, every value that occurs, with null if some lack the key. An empty list
    means that the values are unknown, as for the host names of a large pool."""
    more_labels: Flag = Field(default=False, exclude_if=is_empty)
    """Whether keys were left out to keep the report small. Nothing is then known of a key that is not named."""
    taints: Taints = Field(default_factory=list)
    allocatable: ResourceList = Field(default_factory=dict)
    """Of all nodes together."""
    available: ResourceList = Field(default_factory=dict)
    """Of all nodes together. Default: the sum of `nodeRoom`."""
    node_room: list[NodeGroup] = Field(min_length=1, max_length=limits.MAX_NODE_GROUPS)
    """Free capacity on single nodes, roomiest first. Each node is in one group."""
    usage: Usage = Field(default_factory=dict, exclude_if=is_empty)
    """The part of the cluster's `usage` that is on these nodes, by `namespace/name` of the placement."""


class ElasticPool(Input):
    """Nodes that an autoscaler can add, beyond those that exist."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9.-]{0,253}$")] = Field(default="", exclude_if=is_empty)
    """Only for display."""
    labels: Labels = Field(default_factory=dict)
    """The labels of a new node. It has no others, but for those in `labelChoices` and its host name."""
    label_choices: LabelValues = Field(default_factory=dict, exclude_if=is_empty)
    """For a key whose value the autoscaler chooses to suit the pod, the values that it can choose. An empty list
    means that they are unknown."""
    taints: Taints = Field(default_factory=list)
    allocatable: ResourceList = Field(min_length=1)
    """What one new node has free, after its DaemonSets. Without `pods`, it takes any number of them."""
    max_nodes: Count
    """How many more nodes can be added."""


class PoolLabels(Protocol):
    """The labels of a `NodePool`, on the wire or as stored."""

    @property
    def labels(self) -> Mapping[str, str]: ...
    @property
    def varying_labels(self) -> Mapping[str, Sequence[str | None]]: ...
    @property
    def more_labels(self) -> bool: ...


def values_in(pool: PoolLabels, key: str) -> Sequence[str | None]:
    """The values of a label on a pool's nodes, with None for a node that lacks it. Empty if they are unknown."""
    if key in pool.labels:
        return (pool.labels[key],)
    return pool.varying_labels.get(key, () if pool.more_labels else (None,))


def all_match(pool: PoolLabels, requirement: Requirement) -> bool:
    """Whether every node is known to meet the requirement. Only then does the pool give room."""
    values = values_in(pool, requirement.key)
    return bool(values) and all(map(requirement.matches, values))


def some_may_match(pool: PoolLabels, requirement: Requirement) -> bool:
    """Whether any node might meet the requirement. A reserved pod could then land in the pool."""
    values = values_in(pool, requirement.key)
    return not values or any(map(requirement.matches, values))


def choices_in(pool: ElasticPool, key: str) -> Sequence[str | None]:
    """The values that a label can be given on a new node, with None for no label. Empty if they are unknown."""
    if key in pool.labels:
        return (pool.labels[key],)
    return pool.label_choices.get(key, (NEW_HOSTNAME if key == HOSTNAME_LABEL else None,))


def label_bytes(labels: Mapping[str, str], several: Mapping[str, Sequence[str | None]]) -> int:
    """The length of all keys and values, which is what `MAX_POOL_LABEL_BYTES` bounds."""
    return sum(len(key) + len(value) for key, value in labels.items()) + sum(
        len(key) + sum(len(value or "") + 1 for value in values) for key, values in several.items()
    )


def _check_labels(pools: list[tuple[Mapping[str, str], Mapping[str, Sequence[str | None]]]]) -> None:
    if sum(label_bytes(*pool) for pool in pools) > limits.MAX_POOL_LABEL_BYTES:
        raise ValueError(f"the labels of all pools may hold at most {limits.MAX_POOL_LABEL_BYTES} bytes")
    for labels, several in pools:
        if twice := labels.keys() & several.keys():
            raise ValueError(f"label {min(twice)} is given both with one value and with a list of values")


def _check_node_pools(pools: list[NodePool]) -> list[NodePool]:
    _check_labels([(pool.labels, pool.varying_labels) for pool in pools])
    if sum(len(pool.node_room) for pool in pools) > limits.MAX_POOL_GROUPS:
        raise ValueError(f"all pools together may have at most {limits.MAX_POOL_GROUPS} groups in nodeRoom")
    if sum(len(pool.usage) for pool in pools) > limits.MAX_POOL_USAGE_ENTRIES:
        raise ValueError(f"all pools together may have at most {limits.MAX_POOL_USAGE_ENTRIES} entries in usage")
    _check_resource_names(
        [
            amounts
            for pool in pools
            for amounts in (pool.allocatable, pool.available, *(group.free for group in pool.node_room))
        ]
    )
    return pools


def _check_elastic_pools(pools: list[ElasticPool]) -> list[ElasticPool]:
    _check_labels([(pool.labels, pool.label_choices) for pool in pools])
    _check_resource_names([pool.allocatable for pool in pools])
    return pools


def _check_quotas(quotas: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    if sum(map(len, quotas.values())) > limits.MAX_QUOTA_AMOUNTS:
        raise ValueError(f"all namespaces together may have at most {limits.MAX_QUOTA_AMOUNTS} amounts")
    return quotas


def _check_resource_names(amounts: list[dict[str, str]]) -> None:
    if len(set[str]().union(*amounts)) > limits.MAX_RESOURCE_NAMES:
        raise ValueError(f"all pools together may name at most {limits.MAX_RESOURCE_NAMES} resources")


NodePools = Annotated[list[NodePool], Field(max_length=limits.MAX_NODE_POOLS), AfterValidator(_check_node_pools)]
ElasticPools = Annotated[
    list[ElasticPool], Field(max_length=limits.MAX_ELASTIC_POOLS), AfterValidator(_check_elastic_pools)
]
QuotaRoom = Annotated[
    dict[DnsLabel, ResourceList], Field(max_length=limits.MAX_QUOTA_NAMESPACES), AfterValidator(_check_quotas)
]
"""By namespace, how much more its pods may request, `pods` included. What is not named has no quota."""
