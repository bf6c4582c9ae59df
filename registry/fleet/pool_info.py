"""A cluster record's pools and quotas, as placement reads them."""

from collections.abc import Mapping

from registry.fleet.records import ClusterRecord, StoredNodePool
from registry.placement.capacity.matching import pool_of_groups
from registry.placement.cluster_info import Pool
from registry.schema.node_pools import HOSTNAME_LABEL, NEW_HOSTNAME, ElasticPool
from registry.schema.node_rules import NODE_NAME
from registry.schema.quantities import MAX_MILLI, parse_resources


def node_pools_of(cluster: ClusterRecord) -> list[Pool] | None:
    return None if cluster.node_pools is None else list(map(existing_pool, cluster.node_pools))


def elastic_of(cluster: ClusterRecord) -> tuple[Pool, ...]:
    return tuple(map(elastic_pool, cluster.effective_elastic))


def quota_room_of(cluster: ClusterRecord) -> Mapping[str, Mapping[str, int]] | None:
    return {name: parse_resources(left) for name, left in cluster.quota_room.items()} if cluster.quota_room else None


def existing_pool(pool: StoredNodePool) -> Pool:
    varying = pool.varying_labels
    if NODE_NAME not in pool.labels and NODE_NAME not in varying:
        varying = varying | {NODE_NAME: []}  # Every node has a name, so one that is not reported is unknown.
    return pool_of_groups(
        "Existing",
        parse_resources(pool.available),
        [(count, parse_resources(free)) for count, free in pool.node_room],
        labels=pool.labels,
        varying_labels=varying,
        more_labels=pool.more_labels,
        taints=pool.taints,
        resources=tuple(name for name, amount in parse_resources(pool.allocatable).items() if amount),
        usage=pool.usage,
    )


def elastic_pool(pool: ElasticPool) -> Pool:
    node = parse_resources(pool.allocatable)
    names = {key: (NEW_HOSTNAME,) for key in (HOSTNAME_LABEL, NODE_NAME) if key not in pool.labels}
    return pool_of_groups(
        "Elastic",
        {name: min(amount * pool.max_nodes, MAX_MILLI) for name, amount in node.items()},
        [(pool.max_nodes, node)] if pool.max_nodes else [],
        labels=pool.labels,
        varying_labels={**names, **pool.label_choices},
        taints=pool.taints,
    )
