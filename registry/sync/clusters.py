"""What a Cluster document means. Pure: it turns records into specs, and specs into the items of an import."""

from dataclasses import asdict
from typing import Any

from registry.fleet.origins import Statement
from registry.fleet.records import ClusterRecord, Quantities, StoredNodePool
from registry.membership.edits import awaits_agent
from registry.membership.importing import VERSION_CLAIM
from registry.schema.clusters import ADMIN_FIELDS, REPORTED_FIELDS, ClusterSpec, DeclaredCluster, Resources
from registry.schema.node_pools import NodeGroup, NodePool
from registry.schema.standing import is_drain
from registry.schema.taints import Taint


def spec_of_cluster(cluster: ClusterRecord, *, with_drain: bool = False) -> dict[str, Any]:
    """A drain is an operation under way. Were it exported, every later sync would drain the cluster again."""
    declared = cluster.source == "Declared" and not awaits_agent(cluster)
    said = {
        "id": cluster.id != cluster.name and cluster.id,
        "cluster_set": cluster.cluster_set,
        "labels": cluster.labels,
        "annotations": cluster.annotations,
        "taints": [each.replace(time_added=None) for each in cluster.taints if with_drain or not is_drain(each)],
        "endpoint": cluster.endpoint,
        "elastic": list(cluster.elastic),
    }
    fields = _without_empty(said) | (_reported(cluster) if declared else {})
    spec = ClusterSpec.model_construct(None, source="Declared" if declared else "Agent", **fields)
    return spec.model_dump(mode="json", exclude_unset=True)


def statements_in(spec: ClusterSpec) -> tuple[Statement, ...]:
    drain: tuple[Statement, ...] = ("Drain",) if any(map(is_drain, spec.taints or ())) else ()
    return (*drain, "Report") if spec.source == "Declared" or spec.model_fields_set & REPORTED_FIELDS else drain


def whole_item(
    name: str, spec: ClusterSpec, old: ClusterRecord | None, stated: tuple[Statement, ...]
) -> DeclaredCluster:
    """An import keeps what an item leaves out, so this one gives every field. `stated` is from the last sync."""
    fields = {field: getattr(spec, field) for field in (*ADMIN_FIELDS, "id")}
    fields["taints"] = _taints(spec.taints or [], old.taints if old else (), keep_drain="Drain" not in stated)
    declares = "Report" in statements_in(spec) or ("Report" in stated and spec.source is None)
    if not declares or (old and old.source == "Agent"):
        return DeclaredCluster.model_construct(None, name=name, source="Agent", **fields)
    defaults: dict[str, Any] = dict.fromkeys(REPORTED_FIELDS)
    defaults["kubernetes_version"] = (spec.claims or {}).get(VERSION_CLAIM)
    if spec.node_pools is not None:
        del defaults["resources"], defaults["node_room"]  # The import derives them from the pools.
    given = {field: getattr(spec, field) for field in spec.model_fields_set & REPORTED_FIELDS}
    return DeclaredCluster.model_construct(None, name=name, source="Declared", **fields | defaults | given)


def _taints(wanted: list[Taint], old: tuple[Taint, ...], *, keep_drain: bool) -> list[Taint]:
    if keep_drain and not any(map(is_drain, wanted)):
        wanted = [*wanted, *filter(is_drain, old)]
    place = {str(taint): number for number, taint in enumerate(old)}
    return sorted(wanted, key=lambda taint: place.get(str(taint), len(place)))  # Another order is no change.


def _reported(cluster: ClusterRecord) -> dict[str, Any]:
    fields = _without_empty({"claims": cluster.claims, "apis": list(cluster.apis)})
    if cluster.kubernetes_version != cluster.claims.get(VERSION_CLAIM):
        fields["kubernetes_version"] = cluster.kubernetes_version
    if cluster.quota_room is not None:
        fields["quota_room"] = cluster.quota_room
    if has_pools := cluster.node_pools is not None:
        fields["node_pools"] = list(map(_node_pool, cluster.node_pools or ()))
    if has_pools or cluster.allocatable or cluster.available:
        amounts = _without_empty({"allocatable": cluster.allocatable, "available": cluster.available})
        fields["resources"] = Resources.model_construct(None, **amounts)
    if has_pools or cluster.node_room is not None:
        fields["node_room"] = None if cluster.node_room is None else _node_groups(cluster.node_room)
    return fields


def _node_pool(pool: StoredNodePool) -> NodePool:
    fields = asdict(pool) | {"taints": list(pool.taints), "node_room": _node_groups(pool.node_room)}
    return NodePool.model_construct(None, **_without_empty(fields))


def _node_groups(groups: tuple[tuple[int, Quantities], ...]) -> list[NodeGroup]:
    return [NodeGroup.model_construct(count=count, free=free) for count, free in groups]


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
