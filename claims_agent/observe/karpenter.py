"""Turns Karpenter's NodePools into elastic pools.

A NodePool says which labels and taints its nodes get and how much it may add, but only the cloud provider knows the
sizes of machines. So a new node is taken to be like the largest that the pool has now, or else a modest one that its
requirements allow.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from pydantic import TypeAdapter

from claims_agent.kube.api import Object, Resource
from claims_agent.observe.nodes import Node, NodeTaint, hard_taints, label_values
from claims_agent.observe.pods import ONE, Pod
from registry.schema import limits
from registry.schema.names import REGION_LABEL, ZONE_LABEL
from registry.schema.node_pools import ElasticPool, ElasticPools
from registry.schema.pod_requests import Amounts, add, clamped_amounts
from registry.schema.quantities import format_resources
from registry.schema.selectors import Requirement

NODE_POOLS = Resource("karpenter.sh/v1", "nodepools", "NodePool", namespaced=False)
POOL_LABEL = "karpenter.sh/nodepool"
MAX_NEW_NODES = 1000

_OS_LABEL = "kubernetes.io/os"
_INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
_ON_EVERY_NODE = ("kubernetes.io/arch", "karpenter.sh/capacity-type", _INSTANCE_TYPE_LABEL, REGION_LABEL, ZONE_LABEL)
_CPU_SUFFIXES = ("/instance-cpu", "/sku-cpu")
_SIZE_SUFFIXES = ("/instance-type", "/instance-size", "/instance-memory", "/sku-name", "/sku-memory")
_GIB = ONE << 30
_within_limits = TypeAdapter[list[ElasticPool]](ElasticPools).validate_python


class KarpenterPool(NamedTuple):
    name: str
    requirements: tuple[Requirement, ...]
    """The template's labels included."""
    taints: tuple[NodeTaint, ...]
    limits: Amounts
    used: Amounts


class _Size(NamedTuple):
    capacity: Amounts
    """What the node counts for against the pool's limits."""
    free: Amounts


def summarize_node_pool(pool: Object) -> KarpenterPool | None:
    """None for a pool that will add no node for a pending pod: one that is static, being deleted or not ready."""
    metadata, spec, status = pool["metadata"], pool.get("spec", {}), pool.get("status", {})
    not_ready = any(each["type"] == "Ready" and each["status"] == "False" for each in status.get("conditions", ()))
    if "replicas" in spec or "deletionTimestamp" in metadata or not_ready:
        return None
    template = spec.get("template", {})
    labels = template.get("metadata", {}).get("labels", {}) | {POOL_LABEL: metadata["name"]}
    requirements = [Requirement(key, "In", (value,)) for key, value in labels.items()]
    requirements += map(_requirement, template.get("spec", {}).get("requirements", ()))
    limit, used = (
        clamped_amounts({name: str(amount) for name, amount in amounts.items()})
        for amounts in (spec.get("limits", {}), status.get("resources", {}))
    )
    return KarpenterPool(metadata["name"], tuple(requirements), hard_taints(template.get("spec", {})), limit, used)


def _requirement(term: Object) -> Requirement:
    operator, values = term["operator"], tuple(term.get("values", ()))
    if operator == "Gte":
        return Requirement(term["key"], "Gt", (str(int(values[0]) - 1),))
    if operator == "Lte":
        return Requirement(term["key"], "Lt", (str(int(values[0]) + 1),))
    return Requirement(term["key"], operator, values)


def elastic_pools(
    pools: Collection[KarpenterPool], nodes: Mapping[str, Node], pods: Iterable[Pod]
) -> tuple[list[ElasticPool], list[str]]:
    """The elastic pools, and the names of those that are past the report's limits."""
    if not pools:
        return [], []
    daemons: dict[str, Amounts] = defaultdict(dict)
    for pod in pods:
        if pod.is_daemon:
            add(daemons[pod.node], dict(pod.requests))
    nodes_of: dict[str | None, dict[str, Node]] = defaultdict(dict)
    for name, node in sorted(nodes.items()):
        nodes_of[node.label(POOL_LABEL)][name] = node
    kept: list[ElasticPool] = []
    left_out = []
    for pool in sorted(pools, key=lambda pool: pool.name):
        try:
            if elastic := _elastic_pool(pool, nodes_of[pool.name], daemons):
                kept = _within_limits([*kept, elastic])
        except ValueError:
            left_out.append(pool.name)
    return kept, left_out


def _elastic_pool(pool: KarpenterPool, nodes: Mapping[str, Node], daemons: Mapping[str, Amounts]) -> ElasticPool | None:
    choices = _label_choices(pool, nodes.values())
    if choices is None:
        return None
    existing: Amounts = {"nodes": len(nodes) * ONE}
    for node in nodes.values():
        add(existing, dict(node.capacity))
    # The status also counts nodes that are still starting, but may lag behind those that have joined.
    left = {name: limit - max(pool.used.get(name, 0), existing.get(name, 0)) for name, limit in pool.limits.items()}
    sizes = [
        _Size(dict(node.capacity), {key: amount - daemons[name].get(key, 0) for key, amount in node.allocatable})
        for name, node in nodes.items()
        if node.schedulable and _is_allowed(pool, _INSTANCE_TYPE_LABEL, node.label(_INSTANCE_TYPE_LABEL))
    ]
    if not any(amount for size in sizes for name, amount in size.capacity.items() if "/" in name):
        sizes += _assumed_sizes(pool)
    if not sizes:
        return None
    size = max(sizes, key=lambda size: (_how_many(size, left) > 0, size.free.get("cpu", 0), size.free.get("memory", 0)))
    return ElasticPool(
        name=pool.name,
        labels={key: values[0] or "" for key, values in choices.items() if len(values) == 1},
        label_choices={key: values for key, values in choices.items() if len(values) != 1},
        taints=[taint.to_wire() for taint in pool.taints],
        allocatable=format_resources({name: amount for name, amount in size.free.items() if amount or name == "pods"}),
        max_nodes=_how_many(size, left),
    )


def _label_choices(pool: KarpenterPool, nodes: Iterable[Node]) -> dict[str, list[str | None]] | None:
    """The values that each label can have on a new node. None if the requirements contradict each other."""
    seen = label_values(nodes)
    choices: dict[str, list[str | None]] = {}
    for key in sorted({_OS_LABEL, *_ON_EVERY_NODE, *(each.key for each in pool.requirements)}):
        rules = [each for each in pool.requirements if each.key == key]
        listed = {value for each in rules if each.operator == "In" for value in each.values}
        candidates = listed or seen.get(key) or ({"linux"} if key == _OS_LABEL else set())
        allowed = sorted(value for value in candidates if value is not None and _is_allowed(pool, key, value))
        if listed and not allowed:
            return None
        if not any(each.operator == "DoesNotExist" for each in rules):
            choices[key] = list(allowed[: limits.MAX_POOL_LABEL_VALUES])
    return choices


def _is_allowed(pool: KarpenterPool, key: str, value: str | None) -> bool:
    return all(each.matches(value) for each in pool.requirements if each.key == key)


def _assumed_sizes(pool: KarpenterPool) -> list[_Size]:
    """Machines that any cloud offers, with a tenth of the CPU and a quarter of the memory kept for the system."""
    devices = {name: ONE for name, limit in pool.limits.items() if "/" in name and limit}
    cpu_rules = [each for each in pool.requirements if each.key.endswith(_CPU_SUFFIXES)]
    names_sizes = any(each.key.endswith(_SIZE_SUFFIXES) and each.operator != "NotIn" for each in pool.requirements)
    largest = 4 if devices else 2 if names_sizes else 16
    allowed = [cpus for cpus in (2, 4, 8, 16, 32, 48, 64, 96) if all(each.matches(str(cpus)) for each in cpu_rules)]
    if devices or not cpu_rules:
        allowed = [cpus for cpus in allowed if cpus <= largest] or allowed[:1]
    sizes = []
    for cpus in allowed:
        memory = cpus * (4 if devices else 2) * _GIB
        free = {"cpu": cpus * 900, "memory": memory * 3 // 4, "pods": min(8 * cpus, 100) * ONE}
        sizes.append(_Size({"cpu": cpus * ONE, "memory": memory} | devices, free | devices))
    return sizes


def _how_many(size: _Size, left: Amounts) -> int:
    capacity = size.capacity | {"nodes": ONE}
    return max(0, min([MAX_NEW_NODES, *(left[name] // capacity[name] for name in left if capacity.get(name))]))
