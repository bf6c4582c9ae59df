"""Builds the objects of an imported service, as merge patches in which None means absent. No I/O."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from claims_agent.kube.api import Object
from claims_agent.services import kinds
from registry.schema.service_exchange import Endpoint, Slice
from registry.schema.services import MultiClusterService, ServicePort

# kube-proxy ignores node hints unless every endpoint has one, so an endpoint in another cluster names a node that no
# cluster has.
_NO_NODE = "elsewhere.clusterset.invalid"


class Source(NamedTuple):
    cluster_id: str
    name: str
    slice: Slice
    is_local: bool


@dataclass(frozen=True, eq=False)
class DesiredImport:
    """A service with the slices that are in use, as this cluster should have it."""

    service: MultiClusterService
    sources: Sequence[Source]

    @cached_property
    def derived_name(self) -> str:
        return f"derived-{_short_hash(self.service.name)}"

    @cached_property
    def derived_ports(self) -> list[ServicePort]:
        """A Service with several ports must name them all, but merged exports may include an unnamed one."""
        ports = self.service.ports
        spare = "unnamed"
        if any(port.name == spare for port in ports):
            spare += f"-{_short_hash(*(port.name for port in ports))}"
        return [port if port.name or len(ports) == 1 else port.replace(name=spare) for port in ports]

    def targets(self, slice_: Slice, ports: Sequence[ServicePort]) -> list[tuple[ServicePort, int]]:
        """Return the ports that this slice's cluster exposes, each with its target port."""
        targets = {(each.protocol, each.port): each.target for each in slice_.ports}
        return [(port, target) for port in ports if (target := targets.get((port.protocol, port.port)))]


def service_import(desired: DesiredImport, derived: Object | None) -> Object:
    service, allocated = desired.service, derived["spec"] if derived else {}
    families = list(service.ip_families) if service.type == "Headless" else allocated.get("ipFamilies")
    return {
        "metadata": _metadata(service, service.name, service.labels) | {"annotations": service.annotations},
        "spec": {
            "type": service.type,
            "ports": [_port(port) for port in service.ports],
            "ips": allocated.get("clusterIPs"),
            "ipFamilies": families,
            "trafficDistribution": service.traffic_distribution,
            **_traffic_rules(service),
        },
    }


def derived_service(desired: DesiredImport) -> Object:
    """Build the Service behind an import. It has no selector, so its only endpoints are the imported slices."""
    service = desired.service
    return {
        "metadata": _metadata(service, desired.derived_name, {kinds.SERVICE_NAME_LABEL: service.name}),
        "spec": {
            "type": "ClusterIP",
            "selector": None,
            "externalIPs": None,
            "ports": [_port(port) | {"targetPort": port.port} for port in desired.derived_ports],
            "ipFamilyPolicy": "PreferDualStack" if len(service.ip_families) > 1 else "SingleStack",
            **_traffic_rules(service),
        },
    }


def endpoint_slice(desired: DesiredImport, source: Source, derived: bool, owner: Object | None) -> Object:
    service, slice_ = desired.service, source.slice
    labels = {
        kinds.SERVICE_NAME_LABEL: service.name,
        kinds.SOURCE_CLUSTER_LABEL: source.cluster_id,
        kinds.SLICE_MANAGER_LABEL: kinds.SLICE_MANAGER,
        kinds.LOCAL_SERVICE_LABEL: desired.derived_name if derived else None,
    }
    name = f"{service.name}-{_short_hash(service.name, source.cluster_id, source.name, slice_.family)}"
    targets = desired.targets(slice_, desired.derived_ports if derived else service.ports)
    return {
        "metadata": _metadata(service, name, labels) | {"ownerReferences": owner and [owner]},
        "addressType": slice_.family,
        "ports": [_port(port) | {"name": port.name, "port": target} for port, target in targets],
        "endpoints": [_endpoint(each, source.is_local, service.traffic_distribution) for each in slice_.endpoints],
    }


def _endpoint(endpoint: Endpoint, is_local: bool, distribution: str | None) -> Object:
    node = endpoint.node if is_local else None  # Another cluster's node may share its name with one of ours.
    # kube-proxy follows a traffic distribution only through hints.
    hints = {"forZones": [{"name": endpoint.zone}]} if distribution and endpoint.zone else {}
    if distribution == "PreferSameNode":
        hints["forNodes"] = [{"name": node or _NO_NODE}]
    optional = {"hostname": endpoint.hostname, "zone": endpoint.zone, "nodeName": node, "hints": hints}
    return {
        "addresses": [endpoint.address],
        "conditions": {"ready": endpoint.ready, "serving": endpoint.serving, "terminating": endpoint.terminating},
        **{name: value for name, value in optional.items() if value},
    }


def _metadata(service: MultiClusterService, name: str, labels: Mapping[str, str | None]) -> Object:
    return {"name": name, "namespace": service.namespace, "labels": {**labels, kinds.IMPORT_LABEL: service.name}}


def _port(port: ServicePort) -> Object:
    return {name: value for name, value in port.model_dump().items() if value}


def _traffic_rules(service: MultiClusterService) -> Object:
    seconds = service.session_affinity_seconds
    return {
        "sessionAffinity": service.session_affinity,
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": seconds}} if seconds else None,
        "internalTrafficPolicy": service.internal_traffic_policy,
    }


def _short_hash(*parts: str) -> str:
    return hashlib.sha256("/".join(parts).encode()).hexdigest()[:16]
