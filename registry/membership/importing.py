"""Imports what an admin says of clusters, above all of those with no agent. An import is all or nothing."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from registry.fleet.cluster_index import ClusterIndex
from registry.fleet.fleet import Fleet
from registry.fleet.records import CLUSTER, ClusterRecord, StoredNodePool, stored_node_pools, stored_node_room
from registry.fleet.transaction import Transaction
from registry.fleet.upgrades import check_added_fields
from registry.identity.callers import User
from registry.membership.administration import Administration, store_edit
from registry.membership.cluster_sets import require_usable_set
from registry.membership.edits import admin_taints, awaits_agent, refuse_reserved
from registry.schema.base import timestamp
from registry.schema.clusters import ClusterImport, DeclaredCluster, ImportResult, Resources
from registry.schema.errors import Conflict, Invalid
from registry.schema.limits import MAX_NODE_GROUPS
from registry.schema.names import DEFAULT_CLUSTER_SET
from registry.schema.node_groups import FrozenAmounts, group_pools
from registry.schema.pod_requests import Amounts, add
from registry.schema.quantities import format_resources, parse_resources

VERSION_CLAIM = "kubeversion.open-cluster-management.io"


class Importer:
    def __init__(self, fleet: Fleet, cluster_index: ClusterIndex, administration: Administration) -> None:
        self._administration = administration
        self._fleet = fleet
        self._clusters = cluster_index.clusters
        self._name_by_id = cluster_index.name_by_id

    async def run(self, request: ClusterImport, user: User) -> ImportResult:
        _refuse_repeats("name", [item.name for item in request.items])

        def decide(tx: Transaction) -> ImportResult:
            outcomes = Counter(
                self.stage(tx, f"items[{number}]", item, user, "import") for number, item in enumerate(request.items)
            )
            _refuse_repeats("id", [change.new.id for change in tx.changes if change.kind is CLUSTER and change.new])
            return ImportResult(
                created=outcomes["created"],
                updated=outcomes["updated"],
                unchanged=outcomes["unchanged"],
                revision=tx.revision,
            )

        return await self._fleet.write(decide)

    def stage(self, tx: Transaction, where: str, item: DeclaredCluster, user: User, action: str) -> str:
        """Returns `created`, `updated` or `unchanged`. `action` is for the audit trail."""
        check_added_fields(tx, item)
        old = self._clusters.get(item.name)
        self._refuse_clashes(where, item, old, user)
        cluster_set = item.cluster_set or (old.cluster_set if old else DEFAULT_CLUSTER_SET)
        require_usable_set(tx, user, cluster_set, f"{where}.clusterSet")
        if old:
            moved = self._administration.move(tx, old, cluster_set, user) if old.source == "Agent" else old
            new = edited_by(moved, where, item, tx.now)
            return "unchanged" if store_edit(tx, old, new, user.actor, action) is old else "updated"
        cluster = ClusterRecord(
            name=item.name,
            id=item.id or item.name,
            cluster_set=cluster_set,
            source="Declared",
            membership="Pending" if item.source == "Agent" else "Member",
            created_at=timestamp(tx.now),
            edited=tx.revision + 1,
            **_given_fields(where, item, None, tx.now),
        )
        tx.put(CLUSTER, item.name, cluster)
        tx.audit(user.actor, action, "created")
        return "created"

    def _refuse_clashes(self, where: str, item: DeclaredCluster, old: ClusterRecord | None, user: User) -> None:
        if old and not user.sees_set(old.cluster_set):
            raise Conflict(f"{where}.name: {item.name} is taken", code="NameTaken")
        if old and old.source == "Agent" and item.source != "Agent":
            raise Conflict(f"{where}.name: cluster {item.name} has an agent, which reports for it", code="HasAgent")
        cluster_id = _id_after(where, item, old)
        if (holder := self._name_by_id.get(cluster_id, item.name)) != item.name:
            by = f" by cluster {holder}" if user.sees_set(self._clusters[holder].cluster_set) else ""
            raise Conflict(f"{where}.id: {cluster_id} is taken{by}", code="IdTaken")


def edited_by(old: ClusterRecord, where: str, item: DeclaredCluster, now: float) -> ClusterRecord:
    return old.replace(
        id=_id_after(where, item, old),
        cluster_set=item.cluster_set or old.cluster_set,
        membership="Member" if awaits_agent(old) and item.source != "Agent" else old.membership,
        **_given_fields(where, item, old, now),
    )


def _id_after(where: str, item: DeclaredCluster, old: ClusterRecord | None) -> str:
    if old is None or (awaits_agent(old) and "id" in item.model_fields_set):
        return item.id or item.name
    if item.id not in (None, old.id):
        raise Conflict(f"{where}.id: cluster {item.name} has id {old.id}; remove it to change that", code="IdFixed")
    return old.id


def _given_fields(where: str, item: DeclaredCluster, old: ClusterRecord | None, now: float) -> dict[str, Any]:
    refuse_reserved(f"{where}.labels", item.labels or ())
    given = item.model_fields_set
    fields: dict[str, Any] = {name: getattr(item, name) or {} for name in given & {"labels", "annotations", "claims"}}
    if "taints" in given:
        fields["taints"] = admin_taints(f"{where}.taints", item.taints or (), old.taints if old else (), now)
    if "node_pools" in given:
        fields["node_pools"] = stored_node_pools(item.node_pools)
        if item.node_pools is not None:
            fields |= _of_untainted(fields["node_pools"])
    if "elastic" in given:
        fields["elastic"] = tuple(item.elastic or ())
    if "quota_room" in given:
        fields["quota_room"] = item.quota_room
    if "resources" in given:
        fields |= dict(item.resources or Resources())
    if "node_room" in given:
        fields["node_room"] = stored_node_room(item.node_room)
    if "apis" in given:
        fields["apis"] = tuple(item.apis or ())
    if "endpoint" in given:
        fields["endpoint"] = item.endpoint
    if "kubernetes_version" in given:
        fields["kubernetes_version"] = item.kubernetes_version
    elif "claims" in given and (old is None or old.kubernetes_version == old.claims.get(VERSION_CLAIM)):
        fields["kubernetes_version"] = fields["claims"].get(VERSION_CLAIM, old and old.kubernetes_version)
    return fields


def _of_untainted(pools: Sequence[StoredNodePool]) -> dict[str, Any]:
    """The totals and node groups that an agent would report beside these pools."""
    allocatable: Amounts = {}
    available: Amounts = {}
    shapes: Counter[FrozenAmounts] = Counter()
    for pool in pools:
        if all(taint.effect == "PreferNoSchedule" for taint in pool.taints):
            add(allocatable, parse_resources(pool.allocatable))
            add(available, parse_resources(pool.available))
            for count, free in pool.node_room:
                shapes[tuple(parse_resources(free).items())] += count
    return {
        "allocatable": format_resources(allocatable),
        "available": format_resources(available),
        "node_room": stored_node_room(group_pools([shapes], MAX_NODE_GROUPS)[0]),
    }


def _refuse_repeats(field: str, values: list[str]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise Invalid(f"items: {count} clusters have the {field} {value}")
