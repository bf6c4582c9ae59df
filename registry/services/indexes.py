"""The in-memory tables of exports, endpoint slices and merged services, with their indexes, metrics and lookups."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import Gauge

from registry.core import Core
from registry.identity.callers import User
from registry.schema.base import quote
from registry.schema.errors import NotFound
from registry.schema.services import Exporter, MultiClusterService
from registry.services.records import EXPORT, PUBLISHER, SERVICE, SLICE, ServiceRecord, SliceRecord


class ServiceIndexes:
    def __init__(self, core: Core) -> None:
        self.publishers = core.fleet.table(PUBLISHER)
        self.exports = core.fleet.table(EXPORT)
        self.slices = core.fleet.table(SLICE)
        self.services = core.fleet.table(SERVICE)
        self.exports_of = self.exports.group_by(lambda each: [each.cluster])
        self.slices_of = self.slices.group_by(lambda each: [each.cluster])
        self.endpoints_of: Counter[str] = Counter()
        """Keyed by cluster, as are `exports_of` and `slices_of`."""
        self.slices.index(self._count_endpoints)
        conflicted = self.services.group_by(lambda each: ["any"] if each.conflicts else [])
        for name, meaning, read in (
            ("services", "Multi-cluster services.", lambda: len(self.services)),
            ("services_in_conflict", "Services whose exports disagree.", lambda: len(conflicted.get("any", ()))),
            ("service_endpoints", "Endpoints that members have published.", self.endpoints_of.total),
        ):
            Gauge(name, meaning, namespace="cluster_registry", registry=core.metrics).set_function(read)

    def visible(self, user: User, prefix: str, after: str | None) -> Iterator[tuple[str, ServiceRecord]]:
        return (each for each in self.services.scan(prefix=prefix, after=after) if is_visible(each[1], user))

    def get(self, key: str, user: User) -> ServiceRecord:
        """A service that the caller may not see gives the same error as one that does not exist."""
        service = self.services.get(key)
        if service is None or not is_visible(service, user):
            raise NotFound(f"there is no service {quote(key, 200)}")
        return service

    def with_counts(self, service: ServiceRecord) -> MultiClusterService:
        """Add endpoint counts. They are not stored, or every change to an endpoint would rewrite the service too."""

        def counted(exporter: Exporter) -> Exporter:
            slices = [each for _, each in self.slices.scan(prefix=f"{service.key}/{exporter.cluster}/")]
            return exporter.replace(
                endpoints=sum(len(each.slice.endpoints) for each in slices),
                ready_endpoints=sum(each.ready_endpoints for each in slices),
            )

        return service.replace(exports=tuple(map(counted, service.exports)))

    def _count_endpoints(self, _: str, old: SliceRecord | None, new: SliceRecord | None) -> None:
        for record, sign in ((old, -1), (new, 1)):
            if record:
                self.endpoints_of[record.cluster] += sign * len(record.slice.endpoints)
                if not self.endpoints_of[record.cluster]:
                    del self.endpoints_of[record.cluster]


def is_visible(service: ServiceRecord, user: User) -> bool:
    return user.sees_set(service.cluster_set) and user.sees_namespace(service.namespace)
