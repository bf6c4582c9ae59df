"""Merges the exports of one service by KEP-1645: it gets the union of their ports, and otherwise the oldest wins."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from registry.schema.service_exchange import Export
from registry.schema.services import Exporter, ServiceConflict, ServicePort, ServiceProperties
from registry.services.records import ExportRecord, ServiceRecord
from registry.services.validation import MAX_PORTS

_NAMED_CLUSTERS = 5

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
    return ServiceRecord(
        name=name,
        namespace=namespace,
        cluster_set=cluster_set,
        exports=tuple(map(_exporter, by_age)),
        conflicts=tuple(_conflicts(by_age[0], by_age[1:])),
        **properties | {"ports": _unite_ports(by_age)},
    )


def _exporter(record: ExportRecord) -> Exporter:
    return Exporter(
        cluster=record.cluster,
        cluster_id=record.cluster_id,
        since=record.since,
        addressing=record.export.addressing,
        expired=record.expired,
    )


def _unite_ports(by_age: Sequence[ExportRecord]) -> tuple[ServicePort, ...]:
    """A port whose name, or protocol and number, an older export has taken is left out."""
    by_name: dict[str, ServicePort] = {}
    numbers = set()
    for record in by_age:
        for port in record.export.ports:
            if port.name not in by_name and (port.protocol, port.port) not in numbers and len(by_name) < MAX_PORTS:
                by_name[port.name] = port
                numbers.add((port.protocol, port.port))
    return tuple(by_name.values())


def _conflicts(oldest: ExportRecord, others: Sequence[ExportRecord]) -> Iterator[ServiceConflict]:
    for reason, (what, differs) in _CONFLICTS.items():
        if clusters := [other.cluster for other in others if differs(oldest.export, other.export)]:
            named = ", ".join(clusters[:_NAMED_CLUSTERS])
            if len(clusters) > _NAMED_CLUSTERS:
                named += f" and {len(clusters) - _NAMED_CLUSTERS} more"
            outcome = "the union is used, and the older wins a clash" if what == "ports" else "the oldest wins"
            message = f"{named} and the oldest export, in {oldest.cluster}, differ in {what}: {outcome}"
            yield ServiceConflict(reason=reason, message=message)
