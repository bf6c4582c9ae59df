"""What placement knows about one cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from registry.schema.clusters import Endpoint
from registry.schema.taints import Taint

NodeGroups = Sequence[tuple[int, Mapping[str, int]]]


@dataclass(slots=True)  # Not frozen, which makes loading a fleet slower.
class ClusterInfo:
    """The fleet keeps this object to know what to undo, so neither it nor what it holds may ever be changed."""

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
    """In milli, before reservations."""
    node_room: NodeGroups | None
    """Pairs of a number of nodes and what each has free, in milli. None where node sizes are unknown."""
    endpoint: Endpoint | None
