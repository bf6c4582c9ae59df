"""Validates what a member publishes. Whatever passes is safe to write into other members, and into a DNS zone."""

from collections.abc import Mapping
from ipaddress import ip_address, ip_network

from registry.schema import names
from registry.schema.base import quote
from registry.schema.limits import KIB
from registry.schema.service_exchange import Export, Publication, Slice
from registry.schema.services import IpFamily

MAX_PORTS = 100
MAX_SLICE_ENDPOINTS = 1_000
MAX_METADATA_KEYS = 64
MAX_METADATA_BYTES = 8 * KIB
_MAX_AFFINITY_SECONDS = 86_400

# Keys in these domains make Kubernetes, this agent or a deployment tool act on the object that carries them.
_RESERVED_DOMAINS = ("cluster-registry", "kubernetes.io", "k8s.io", "x-k8s.io", "argoproj.io", "fluxcd.io", "helm.sh")
_DESCRIPTIVE_KEYS = {f"app.kubernetes.io/{name}" for name in ("name", "version", "component", "part-of")}

_FORBIDDEN_NETWORKS = {
    "unspecified": ("0.0.0.0/8", "::/128"),
    "loopback": ("127.0.0.0/8", "::1/128"),
    "link-local": ("169.254.0.0/16", "fe80::/10"),
    "multicast or broadcast": ("224.0.0.0/4", "255.255.255.255/32", "ff00::/8"),
    "an IPv4 address in IPv6 form": ("::ffff:0:0/96", "::/96", "64:ff9b::/96"),
}
_FORBIDDEN = [(ip_network(text), what) for what, texts in _FORBIDDEN_NETWORKS.items() for text in texts]


def validation_errors(publication: Publication) -> dict[str, str]:
    """The first error of each invalid item, by key."""
    errors = {}
    for key, item in (*publication.exports.items(), *publication.slices.items()):
        try:
            if isinstance(item, Export):
                _check_export(key, item)
            elif item:
                _check_slice(key, item)
        except ValueError as error:
            errors[key] = str(error)
    return errors


def _check_export(key: str, export: Export) -> None:
    for name in key.partition("/")[::2]:
        names.check_dns_label(name)
    _check_ports(export)
    if not 0 < len(export.ip_families) == len(set(export.ip_families)):
        raise ValueError("ipFamilies: name one family, or each once")
    seconds = export.session_affinity_seconds
    if seconds is not None and not (export.session_affinity == "ClientIP" and 0 < seconds <= _MAX_AFFINITY_SECONDS):
        raise ValueError(f"sessionAffinitySeconds: must be from 1 to {_MAX_AFFINITY_SECONDS}, and needs ClientIP")
    if export.traffic_distribution is not None:
        names.check_label_key(export.traffic_distribution)
    _check_metadata("exportedLabels", export.labels)
    _check_metadata("exportedAnnotations", export.annotations)
    for value in export.labels.values():
        names.check_label_value(value)


def _check_ports(export: Export) -> None:
    ports = export.ports
    if len(ports) > MAX_PORTS:
        raise ValueError(f"a service may have at most {MAX_PORTS} ports")
    if not ports and export.type != "Headless":
        raise ValueError("a service that is not headless needs a port")
    if not len(ports) == len({port.name for port in ports}) == len({(port.protocol, port.port) for port in ports}):
        raise ValueError("two ports have one name, or one protocol and number")
    for port in ports:
        _check_port_number(port.port)
        if port.name:
            names.check_dns_label(port.name)
        if port.app_protocol is not None:
            names.check_label_key(port.app_protocol)


def _check_port_number(number: int) -> None:
    if not 0 < number < 65_536:
        raise ValueError("a port must be from 1 to 65535")


def _check_metadata(field: str, pairs: Mapping[str, str]) -> None:
    size = sum(len(key) + len(value.encode()) for key, value in pairs.items())
    if len(pairs) > MAX_METADATA_KEYS or size > MAX_METADATA_BYTES:
        raise ValueError(f"{field}: the limits are {MAX_METADATA_KEYS} keys and {MAX_METADATA_BYTES} bytes")
    for key in pairs:
        domain = "." + names.check_label_key(key).rpartition("/")[0]
        if key not in _DESCRIPTIVE_KEYS and any(domain.endswith(f".{each}") for each in _RESERVED_DOMAINS):
            raise ValueError(f"{field}: the key {quote(key)} is reserved")


def _check_slice(key: str, slice_: Slice) -> None:
    names.check_dns_subdomain(key.split("/", 2)[-1] if key.count("/") > 1 else "")
    if len(slice_.ports) > MAX_PORTS or len(slice_.endpoints) > MAX_SLICE_ENDPOINTS:
        raise ValueError(f"a slice may have at most {MAX_PORTS} ports and {MAX_SLICE_ENDPOINTS} endpoints")
    if len({(port.protocol, port.port) for port in slice_.ports}) < len(slice_.ports):
        raise ValueError("two ports have one protocol and number")
    for port in slice_.ports:
        _check_port_number(port.port)
        _check_port_number(port.target)
    for endpoint in slice_.endpoints:
        _check_address(endpoint.address, slice_.family)
        if endpoint.hostname is not None:
            names.check_dns_label(endpoint.hostname)
        if endpoint.zone is not None:
            names.check_label_value(endpoint.zone)
        if endpoint.node is not None:
            names.check_dns_subdomain(endpoint.node)


def _check_address(text: str, family: IpFamily) -> None:
    try:
        address = ip_address(text)
    except ValueError:
        raise ValueError(f"{quote(text)} is not an IP address") from None
    for network, what in _FORBIDDEN:
        if address in network:
            raise ValueError(f"the address {quote(text)} is {what}")
    if family != f"IPv{address.version}" or text != str(address) or "%" in text:
        raise ValueError(f"{quote(text)} is not an {family} address in canonical form")
