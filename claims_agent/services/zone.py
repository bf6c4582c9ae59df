"""Renders clusterset.local as a zone file, following the multi-cluster DNS specification. No I/O.

Names need no escaping, because the registry or Kubernetes has validated each. A hostname is always one label, so a
cluster id with a dot is not ambiguous.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import islice

from claims_agent.services.manifests import DesiredImport
from registry.schema.limits import KIB
from registry.schema.services import ServicePort

ORIGIN = "clusterset.local"
TTL_SECONDS = 5
MAX_ZONE_BYTES = 1000 * KIB
"""A ConfigMap holds 1 MiB."""

_MAX_NAME = 253 - len(f".{ORIGIN}")
_MAX_LABEL = 63
_MAX_RECORDS = 100_000


def records_of(desired: DesiredImport, ips: Sequence[str]) -> str:
    """Render one service's records. A name too long for DNS is left out, or the server would reject the whole file."""
    name = f"{desired.service.name}.{desired.service.namespace}.svc"
    records = _headless(desired, name) if desired.service.type == "Headless" else _with_ips(desired, name, ips)
    lines = (f"{owner} {data}\n" for owner, data in records if _fits(owner))
    # Endpoints times ports can be millions of records. Stop at a number that could not fit anyway.
    return "".join(sorted(set(islice(lines, _MAX_RECORDS))))


def zone_of(records: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the zone file, and the services that did not fit in it. The largest are left out first."""
    kept: list[str] = []
    left_out: list[str] = []
    size = 0
    for key in sorted(records, key=lambda key: (len(records[key]), key)):
        size += len(records[key])
        (kept if size <= MAX_ZONE_BYTES else left_out).append(key)
    body = "".join(records[key] for key in sorted(kept))
    # CoreDNS reloads whenever the serial differs, so it need not increase.
    serial = zlib.crc32(body.encode()) or 1  # With 0, the checksum of an empty zone, it does not start.
    head = (
        f"$ORIGIN {ORIGIN}.\n$TTL {TTL_SECONDS}\n"
        f"@ SOA ns.dns hostmaster {serial} 7200 1800 86400 {TTL_SECONDS}\n"
        '@ NS ns.dns\ndns-version TXT "1.0.0"\n'
    )
    return head + body, left_out


def _with_ips(desired: DesiredImport, name: str, ips: Sequence[str]) -> Iterator[tuple[str, str]]:
    for ip in filter(None, map(_parse_ip, ips)):
        yield name, _address(ip)
        for port in desired.service.ports:
            yield from _service_records(name, port, port.port, name)


def _headless(desired: DesiredImport, name: str) -> Iterator[tuple[str, str]]:
    for source in desired.sources:
        targets = desired.targets(source.slice, desired.service.ports)
        for endpoint in source.slice.endpoints:
            if endpoint.ready and (ip := _parse_ip(endpoint.address)):
                hostname = endpoint.hostname or ip.exploded.replace(".", "-").replace(":", "-")
                host = f"{hostname}.{source.cluster_id}.{name}"
                yield name, _address(ip)
                yield host, _address(ip)
                for port, target in targets if _fits(host) else ():
                    yield from _service_records(name, port, target, host)


def _service_records(name: str, port: ServicePort, number: int, host: str) -> Iterator[tuple[str, str]]:
    data = f"SRV 0 100 {number} {host}"
    yield name, data
    if port.name:
        yield f"_{port.name}._{port.protocol.lower()}.{name}", data


def _parse_ip(text: str) -> IPv4Address | IPv6Address | None:
    """The cluster's own addresses have not passed the registry's checks, and one bad record spoils the whole file."""
    try:
        return None if "%" in text else ip_address(text)
    except ValueError:  # Such as 010.0.0.1, which Kubernetes allows.
        return None


def _address(ip: IPv4Address | IPv6Address) -> str:
    return f"{'AAAA' if ip.version == 6 else 'A'} {ip}"


def _fits(name: str) -> bool:
    return len(name) <= _MAX_NAME and len(name.partition(".")[0]) <= _MAX_LABEL
