"""What the informer keeps of each node. Equal parts are shared between nodes, so that 5,000 take little memory."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from claims_agent.kube.api import Object
from claims_agent.observe.pods import freeze
from registry.schema.node_groups import FrozenAmounts
from registry.schema.node_rules import NODE_NAME
from registry.schema.pod_requests import clamped_amounts
from registry.schema.taints import Taint

# Autoscalers put these on a node that they are about to delete.
_DEPARTURE_TAINTS = frozenset({"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"})


class NodeTaint(NamedTuple):
    key: str
    value: str
    effect: str

    def to_wire(self) -> Taint:
        return Taint.model_validate(self._asdict())


class Node(NamedTuple):
    schedulable: bool
    """Whether it is Ready, not cordoned, and not about to be deleted."""
    taints: tuple[NodeTaint, ...]
    allocatable: FrozenAmounts
    capacity: FrozenAmounts
    label_keys: tuple[str, ...]
    label_values: tuple[str, ...]

    def label(self, key: str) -> str | None:
        position = _positions(self.label_keys).get(key)
        return None if position is None else self.label_values[position]


def summarize_node(node: Object) -> Node:
    spec, status, metadata = node.get("spec", {}), node.get("status", {}), node["metadata"]
    labels = metadata.get("labels", {}) | {NODE_NAME: metadata["name"]}
    taints = hard_taints(spec)
    unschedulable = (
        spec.get("unschedulable")
        or any(taint.key in _DEPARTURE_TAINTS for taint in taints)
        or any(each["type"] == "Ready" and each["status"] != "True" for each in status.get("conditions", ()))
    )
    return Node(
        schedulable=not unschedulable,
        taints=taints,
        allocatable=freeze(clamped_amounts(status.get("allocatable", {}))),
        capacity=freeze(clamped_amounts(status.get("capacity") or status.get("allocatable", {}))),
        label_keys=_shared(tuple(map(sys.intern, labels))),
        label_values=tuple(map(sys.intern, labels.values())),
    )


def hard_taints(spec: Object) -> tuple[NodeTaint, ...]:
    """The taints that keep a pod off a node."""
    taints = {NodeTaint(each["key"], each.get("value", ""), each["effect"]) for each in spec.get("taints", ())}
    return tuple(sorted(taint for taint in taints if taint.effect != "PreferNoSchedule"))


def label_values(nodes: Iterable[Node]) -> dict[str, set[str | None]]:
    """The values that each key has on these nodes, with None if some node lacks it."""
    rows: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
    for node in nodes:
        rows[node.label_keys].append(node.label_values)
    values: dict[str, set[str | None]] = defaultdict(set)
    for keys, alike in rows.items():
        for key, column in zip(keys, zip(*alike, strict=True), strict=True):
            values[key].update(column)
    for keys in rows:
        for key in values.keys() - keys:
            values[key].add(None)
    return dict(values)


@lru_cache(maxsize=512)
def _shared(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Return one shared instance for equal values."""
    return keys


@lru_cache(maxsize=512)
def _positions(keys: tuple[str, ...]) -> dict[str, int]:
    return {key: position for position, key in enumerate(keys)}
