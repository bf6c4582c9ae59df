"""What placement knows about one cluster, like kube-scheduler's `NodeInfo`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from registry.schema.clusters import Endpoint
from registry.schema.taints import Taint

NodeGroups = Sequence[tuple[int, Mapping[str, int]]]
PoolState = Literal["Existing", "Elastic", "Unknown"]


@dataclass(slots=True)
class Pool:
    """Nodes that are alike in labels and taints. `registry/schema/node_pools.py` has the meaning of each field."""

    state: PoolState
    """`Unknown` stands for all the untainted nodes of a cluster that reports no pools."""
    available: Mapping[str, int]
    groups: NodeGroups
    labels: Mapping[str, str] = field(default_factory=dict)
    varying_labels: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    """In an elastic pool, the values that the autoscaler can choose."""
    more_labels: bool = False
    taints: Sequence[Taint] = ()
    resources: Sequence[str] = ()
    """Those that its nodes have, even if none is free."""
    usage: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """As quantities, since only a resize reads it."""


@dataclass(slots=True)  # Not frozen, which makes loading a fleet slower.
class ClusterInfo:
    """Never change one, or anything in it: the columns compare it with its successor to see what to update.

    Each attribute must be declared by a filter or in `inputs.py`.
    """

    name: str
    cluster_set: str
    membership: str
    health: str
    labels: Mapping[str, str]
    claims: Mapping[str, str]
    taints: Sequence[Taint]
    kubernetes_version: str | None
    apis: Sequence[str]
    available: Mapping[str, int]
    """In milli-units, before reservations."""
    node_room: NodeGroups | None
    """Pairs of a number of nodes and what each has free, in milli-units. None where node sizes are unknown."""
    endpoint: Endpoint | None
    node_pools: Sequence[Pool] | None = None
    """None where the labels and taints of nodes are unknown."""
    elastic: Sequence[Pool] = ()
    quota_room: Mapping[str, Mapping[str, int]] | None = None
    """By namespace, what its ResourceQuotas leave, before reservations."""
