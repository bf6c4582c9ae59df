"""Divides nodes into a bounded number of pools, and describes each pool's labels in a bounded size.

Nodes with different taints are never in one pool. Each pool is then split by one label after another, the likeliest
to be selected first, for as long as the limit on pools allows. Where the nodes of a pool still differ, the pool says
so, and a selector that only some of them meet gets no room from it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from claims_agent.observe.nodes import Node, NodeTaint, label_values
from registry.schema import limits
from registry.schema.names import is_label_value
from registry.schema.node_pools import HOSTNAME_LABEL, label_bytes
from registry.schema.node_rules import NODE_NAME

_PLATFORM_LABELS = ("kubernetes.io/os", "kubernetes.io/arch")
# Deprecated copies of other labels, and the many that describe hardware in detail.
_DETAIL_PREFIXES = (
    "beta.kubernetes.io/",
    "failure-domain.beta.kubernetes.io/",
    "feature.node.kubernetes.io/",
    "karpenter.k8s.aws/",
    "karpenter.azure.com/",
)


class Pool(NamedTuple):
    nodes: list[str]
    taints: tuple[NodeTaint, ...]
    labels: dict[str, str]
    varying_labels: dict[str, list[str | None]]
    more_labels: bool


class Division(NamedTuple):
    pools: list[Pool]
    left_out: int
    """Nodes in no pool, because the cluster has too many different taints."""


def divide(nodes: Mapping[str, Node], max_pools: int = limits.MAX_NODE_POOLS) -> Division:
    usable = {name: node for name, node in sorted(nodes.items()) if node.schedulable}
    by_taints = _group(usable, lambda name: usable[name].taints)
    by_taints.sort(key=lambda names: (bool(usable[names[0]].taints), -len(names)))
    groups = [names for names in by_taints if len(usable[names[0]].taints) <= limits.MAX_TAINTS][:max_pools]

    values = label_values(usable.values())
    keys = sorted(values, key=lambda key: (_rank(key), len(values[key]), key))
    for key in keys:
        if len(values[key]) > 1 and len(groups) < max_pools and not _is_unique_to_a_node(key, values[key], usable):
            groups = _split(groups, key, usable, max_pools)

    max_bytes = limits.MAX_POOL_LABEL_BYTES // max(len(groups), 1)
    pools = [_describe(names, usable, keys, max_bytes) for names in groups]
    return Division(pools, len(usable) - sum(map(len, groups)))


def _rank(key: str) -> int:
    if key in _PLATFORM_LABELS:
        return 0
    return 2 if key.startswith(_DETAIL_PREFIXES) else 1


def _is_unique_to_a_node(key: str, values: set[str | None], nodes: Mapping[str, Node]) -> bool:
    """In a small cluster every node may have a zone of its own, so distinct values alone do not show this."""
    present = values - {None}
    if key in (HOSTNAME_LABEL, NODE_NAME) or (len(present) > 1 and present <= nodes.keys()):
        return True
    return limits.MAX_NODE_POOLS < len(present) == sum(key in node.label_keys for node in nodes.values())


def _split(groups: list[list[str]], key: str, nodes: Mapping[str, Node], max_pools: int) -> list[list[str]]:
    spare, result = max_pools - len(groups), []
    for names in groups:
        parts = _group(names, lambda name: nodes[name].label(key))
        if len(parts) - 1 > spare:
            parts = [names]
        spare -= len(parts) - 1
        result += parts
    return result


def _group(names: Iterable[str], by: Callable[[str], Hashable]) -> list[list[str]]:
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name in names:
        groups[by(name)].append(name)
    return list(groups.values())


def _describe(names: list[str], nodes: Mapping[str, Node], ranked_keys: list[str], max_bytes: int) -> Pool:
    values = label_values(nodes[name] for name in names)
    labels: dict[str, str] = {}
    varying: dict[str, list[str | None]] = {}
    for key in filter(values.__contains__, ranked_keys):
        if len(labels) + len(varying) == limits.MAX_LABELS:
            break
        listed = [] if len(values[key]) > limits.MAX_POOL_LABEL_VALUES else sorted(values[key], key=repr)
        too_long = len(listed) > 1 and label_bytes({}, {key: listed}) > max_bytes // 2
        if too_long or not all(is_label_value(value or "") for value in listed):  # A node's name need not be one.
            listed = []
        if (size := label_bytes({}, {key: listed})) <= max_bytes:
            max_bytes -= size
            if len(listed) == 1:
                labels[key] = listed[0] or ""
            else:
                varying[key] = listed
    return Pool(names, nodes[names[0]].taints, labels, varying, len(labels) + len(varying) < len(values))
