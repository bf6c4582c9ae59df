"""The permissions with which a work or job pool is applied on members, and who may therefore change it."""

from dataclasses import dataclass
from typing import Self

from registry.identity.callers import User
from registry.schema.errors import Forbidden

ClusterSets = tuple[str, ...] | None
"""None is every set."""


def can_access_sets(user: User, cluster_sets: ClusterSets) -> bool:
    return user.cluster_sets is None or (cluster_sets is not None and user.cluster_sets.issuperset(cluster_sets))


@dataclass(frozen=True, slots=True)
class Permissions:
    """Those of whoever wrote a work or pool. Records store them in a field called `rights`."""

    privileged: bool
    """Applied with the agent's own RBAC, not a team's. Never for an admin who is limited to namespaces."""
    cluster_sets: ClusterSets

    @classmethod
    def of(cls, user: User) -> Self:
        sets = None if user.cluster_sets is None else tuple(sorted(user.cluster_sets))
        return cls(user.has("admin") and user.namespaces is None, sets)

    def cover(self, other: "Permissions") -> bool:
        """Whether these allow everything that the other allows."""
        return self.privileged >= other.privileged and (
            self.cluster_sets is None
            or (other.cluster_sets is not None and set(other.cluster_sets) <= set(self.cluster_sets))
        )

    def include_set(self, cluster_set: str) -> bool:
        return self.cluster_sets is None or cluster_set in self.cluster_sets

    def held_by(self, user: User) -> bool:
        return user.has("scheduler") and Permissions.of(user).cover(self)

    def require_of(self, user: User, what: str) -> None:
        """Raise `Forbidden` unless the user has at least these permissions."""
        if self.privileged and not Permissions.of(user).privileged:
            raise Forbidden(f"{what} runs with admin permissions, so changing it needs an admin", code="NeedsAdmin")
        if not self.held_by(user):
            raise Forbidden(f"{what} reaches cluster sets that this token does not")
