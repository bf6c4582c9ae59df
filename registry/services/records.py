"""How services are stored. Keys begin with the cluster set, so nothing is ever merged or sent across sets."""

from datetime import datetime

from registry.fleet.records import ClusterRecord
from registry.fleet.view import Kind, Record
from registry.schema.service_exchange import Export, Slice
from registry.schema.services import SERVICE_KIND, MultiClusterService


class PublisherRecord(Record):
    """A member's last publication number, keyed by cluster name. It is deleted only after the member's exports."""

    cluster_id: str
    cluster_set: str
    epoch: int
    run: str
    sequence: int

    def belongs_to(self, cluster: ClusterRecord | None) -> bool:
        """False once the member has left or was revoked, even if another has taken its name."""
        return (
            cluster is not None
            and (cluster.source, cluster.membership) == ("Agent", "Member")
            and (cluster.id, cluster.cluster_set) == (self.cluster_id, self.cluster_set)
        )


class ExportRecord(Record):
    """Keyed by `set/namespace/name/cluster`."""

    cluster: str
    cluster_id: str
    export: Export
    digest: str
    since: datetime
    """The creation time that counts in conflicts."""
    arrival: int
    """The revision at which it was first published, which orders exports made in the same second."""
    expired: bool = False


class SliceRecord(Record):
    """Keyed by `set/namespace/name/cluster/slice`."""

    cluster: str
    slice: Slice
    digest: str
    ready_endpoints: int


class ServiceRecord(MultiClusterService, Record):
    """Keyed by `set/namespace/name`. Merged in the transaction that changes one of its exports."""


PUBLISHER = Kind("ServicePublisher", PublisherRecord)
EXPORT = Kind("ServiceExport", ExportRecord)
SLICE = Kind("ServiceSlice", SliceRecord)
SERVICE = Kind(SERVICE_KIND, ServiceRecord)


def stored_key(cluster: ClusterRecord, published_key: str) -> str:
    """Add the set and cluster to a key as the member publishes it: `namespace/name` or `namespace/name/slice`."""
    parts = published_key.split("/", 2)
    return "/".join([cluster.cluster_set, *parts[:2], cluster.name, *parts[2:]])


def published_key(key: str) -> str:
    """The inverse of `stored_key`."""
    _, namespace, name, _, *slice_name = key.split("/")
    return "/".join([namespace, name, *slice_name])


def parent_key(key: str) -> str:
    """The key of a slice's export, or of an export's service."""
    return key.rpartition("/")[0]
