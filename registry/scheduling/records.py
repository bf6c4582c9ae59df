"""How standing placements are stored."""

from datetime import datetime
from functools import cached_property
from typing import Any

from pydantic import Field, RootModel

from registry.fleet.view import Kind, Record
from registry.identity.callers import User
from registry.schema.standing import Placement, PlacementSpec, PlacementStatus


def placement_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


class StoredSpec(RootModel[dict[str, Any]]):
    """The body as it was PUT. Only a process that needs its rules pays for parsing them."""

    @cached_property
    def rules(self) -> PlacementSpec:
        return PlacementSpec.model_validate(self.root)


class PlacementRecord(Record):
    namespace: str
    name: str
    spec: StoredSpec
    cluster_sets: tuple[str, ...] | None
    """Those that its last writer could reach, narrowed by the spec's own. None is every set."""
    created_at: datetime
    created: int = 0
    """The revision at which it was created, which tells it from an earlier one of the same name."""
    edited: int
    """The revision of the last change of spec, which is the ETag."""

    status: PlacementStatus
    set_of: dict[str, str] = Field(default_factory=dict)
    """The cluster set of each chosen cluster."""
    decided: int = 0
    """The revision of the last change to the chosen clusters, their sets or their shares."""
    sized_for: dict[str, str] = Field(default_factory=dict)
    """The `requests` that the decisions were made for. They are not the spec's after an edit that cannot be met."""
    reserving: bool = False
    waiting_since: int | None = None
    """The revision at which it began to wait for somewhere to go."""
    failover_resumed_at: float = 0
    """When a pause last ended, from which `afterSeconds` counts anew."""

    @property
    def key(self) -> str:
        return placement_key(self.namespace, self.name)

    @property
    def rules(self) -> PlacementSpec:
        return self.spec.rules

    @property
    def shares(self) -> dict[str, int | None]:
        """The replicas on each chosen cluster; None where it has no `replicas`."""
        return {decision.cluster: decision.replicas for decision in self.status.decisions}

    def visible_to(self, user: User) -> bool:
        """Whole or not at all, since consumers delete what an answer omits."""
        return user.sees_namespace(self.namespace) and (
            user.cluster_sets is None
            or (self.cluster_sets is not None and user.cluster_sets.issuperset(self.cluster_sets))
        )

    def to_wire(self) -> Placement:
        return Placement.model_construct(
            name=self.name,
            namespace=self.namespace,
            spec=self.spec.root,
            status=self.status,
            created_at=self.created_at,
            revision=self.revision,
        )


PLACEMENT = Kind("Placement", PlacementRecord)
