"""Builds what the cluster publishes from a ServiceExport, its Service and its endpoints. No I/O."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_address
from typing import NamedTuple, get_args

import orjson

from claims_agent.kube.api import Object
from claims_agent.services.conditions import Condition
from claims_agent.services.kinds import ADDRESSING_ANNOTATION
from claims_agent.services.summaries import LocalSlice, ReadyNode
from registry.schema.base import quote
from registry.schema.service_exchange import Endpoint, Export, Slice, SlicePort, digest_of
from registry.schema.services import Addressing, IpFamily
from registry.schema.work_manifests import dig

NODE_ADDRESS_TYPES = {"NodeInternalIP": "InternalIP", "NodeExternalIP": "ExternalIP"}

_NODES_PER_SLICE = 100
_VALID = Condition(True, "Valid")


class ExportInputs(NamedTuple):
    """Everything that a `DesiredExport` depends on."""

    created_at: str
    spec: Object
    addressing: str
    service: bytes | None
    slices: Sequence[LocalSlice]
    nodes: Mapping[str, ReadyNode]


@dataclass(frozen=True, eq=False)
class DesiredExport:
    """What to publish for one ServiceExport. `export` is None if it is not valid."""

    key: str
    validity: Condition
    export: Export | None = None
    slices: Mapping[str, Slice] = field(default_factory=dict)
    """By name."""

    @cached_property
    def items(self) -> dict[str, tuple[Export | Slice, str]]:
        """The export and its slices, each with its digest, by the key that it is published under."""
        items: dict[str, Export | Slice] = {self.key: self.export} if self.export else {}
        items |= {f"{self.key}/{name}": each for name, each in self.slices.items()}
        return {key: (item, digest_of(item)) for key, item in items.items()}


def build_export(key: str, inputs: ExportInputs) -> DesiredExport:
    if inputs.service is None:
        return DesiredExport(key, Condition(False, "NoService", "there is no Service of this name"))
    service = orjson.loads(inputs.service)
    if invalid := _validate(service, inputs.addressing):
        return DesiredExport(key, invalid)
    slices = {each.name: _pod_slice(service, orjson.loads(each.document)) for each in inputs.slices}
    if inputs.addressing in NODE_ADDRESS_TYPES:
        ready = [endpoint for each in slices.values() for endpoint in each.endpoints if endpoint.ready]
        slices = dict(_node_slices(service, inputs, ready))
    return DesiredExport(
        key, _VALID, _export(service, inputs), {name: each for name, each in slices.items() if each.endpoints}
    )


def _validate(service: Object, addressing: str) -> Condition | None:
    if service["type"] == "ExternalName":
        return Condition(False, "InvalidServiceType", "a Service of type ExternalName cannot be exported")
    if addressing not in get_args(Addressing):
        choices = ", ".join(get_args(Addressing))
        return Condition(
            False, "InvalidAddressing", f"{ADDRESSING_ANNOTATION}: {quote(addressing)} is not in {choices}"
        )
    if addressing in NODE_ADDRESS_TYPES and not all("nodePort" in port for port in service.get("ports") or [{}]):
        return Condition(False, "InvalidServiceType", f"{addressing} needs node ports: make the Service a NodePort")
    return None


def _export(service: Object, inputs: ExportInputs) -> Export:
    shared = ("ports", "ipFamilies", "sessionAffinity", "internalTrafficPolicy", "trafficDistribution")
    return Export.model_validate(
        {
            **{name: service[name] for name in shared if name in service},
            "type": "Headless" if service.get("clusterIP") == "None" else "ClusterSetIP",
            "sessionAffinitySeconds": dig(service, "sessionAffinityConfig", "clientIP", "timeoutSeconds"),
            "labels": inputs.spec.get("exportedLabels", {}),
            "annotations": inputs.spec.get("exportedAnnotations", {}),
            "createdAt": inputs.created_at,
            "addressing": inputs.addressing,
        }
    )


def _pod_slice(service: Object, local: Object) -> Slice:
    targets = {(port.get("name", ""), port["protocol"]): port.get("port") for port in local["ports"]}
    ports = [
        SlicePort(protocol=port["protocol"], port=port["port"], target=target)
        for port in service.get("ports", ())
        if (target := targets.get((port.get("name", ""), port["protocol"])))
    ]
    return Slice(
        family=local["family"], ports=tuple(ports), endpoints=tuple(Endpoint(*each) for each in local["endpoints"])
    )


def _node_slices(service: Object, inputs: ExportInputs, ready: Sequence[Endpoint]) -> Iterator[tuple[str, Slice]]:
    """Yield slices of the nodes that forward to a ready pod. Nodes are hashed to slices, so one change alters few."""
    nodes = inputs.nodes if ready else {}
    if service.get("externalTrafficPolicy") == "Local":
        hosts = {endpoint.node for endpoint in ready}
        nodes = {name: node for name, node in nodes.items() if name in hosts}
    ports = tuple(
        SlicePort(protocol=port["protocol"], port=port["port"], target=port["nodePort"]) for port in service["ports"]
    )
    slice_count = 1 << (len(nodes) // _NODES_PER_SLICE).bit_length()
    for family in service["ipFamilies"]:
        buckets = defaultdict(list)
        for name, node in sorted(nodes.items()):
            if address := _address_of(node, NODE_ADDRESS_TYPES[inputs.addressing], family):
                buckets[zlib.crc32(name.encode()) % slice_count].append(Endpoint(address, zone=node.zone, node=name))
        for number, endpoints in buckets.items():
            yield f"nodes-{family.lower()}-{number}", Slice(family=family, ports=ports, endpoints=tuple(endpoints))


def _address_of(node: ReadyNode, address_type: str, family: IpFamily) -> str | None:
    """Pick the node's address. Skip any that other clusters cannot reach, or the registry would reject the slice."""
    for entry in node.addresses:
        with suppress(ValueError):
            address = ip_address(entry["address"])
            usable = not (address.is_loopback or address.is_link_local or address.is_unspecified)
            if usable and (entry["type"], f"IPv{address.version}") == (address_type, family):
                return str(address)
    return None
