"""Watches everything that a cluster's capacity depends on, and measures it again when any of that changes.

Nodes and pods are required. Quotas, Karpenter's NodePools and devices are optional: the agent goes on without a kind
that it cannot read, and says so in its report.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from claims_agent.kube.api import NODES, PODS, KubeApi, Object, Resource
from claims_agent.kube.informer import Informer
from claims_agent.observe import devices, karpenter, quotas
from claims_agent.observe.capacity import Capacity, NodeDevices, measure
from claims_agent.observe.nodes import Node, label_values, summarize_node
from claims_agent.observe.pods import COUNTED_PODS, summarize_pod
from claims_agent.observe.pools import Division, divide
from claims_agent.workers import StopSignal, Workers
from registry.schema.node_pools import ElasticPool

_FIRST_LIST_SECONDS = 30.0

ItemT = TypeVar("ItemT")


@dataclass(frozen=True)
class Measurement:
    capacity: Capacity
    elastic: list[ElasticPool]
    quota_room: dict[str, dict[str, str]] | None
    labels: dict[str, str]
    """The node labels that have the same value on every node that has them."""
    problems: list[str]


class _OptionalKind(Generic[ItemT]):
    """An informer that runs only while it is wanted, and that reports do not wait long for."""

    def __init__(self, api: KubeApi, resource: Resource, on_change: Callable[[], object], without_it: str) -> None:
        self.resource = resource
        self._api = api
        self._on_change = on_change
        self._without_it = without_it
        self._informer: Informer[ItemT] | None = None
        self._running = StopSignal()
        self._deadline = 0.0

    @property
    def started(self) -> bool:
        return self._informer is not None

    def start(self, transform: Callable[[Object], ItemT | None], stop: StopSignal) -> None:
        self._running, self._deadline = StopSignal(stop), time.monotonic() + _FIRST_LIST_SECONDS
        self._informer = Informer(self._api, self.resource, transform, self._on_change, optional=True)
        self._informer.start(Workers(self._running))

    def stop(self) -> None:
        self._running.set()
        self._informer = None

    @property
    def awaited(self) -> bool:
        return bool(self._informer and not self._informer.has_synced.is_set() and time.monotonic() < self._deadline)

    @property
    def problem(self) -> str | None:
        if self._informer is None or self._informer.resource:
            return None
        group = self.resource.api_version.rpartition("/")[0]
        name = f"{self.resource.plural}.{group}".rstrip(".")
        return f"the agent {'may not' if self._informer.forbidden else 'cannot'} list {name}, so {self._without_it}"

    def items(self) -> list[ItemT]:
        return list(self._informer.snapshot().values()) if self._informer else []


class CapacityObserver:
    def __init__(self, api: KubeApi) -> None:
        self.changed = threading.Event()
        notify, no_devices = self.changed.set, "devices of dynamic resource allocation are not counted"
        self._nodes = Informer(api, NODES, summarize_node, notify)
        self._pods = Informer(api, PODS, summarize_pod, notify, field_selector=COUNTED_PODS)
        self._quotas = _OptionalKind[quotas.Quota](api, quotas.RESOURCE_QUOTAS, notify, "quotas do not bound room")
        self._karpenter = _OptionalKind[karpenter.KarpenterPool](
            api, karpenter.NODE_POOLS, notify, "nodes that Karpenter can add are not counted"
        )
        self._classes = _OptionalKind[devices.DeviceClass](api, devices.DEVICE_CLASSES, notify, no_devices)
        self._slices = _OptionalKind[devices.Slice](api, devices.RESOURCE_SLICES, notify, no_devices)
        self._claims = _OptionalKind[tuple[devices.DeviceId, ...]](api, devices.RESOURCE_CLAIMS, notify, no_devices)
        self._optional: list[_OptionalKind[Any]] = [
            self._quotas,
            self._karpenter,
            self._classes,
            self._slices,
            self._claims,
        ]
        self._classes_in_effect: tuple[devices.DeviceClass, ...] = ()
        self._divided: dict[str, Node] = {}
        self._division = Division([], 0)
        self._labels: dict[str, str] = {}

    def start(self, workers: Workers) -> None:
        self._nodes.start(workers)
        self._pods.start(workers)
        self._quotas.start(quotas.summarize_quota, workers.stop)

    def measure(self, served_apis: Collection[str], stop: StopSignal) -> Measurement | None:
        """None while a list is still being read."""
        awaited_classes = self._follow_apis(served_apis, stop)
        synced = self._nodes.has_synced.is_set() and self._pods.has_synced.is_set()
        if not synced or awaited_classes or any(kind.awaited for kind in self._optional):
            return None
        # Asked before the snapshots, so that a list that ends in between is not taken for an empty one.
        unread = {kind: problem for kind in self._optional if (problem := kind.problem)}
        problems = list(unread.values())
        nodes, pods = self._nodes.snapshot(), self._pods.snapshot().values()
        if nodes != self._divided:  # Pods change far more often than nodes do.
            self._divided, self._division, self._labels = nodes, divide(nodes), agreed_labels(nodes.values())
        if count := self._division.left_out:
            problems.append(f"{count} nodes are left out, because there are too many different taints")

        by_node: Mapping[str, NodeDevices] = {}
        if self._claims not in unread:
            slices = self._slices.items()
            by_node = devices.count_devices(slices, self._claims.items())
            problems += sorted({problem for each in slices for problem in each.problems})
        elastic, names = karpenter.elastic_pools(self._karpenter.items(), nodes, pods)
        if names:
            problems.append(f"these NodePools are past the limits, and left out: {', '.join(names)}")
        room, count = quotas.quota_room(self._quotas.items())
        if count:
            problems.append(f"the quotas of {count} namespaces are past the limits, and do not bound room")
        capacity = measure(nodes, pods, self._division.pools, by_node)
        return Measurement(capacity, elastic, None if self._quotas in unread else room, self._labels, problems)

    def _follow_apis(self, served_apis: Collection[str], stop: StopSignal) -> bool:
        """Run the informers that the cluster has use for. Returns whether the DeviceClasses are still awaited."""
        transforms: dict[_OptionalKind[Any], Callable[[Object], Any]] = {
            self._karpenter: karpenter.summarize_node_pool,
            self._classes: devices.summarize_class,
        }
        for kind, transform in transforms.items():
            if kind.resource.api_version not in served_apis:
                kind.stop()
            elif not kind.started:
                kind.start(transform, stop)
        awaited = self._classes.awaited
        classes = devices.classes_in_effect(self._classes.items())
        if classes != self._classes_in_effect:
            self._classes_in_effect = classes
            self._slices.stop()
            self._claims.stop()
            if classes:
                self._slices.start(devices.slice_summarizer(classes), stop)
                self._claims.start(devices.summarize_claim, stop)
        return awaited


def agreed_labels(nodes: Collection[Node]) -> dict[str, str]:
    present = {key: [value for value in values if value is not None] for key, values in label_values(nodes).items()}
    return {key: values[0] for key, values in present.items() if len(values) == 1}
