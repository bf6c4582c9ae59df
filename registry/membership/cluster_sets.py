"""Creates, updates and deletes cluster sets, the groups of clusters on which permissions are granted."""

from registry.fleet.cluster_index import ClusterIndex
from registry.fleet.dry_run import DryRun
from registry.fleet.fleet import Fleet
from registry.fleet.origins import forget_origin
from registry.fleet.preconditions import check_if_match
from registry.fleet.records import CLUSTER_SET, ClusterSetRecord
from registry.fleet.transaction import Transaction
from registry.identity.callers import User
from registry.membership.records import JOIN_TOKEN
from registry.schema.base import quote
from registry.schema.clusters import ClusterSetSpec
from registry.schema.errors import Conflict, Invalid, NotFound
from registry.schema.names import DEFAULT_CLUSTER_SET


def require_usable_set(tx: Transaction, user: User, name: str, field: str) -> None:
    user.require_set(name)
    if tx.get(CLUSTER_SET, name) is None:
        raise Invalid(
            f"{field}: there is no cluster set {name}; create it with PUT /v1/clustersets/{name}",
            code="UnknownClusterSet",
        )


class ClusterSets:
    def __init__(self, fleet: Fleet, cluster_index: ClusterIndex) -> None:
        self._fleet = fleet
        self._columns = cluster_index.columns
        self._join_tokens = fleet.table(JOIN_TOKEN)
        self.sets = fleet.table(CLUSTER_SET)

    def get(self, name: str, user: User) -> ClusterSetRecord:
        if name not in self.sets or not user.sees_set(name):
            raise NotFound(f"there is no cluster set {quote(name)}")
        return self.sets[name]

    async def ensure_default(self) -> None:
        def decide(tx: Transaction) -> None:
            if DEFAULT_CLUSTER_SET not in self.sets:
                tx.put(CLUSTER_SET, DEFAULT_CLUSTER_SET, ClusterSetRecord(name=DEFAULT_CLUSTER_SET))

        await self._fleet.write(decide)

    async def put(
        self, name: str, spec: ClusterSetSpec, user: User, if_match: str | None, dry_run: DryRun | None = None
    ) -> ClusterSetRecord:
        def decide(tx: Transaction) -> ClusterSetRecord:
            user.require_set(name)
            old = self.sets.get(name)
            check_if_match(if_match, old.revision if old else None)
            stored = tx.put(CLUSTER_SET, name, ClusterSetRecord(name=name, **dict(spec)))
            tx.audit(user.actor, "update" if old else "create")
            return stored

        return await (dry_run or self._fleet).write(decide)

    async def delete(self, name: str, user: User, if_match: str | None, dry_run: DryRun | None = None) -> None:
        def decide(tx: Transaction) -> None:
            check_if_match(if_match, self.get(name, user).revision)
            if name == DEFAULT_CLUSTER_SET:
                raise Conflict("the cluster set default always exists", code="ClusterSetInUse")
            if held := self._columns.select(cluster_sets=[name], limit=1):
                raise Conflict(f"cluster set {name} still holds clusters, such as {held[0]}", code="ClusterSetInUse")
            for token in self._join_tokens.values():
                if token.cluster_set == name:
                    tx.delete(JOIN_TOKEN, token.id)
            tx.delete(CLUSTER_SET, name)
            tx.audit(user.actor, "delete")
            forget_origin(tx, "ClusterSet", name)

        await (dry_run or self._fleet).write(decide)
