"""Merges the exports of one service by KEP-1645: it gets the union of their ports, and otherwise the oldest wins."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from registry.schema.base import abbreviate
from registry.schema.service_exchange import Export
from registry.schema.services import Exporter, ServiceConflict, ServicePort, ServiceProperties
from registry.services.records import ExportRecord, ServiceRecord
from registry.services.validation import MAX_PORTS

Differs = Callable[[Export, Export], bool]

_CONFLICTS: dict[str, tuple[str, Differs]] = {
    "PortConflict": ("ports", lambda a, b: a.ports != b.ports and set(a.ports) != set(b.ports)),
    "TypeConflict": ("type", lambda a, b: a.type != b.type),
    "SessionAffinityConflict": ("session affinity", lambda a, b: a.session_affinity != b.session_affinity),
    "SessionAffinityConfigConflict": (
        "session affinity timeout",
        lambda a, b: (
            a.session_affinity == b.session_affinity and a.session_affinity_seconds != b.session_affinity_seconds
        ),
    ),
    "LabelsConflict": ("exported labels", lambda a, b: a.labels != b.labels),
    "AnnotationsConflict": ("exported annotations", lambda a, b: a.annotations != b.annotations),
    "InternalTrafficPolicyConflict": (
        "internal traffic policy",
        lambda a, b: a.internal_traffic_policy != b.internal_traffic_policy,
    ),
    "TrafficDistributionConflict": (
        "traffic distribution",
        lambda a, b: a.traffic_distribution != b.traffic_distribution,
    ),
    "IPFamilyConflict": ("IP families", lambda a, b: set(a.ip_families) != set(b.ip_families)),
}


def merge(key: str, exports: Iterable[ExportRecord]) -> ServiceRecord:
    by_age = sorted(exports, key=lambda each: (each.since, each.arrival))
    cluster_set, namespace, name = key.split("/")
    properties = {field: getattr(by_age[0].export, field) for field in ServiceProperties.model_fields}
    ports = _unite_ports(by_age)
    return ServiceRecord(
        name=name,
        namespace=namespace,
        cluster_set=cluster_set,
        exports=tuple(_exporter(each, ports) for each in by_age),
        conflicts=tuple(_conflicts(by_age[0], by_age[1:], ports)),
        **properties | {"ports": ports},
    )


def _exporter(record: ExportRecord, united: Sequence[ServicePort]) -> Exporter:
    # Traffic goes by protocol and number, so a port that the service knows by another name still gets it.
    numbers = set(map(_number, united))
    left_out = tuple(port for port in record.export.ports if _number(port) not in numbers)
    return Exporter(
        cluster=record.cluster,
        cluster_id=record.cluster_id,
        since=record.since,
        addressing=record.export.addressing,
        expired=record.expired,
        left_out_ports=left_out,
        all_ports_left_out=bool(left_out) and left_out == record.export.ports,
    )


def _number(port: ServicePort) -> tuple[str, int]:
    return port.protocol, port.port


def _unite_ports(by_age: Sequence[ExportRecord]) -> tuple[ServicePort, ...]:
    """A port whose name, or protocol and number, an older export has taken is left out."""
    by_name: dict[str, ServicePort] = {}
    numbers = set()
    for record in by_age:
        for port in record.export.ports:
            if port.name not in by_name and _number(port) not in numbers and len(by_name) < MAX_PORTS:
                by_name[port.name] = port
                numbers.add(_number(port))
    return tuple(by_name.values())


def _conflicts(
    oldest: ExportRecord, others: Sequence[ExportRecord], united: Sequence[ServicePort]
) -> Iterator[ServiceConflict]:
    for reason, (what, differs) in _CONFLICTS.items():
        if differing := [other for other in others if differs(oldest.export, other.export)]:
            named = abbreviate([other.cluster for other in differing])
            outcome = "the oldest wins"
            if reason == "PortConflict":
                outcome = abbreviate(list(_port_clashes(differing, united)), "; ") or "the union is used"
            message = f"{named} and the oldest export, in {oldest.cluster}, differ in {what}: {outcome}"
            yield ServiceConflict(reason=reason, message=message)


def _port_clashes(records: Sequence[ExportRecord], united: Sequence[ServicePort]) -> Iterator[str]:
    """What became of each port that the service does not have as it was exported."""
    by_name = {port.name: port for port in united}
    by_number = {_number(port): port for port in united}
    for record in records:
        for port in record.export.ports:
            served = by_number.get(_number(port))
            if served is None:
                cause = f"in favour of {by_name[port.name]}" if port.name in by_name else f"past {MAX_PORTS} ports"
                yield f"{port} of {record.cluster} is left out, {cause}"
            elif served.name != port.name:
                yield f"{port} of {record.cluster} is served as {served}"
            elif served != port:
                protocols = f"{served.app_protocol or 'none'}, not {port.app_protocol or 'none'}"
                yield f"{port} of {record.cluster} is served with the appProtocol {protocols}"
