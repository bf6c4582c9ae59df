"""A cluster's room: what is free, what is reserved and by whom, and what an autoscaler can add."""

from pydantic import Field

from registry.schema.base import Model
from registry.schema.node_pools import ElasticPool
from registry.schema.taints import Taint


class Holder(Model):
    """A standing placement, with its job pools, that has pods or a reservation here."""

    placement: str | None
    """As `namespace/name`. Null for all those together whose namespaces the caller may not see."""
    running: dict[str, str]
    """What its bound pods request."""
    reserved: dict[str, str]
    """What it has been promised beyond that."""


class PoolRoom(Model):
    labels: dict[str, str]
    varying_labels: dict[str, list[str | None]]
    more_labels: bool
    taints: list[Taint]
    nodes: int | None
    """Null where only the cluster's totals are known."""
    allocatable: dict[str, str]
    reserved: dict[str, str]
    """A reservation shows in every pool that its pods could use, since they may land in any of them."""
    free: dict[str, str]
    """What neither pods nor reservations take."""
    holders: list[Holder]


class ClusterRoom(Model):
    """The totals cover all pools, tainted ones too."""

    name: str
    allocatable: dict[str, str]
    reserved: dict[str, str]
    """Promised to placements and job pools, and not yet taken by their pods."""
    free: dict[str, str]
    """What neither pods nor reservations take."""
    elastic: dict[str, str]
    """What an autoscaler can add, less the reservations that the present nodes cannot hold."""
    holders: list[Holder] = Field(default_factory=list)
    pools: list[PoolRoom] = Field(default_factory=list)
    """A cluster that reports no node pools has one, of its untainted nodes."""
    elastic_pools: list[ElasticPool] = Field(default_factory=list)
    quota_room: dict[str, dict[str, str]] = Field(default_factory=dict)
    """What ResourceQuotas leave, for each namespace that has any and that the caller may see."""
