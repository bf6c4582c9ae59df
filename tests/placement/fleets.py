"""Builders for fleets and queries."""

from dataclasses import replace
from datetime import UTC, datetime

from registry.fleet.pool_info import elastic_pool, existing_pool
from registry.fleet.records import stored_node_pools
from registry.placement.capacity.matching import gives_room, total_of
from registry.placement.engine import place
from registry.placement.index.columns import ClusterInfo, FleetColumns, FleetReader
from registry.placement.references import NO_REFERENCES
from registry.schema.node_pools import ElasticPool, NodePool
from registry.schema.placement import PlacementQuery
from registry.schema.quantities import parse_resources
from registry.schema.taints import Taint

NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)


def cluster(name, labels=None, *, free=None, nodes=None, taints=(), **others):
    facts = {
        "cluster_set": "default",
        "membership": "Member",
        "health": "Ready",
        "claims": {},
        "kubernetes_version": None,
        "apis": (),
        "available": parse_resources(free or {}),
        "endpoint": None,
    }
    return ClusterInfo(
        name=name,
        labels=labels or {},
        taints=[Taint.model_validate(taint) for taint in taints],
        node_room=None if nodes is None else [(count, parse_resources(each)) for count, each in nodes],
        **facts | others,
    )


def pool(*groups, **fields):
    """Each group is a number of nodes and what each has free. `fields` are as on the wire."""
    node_room = [{"count": count, "free": free} for count, free in groups]
    [stored] = stored_node_pools([NodePool.model_validate({"nodeRoom": node_room, **fields})])
    return existing_pool(stored)


def elastic(max_nodes, allocatable, **fields):
    return elastic_pool(ElasticPool.model_validate({"maxNodes": max_nodes, "allocatable": allocatable, **fields}))


def pooled(name, *pools, **others):
    """With the totals and node groups of its untainted pools, as an agent reports them."""
    untainted = [each for each in pools if gives_room(each, None)]
    totals = total_of(each.available for each in untainted)
    nodes = [group for each in untainted for group in each.groups]
    return replace(cluster(name, node_pools=pools, available=totals, **others), node_room=nodes)


def declared(item):
    """From an item of an import."""
    return cluster(
        item["name"],
        item["labels"],
        free=item["resources"]["available"],
        taints=item["taints"],
        claims=item["claims"],
        kubernetes_version=item["claims"]["kubeversion.open-cluster-management.io"],
    )


def fleet_of(clusters):
    fleet = FleetColumns()
    for facts in clusters:
        fleet.put(facts)
    return fleet


def ask(fleet, now=NOW, visible_sets=None, references=NO_REFERENCES, **query):
    if not isinstance(fleet, FleetReader):
        fleet = fleet_of(fleet)
    return place(
        fleet,
        PlacementQuery.model_validate(query),
        now=now,
        revision=7,
        visible_sets=visible_sets,
        references=references,
    )


def shares(answer):
    return {decision.cluster: decision.replicas for decision in answer.decisions}


def as_current(placed):
    return [{"cluster": name, "replicas": replicas} for name, replicas in placed.items()]


def reasons(answer):
    return {verdict.cluster: verdict.reason for verdict in answer.explanation}
