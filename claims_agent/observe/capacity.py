"""Computes a cluster's allocatable and free capacity from one snapshot of its nodes, pods and devices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from claims_agent.observe.nodes import Node
from claims_agent.observe.pods import Pod
from claims_agent.observe.pools import Pool
from registry.schema import limits
from registry.schema.clusters import NodeGroup, Resources
from registry.schema.names import is_label_key
from registry.schema.node_groups import group_nodes, group_pools
from registry.schema.node_pools import NodePool
from registry.schema.pod_requests import Amounts, add, sum_of
from registry.schema.quantities import format_resources

_CORE_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")


class NodeDevices(NamedTuple):
    """One node's devices from dynamic resource allocation, by the extended resource that they back."""

    total: Amounts
    unallocated: Amounts


@dataclass(frozen=True)
class Capacity:
    resources: Resources
    node_room: list[NodeGroup]
    usage: dict[str, dict[str, str]]
    node_pools: list[NodePool]


def measure(
    nodes: Mapping[str, Node], pods: Iterable[Pod], pools: list[Pool], devices: Mapping[str, NodeDevices]
) -> Capacity:
    allocatable = {name: dict(node.allocatable) for name, node in nodes.items() if node.schedulable}
    unallocated = _add_devices(allocatable, devices)
    free = {name: dict(amounts) for name, amounts in allocatable.items()}
    pool_of = {name: number for number, pool in enumerate(pools) for name in pool.nodes}
    usage: dict[str, Amounts] = defaultdict(dict)
    usage_by_pool: dict[tuple[str, int], Amounts] = defaultdict(dict)
    for pod in pods:
        node_free = free.get(pod.node, {})
        for resource, amount in pod.requests:
            if resource in node_free:
                # Clamped, so that an overcommitted node does not reduce the other nodes' free capacity.
                node_free[resource] = max(node_free[resource] - amount, 0)
        if pod.placement:
            add(usage[pod.placement], dict(pod.requests))
            if pod.node in pool_of:
                add(usage_by_pool[pod.placement, pool_of[pod.node]], dict(pod.requests))
    # Claims also take devices for pods that request no extended resource.
    for (name, resource), amount in unallocated.items():
        free[name][resource] = min(free[name][resource], amount)

    untainted = [name for name in free if not nodes[name].taints]
    total = sum_of(allocatable[name] for name in untainted)
    names = reportable_names(total)
    free_by_node = [_only(names, free[name]) for name in untainted]
    return Capacity(
        resources=Resources(
            allocatable=format_resources(_only(names, total)), available=format_resources(sum_of(free_by_node))
        ),
        node_room=group_nodes(free_by_node),
        # A placement beyond the limit counts both as pods and as a reservation, which only understates free capacity.
        usage={
            placement: _formatted(amounts) for placement, amounts in sorted(usage.items())[: limits.MAX_USAGE_ENTRIES]
        },
        node_pools=_measure_pools(pools, allocatable, free, usage_by_pool),
    )


def _add_devices(allocatable: dict[str, Amounts], devices: Mapping[str, NodeDevices]) -> dict[tuple[str, str], int]:
    """Add devices to their nodes' allocatable amounts, and return what is unallocated, by node and resource."""
    unallocated = {}
    for name in devices.keys() & allocatable.keys():
        for resource, amount in devices[name].total.items():
            # Where a device plugin offers the same resource, kube-scheduler uses only that.
            if not allocatable[name].get(resource):
                allocatable[name][resource] = amount
                unallocated[name, resource] = devices[name].unallocated.get(resource, 0)
    return unallocated


def _measure_pools(
    pools: list[Pool],
    allocatable: Mapping[str, Amounts],
    free: Mapping[str, Amounts],
    usage: Mapping[tuple[str, int], Amounts],
) -> list[NodePool]:
    totals = [sum_of(allocatable[name] for name in pool.nodes) for pool in pools]
    reportable = reportable_names(sum_of(totals))
    # Every kubelet lists sizes of huge pages that it has none of.
    names = [[name for name in reportable if total.get(name) or name == "pods"] for total in totals]
    free_by_node = [
        [_only(wanted, free[name]) for name in pool.nodes] for pool, wanted in zip(pools, names, strict=True)
    ]
    groups = group_pools(
        [Counter(tuple(amounts.items()) for amounts in nodes) for nodes in free_by_node], limits.MAX_POOL_GROUPS
    )
    usage_of: list[dict[str, dict[str, str]]] = [{} for _ in pools]
    for placement, number in sorted(usage)[: limits.MAX_POOL_USAGE_ENTRIES]:
        usage_of[number][placement] = _formatted(usage[placement, number])
    return [
        NodePool(
            labels=pool.labels,
            varying_labels=pool.varying_labels,
            more_labels=pool.more_labels,
            taints=[taint.to_wire() for taint in pool.taints],
            allocatable=format_resources(_only(names[number], totals[number])),
            available=format_resources(sum_of(free_by_node[number])),
            node_room=groups[number],
            usage=usage_of[number],
        )
        for number, pool in enumerate(pools)
    ]


def reportable_names(amounts: Amounts) -> list[str]:
    ranked = sorted(amounts, key=lambda name: (name not in _CORE_RESOURCES, not amounts[name], name))
    return [name for name in ranked if is_label_key(name)][: limits.MAX_RESOURCE_NAMES]


def _formatted(amounts: Amounts) -> dict[str, str]:
    return format_resources(_only(reportable_names(amounts), amounts))


def _only(names: list[str], amounts: Amounts) -> Amounts:
    return {name: amounts[name] for name in names if name in amounts}
