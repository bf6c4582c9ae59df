"""Multi-cluster services (KEP-1645), as the registry shows them once it has merged a set's exports."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from registry.schema.base import Model, is_empty, is_none

SERVICE_KIND = "MultiClusterService"

ServiceType = Literal["ClusterSetIP", "Headless"]
IpFamily = Literal["IPv4", "IPv6"]
Protocol = Literal["TCP", "UDP", "SCTP"]
Addressing = Literal["Pods", "NodeInternalIP", "NodeExternalIP"]


class ServicePort(Model):
    name: str = ""
    protocol: Protocol = "TCP"
    port: int
    app_protocol: str | None = None

    def __str__(self) -> str:
        return f"{self.name}{':' if self.name else ''}{self.port}/{self.protocol}"


class ServiceProperties(Model):
    """What the exports of one service should agree on."""

    type: ServiceType = "ClusterSetIP"
    ports: tuple[ServicePort, ...] = ()
    ip_families: tuple[IpFamily, ...] = ("IPv4",)
    session_affinity: Literal["None", "ClientIP"] = "None"
    session_affinity_seconds: int | None = None
    internal_traffic_policy: Literal["Cluster", "Local"] = "Cluster"
    traffic_distribution: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class Exporter(Model):
    """A cluster that exports the service."""

    cluster: str
    cluster_id: str
    since: datetime
    """The export's creation time, self-reported and bounded by the registry."""
    addressing: Addressing = "Pods"
    expired: bool = False
    """The cluster has been unreachable for too long, so other members leave its endpoints out."""
    left_out_ports: tuple[ServicePort, ...] = Field(default=(), exclude_if=is_empty)
    """Its ports that the service lacks: an older export has the name, or the service has too many."""
    all_ports_left_out: bool = Field(default=False, exclude_if=is_empty)
    """No port of the service leads to this cluster."""
    endpoints: int | None = Field(default=None, exclude_if=is_none)
    """Like `readyEndpoints`, it changes without a revision, and is left out of watch events."""
    ready_endpoints: int | None = Field(default=None, exclude_if=is_none)


class ServiceConflict(Model):
    reason: str
    """As on a ServiceExport's Conflict condition, such as `PortConflict`."""
    message: str


class MultiClusterService(ServiceProperties):
    """The exports of one namespace and name in one cluster set. Ports are their union; the rest is the oldest's."""

    name: str
    namespace: str
    cluster_set: str
    exports: tuple[Exporter, ...]
    """Oldest first."""
    conflicts: tuple[ServiceConflict, ...] = ()
    revision: int = 0

    @property
    def key(self) -> str:
        return f"{self.cluster_set}/{self.namespace}/{self.name}"

    def matches(
        self, cluster_set: str | None, namespace: str | None, cluster: str | None, conflicted: bool | None
    ) -> bool:
        """The filters of a list, where None allows anything."""
        return (
            cluster_set in (None, self.cluster_set)
            and namespace in (None, self.namespace)
            and conflicted in (None, bool(self.conflicts))
            and (cluster is None or any(each.cluster == cluster for each in self.exports))
        )
