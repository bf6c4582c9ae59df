"""Authenticated callers and their permissions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from registry.schema.access import Role
from registry.schema.errors import Forbidden

Access = Literal["anyone", "agent", "member", "viewer", "scheduler", "admin", "owner"]
"""What a route requires. An `agent` holds a cluster's key, and a `member` is one whose cluster was approved.
Each role includes those before it, and an `owner` is an admin with no limit on cluster sets or namespaces."""

_ACCESS_OF_ROLE: dict[Role, frozenset[Access]] = {
    "viewer": frozenset({"viewer"}),
    "scheduler": frozenset({"viewer", "scheduler"}),
    "admin": frozenset({"viewer", "scheduler", "admin"}),
}


@dataclass(frozen=True, slots=True)
class User:
    """A person or program with a role. None for `cluster_sets` or `namespaces` means all of them."""

    name: str
    actor: str
    """How the audit trail names it; unique among callers."""
    role: Role
    cluster_sets: frozenset[str] | None = None
    namespaces: frozenset[str] | None = None
    only_gateway_of: str | None = None
    """Set for a gateway token: the cluster whose gateway is all that it may call."""

    @property
    def is_owner(self) -> bool:
        return self.role == "admin" and self.cluster_sets is None and self.namespaces is None

    def has(self, access: Access) -> bool:
        return self.is_owner if access == "owner" else access in _ACCESS_OF_ROLE[self.role]

    def sees_set(self, cluster_set: str) -> bool:
        return self.cluster_sets is None or cluster_set in self.cluster_sets

    def sees_namespace(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def require_set(self, cluster_set: str) -> None:
        if not self.sees_set(cluster_set):
            raise Forbidden(f"this token does not reach cluster set {cluster_set}")

    def require_namespace(self, namespace: str) -> None:
        if not self.sees_namespace(namespace):
            raise Forbidden(f"this token does not reach namespace {namespace}")


@dataclass(frozen=True, slots=True)
class Agent:
    """The holder of a cluster's key. It can act only as that cluster."""

    name: str
    key_thumbprint: str
    admitted: bool
    epoch: int
    run: str

    @property
    def actor(self) -> str:
        return f"cluster:{self.name}"

    def has(self, access: Access) -> bool:
        return access == "agent" or (access == "member" and self.admitted)


Caller = User | Agent


def limit_to(names: Iterable[str] | None) -> frozenset[str] | None:
    return None if names is None else frozenset(names)
