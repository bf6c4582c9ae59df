"""Counts the devices of dynamic resource allocation that back an extended resource.

A DeviceClass names the extended resource and selects devices. ResourceSlices list each node's devices, and
ResourceClaims say which are allocated. The last two can be large, so they are watched only while such a class exists,
and a slice is reduced at once to the names of its matching devices. When the classes change, they are listed again.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from claims_agent.kube.api import Object, Resource
from claims_agent.observe.capacity import NodeDevices
from claims_agent.observe.device_selectors import SelectorError, selects
from claims_agent.observe.pods import ONE

DEVICE_CLASSES = Resource("resource.k8s.io/v1", "deviceclasses", "DeviceClass", namespaced=False)
RESOURCE_SLICES = Resource("resource.k8s.io/v1", "resourceslices", "ResourceSlice", namespaced=False, page_size=25)
RESOURCE_CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims", "ResourceClaim", page_size=50)

DeviceId = tuple[str, str, str]
"""Driver, pool and name."""


class DeviceClass(NamedTuple):
    name: str
    created: str
    resource: str
    selectors: tuple[str, ...]


class Device(NamedTuple):
    name: str
    node: str
    resource: str


class Slice(NamedTuple):
    driver: str
    pool: str
    generation: int
    slices_in_pool: int
    devices: tuple[Device, ...]
    problems: tuple[str, ...]


def summarize_class(item: Object) -> DeviceClass | None:
    metadata, spec = item["metadata"], item.get("spec", {})
    if not (resource := spec.get("extendedResourceName")):
        return None
    selectors = tuple(each.get("cel", {}).get("expression", "") for each in spec.get("selectors", ()))
    return DeviceClass(metadata["name"], metadata["creationTimestamp"], resource, selectors)


def classes_in_effect(classes: Iterable[DeviceClass]) -> tuple[DeviceClass, ...]:
    """Of several classes for one resource, Kubernetes uses the newest, and then the first by name."""
    oldest_first = sorted(sorted(classes, reverse=True), key=lambda each: each.created)
    return tuple(sorted({each.resource: each for each in oldest_first}.values()))


def slice_summarizer(classes: Collection[DeviceClass]) -> Callable[[Object], Slice]:
    def summarize(item: Object) -> Slice:
        spec, problems = item["spec"], set[str]()
        devices = tuple(filter(None, (_device(each, spec, classes, problems) for each in spec.get("devices") or ())))
        pool = spec["pool"]
        driver, name = sys.intern(spec["driver"]), sys.intern(pool["name"])
        return Slice(driver, name, pool["generation"], pool["resourceSliceCount"], devices, tuple(sorted(problems)))

    return summarize


def _device(device: Object, spec: Object, classes: Iterable[DeviceClass], problems: set[str]) -> Device | None:
    resources = []
    for each in classes:
        try:
            if all(selects(expression, spec["driver"], device) for expression in each.selectors):
                resources.append(each.resource)
        except SelectorError:
            problems.add(f"the agent cannot evaluate a selector of DeviceClass {each.name}")
    if not resources or any(taint["effect"] in ("NoSchedule", "NoExecute") for taint in device.get("taints", ())):
        return None
    node = spec.get("nodeName") or device.get("nodeName")
    # Counting these for each node, or each partition, would promise one device twice.
    if not node or device.get("consumesCounters"):
        problems.add(f"{resources[0]} devices that are partitionable, or shared between nodes, are not counted")
        return None
    if len(resources) > 1:
        problems.add(f"devices that back both {resources[0]} and {resources[1]} are counted only as the first")
    return Device(sys.intern(device["name"]), sys.intern(node), resources[0])


def summarize_claim(item: Object) -> tuple[DeviceId, ...] | None:
    results = item.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    held = [each for each in results if not each.get("adminAccess")]
    devices = tuple((sys.intern(each["driver"]), sys.intern(each["pool"]), sys.intern(each["device"])) for each in held)
    return devices or None


def count_devices(slices: Iterable[Slice], claims: Iterable[tuple[DeviceId, ...]]) -> Mapping[str, NodeDevices]:
    """By node. Like kube-scheduler, this uses only the latest generation of a pool, and only once that is complete."""
    pools: dict[tuple[str, str], list[Slice]] = defaultdict(list)
    for each in slices:
        pools[each.driver, each.pool].append(each)
    allocated = {device for claim in claims for device in claim}
    by_node: dict[str, NodeDevices] = defaultdict(lambda: NodeDevices(Counter(), Counter()))
    for (driver, pool), parts in pools.items():
        generation = max(each.generation for each in parts)
        latest = [each for each in parts if each.generation == generation]
        if len(latest) == latest[0].slices_in_pool:
            for device in {device.name: device for each in latest for device in each.devices}.values():
                by_node[device.node].total[device.resource] += ONE
                if (driver, pool, device.name) not in allocated:
                    by_node[device.node].unallocated[device.resource] += ONE
    return by_node
