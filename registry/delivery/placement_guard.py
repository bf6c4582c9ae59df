"""An admission check on placements. Whoever edits one decides where its works and pools, and their Secrets, go."""

from registry.delivery.authorization import Permissions
from registry.delivery.indexes import WorkIndexes
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.records import pool_key
from registry.identity.callers import User
from registry.scheduling.records import placement_key
from registry.schema.errors import Forbidden


class PlacementGuard:
    """Keeps a team from redirecting a work or pool that runs with admin permissions."""

    def __init__(self, works: WorkIndexes, pools: PoolIndexes) -> None:
        self._works = works
        self._pools = pools.pools

    def check(self, namespace: str, name: str, user: User) -> None:
        if not Permissions.of(user).privileged and self._has_privileged_workloads(namespace, name):
            raise Forbidden(
                f"placement {name} says where an admin's work or job pool runs, so changing it needs an admin",
                code="NeedsAdmin",
            )

    def _has_privileged_workloads(self, namespace: str, name: str) -> bool:
        works = self._works.works_by_placement.get(placement_key(namespace, name), ())
        return any(self._works.works[key].rights.privileged for key in works) or any(
            pool.placement == name and pool.origin.rights.privileged and pool.phase in ("Running", "Paused")
            for _, pool in self._pools.scan(prefix=pool_key(namespace, ""))
        )
