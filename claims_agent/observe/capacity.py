"""Computes a cluster's allocatable and free capacity from one snapshot of its nodes and pods."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from claims_agent.kube.api import Object
from claims_agent.observe.pods import FrozenAmounts, Pod, freeze
from registry.schema.clusters import NodeGroup, Resources
from registry.schema.limits import MAX_RESOURCE_NAMES, MAX_USAGE_ENTRIES
from registry.schema.names import is_label_key
from registry.schema.node_groups import group_nodes
from registry.schema.pod_requests import Amounts, add, clamped_amounts
from registry.schema.quantities import format_resources

_CORE_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")


class Node(NamedTuple):
    usable: bool
    """Whether a pod with no tolerations could be scheduled here."""
    allocatable: FrozenAmounts
    labels: dict[str, str]


@dataclass(frozen=True)
class Capacity:
    resources: Resources
    node_room: list[NodeGroup]
    usage: dict[str, dict[str, str]]
    labels: dict[str, str]
    """The node labels that have the same value on every node that has them."""


def summarize_node(node: Object, label_keys: Collection[str]) -> Node:
    spec, status, labels = node.get("spec", {}), node.get("status", {}), node["metadata"].get("labels", {})
    unusable = (
        spec.get("unschedulable")
        or any(taint["effect"] in ("NoSchedule", "NoExecute") for taint in spec.get("taints", ()))
        or any(each["type"] == "Ready" and each["status"] != "True" for each in status.get("conditions", ()))
    )
    allocatable = freeze(clamped_amounts(status.get("allocatable", {})))
    return Node(not unusable, allocatable, {key: labels[key] for key in label_keys if key in labels})


def measure(nodes: Mapping[str, Node], pods: Iterable[Pod]) -> Capacity:
    free = {name: dict(node.allocatable) for name, node in nodes.items() if node.usable}
    allocatable = _total(free.values())
    usage: dict[str, Amounts] = defaultdict(dict)
    for pod in pods:
        node_free = free.get(pod.node, {})
        for resource, amount in pod.requests:
            if resource in node_free:
                # Clamped, so that an overcommitted node does not reduce the other nodes' free capacity.
                node_free[resource] = max(node_free[resource] - amount, 0)
        if pod.placement:
            add(usage[pod.placement], dict(pod.requests))

    names = _reportable_names(allocatable)
    free_by_node = [_only(names, node_free) for node_free in free.values()]
    return Capacity(
        resources=Resources(
            allocatable=format_resources(_only(names, allocatable)), available=format_resources(_total(free_by_node))
        ),
        node_room=group_nodes(free_by_node),
        # A placement beyond the limit counts both as pods and as a reservation, which only understates free capacity.
        usage={
            placement: format_resources(_only(_reportable_names(amounts), amounts))
            for placement, amounts in sorted(usage.items())[:MAX_USAGE_ENTRIES]
        },
        labels=_agreed_labels(nodes.values()),
    )


def _total(parts: Iterable[Amounts]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        add(total, part)
    return total


def _reportable_names(amounts: Amounts) -> list[str]:
    ranked = sorted(amounts, key=lambda name: (name not in _CORE_RESOURCES, not amounts[name], name))
    return [name for name in ranked if is_label_key(name)][:MAX_RESOURCE_NAMES]


def _only(names: list[str], amounts: Amounts) -> Amounts:
    return {name: amounts[name] for name in names if name in amounts}


def _agreed_labels(nodes: Iterable[Node]) -> dict[str, str]:
    values: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        for key, value in node.labels.items():
            values[key].add(value)
    return {key: seen.pop() for key, seen in values.items() if len(seen) == 1}
