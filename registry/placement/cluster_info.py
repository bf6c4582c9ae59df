"""What placement knows about one cluster, like kube-scheduler's `NodeInfo`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from registry.schema.clusters import Endpoint
from registry.schema.taints import Taint

NodeGroups = Sequence[tuple[int, Mapping[str, int]]]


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
