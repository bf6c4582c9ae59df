"""Two caches derived from the cluster records: columns for queries, and encoded JSON for lists."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from registry.fleet.fleet import Fleet
from registry.fleet.heartbeats import HeartbeatTracker
from registry.fleet.pool_info import elastic_of, node_pools_of, quota_room_of
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.placement.index.columns import ClusterInfo, FleetColumns
from registry.schema.base import time_text, timestamp
from registry.schema.quantities import parse_resources

_NEVER_SEEN = b"null}"


def cluster_info_of(cluster: ClusterRecord) -> ClusterInfo:
    node_room = cluster.node_room
    return ClusterInfo(
        name=cluster.name,
        cluster_set=cluster.cluster_set,
        membership=cluster.membership,
        health=cluster.health,
        labels=cluster.all_labels,
        claims=cluster.claims,
        taints=cluster.all_taints,
        kubernetes_version=cluster.kubernetes_version,
        apis=cluster.apis,
        available=parse_resources(cluster.available),
        node_room=None if node_room is None else [(count, parse_resources(free)) for count, free in node_room],
        endpoint=cluster.endpoint,
        node_pools=node_pools_of(cluster),
        elastic=elastic_of(cluster),
        quota_room=quota_room_of(cluster),
    )


class ClusterIndex:
    def __init__(self, fleet: Fleet, heartbeats: HeartbeatTracker) -> None:
        self._seen = heartbeats.seen
        # Declared clusters are cached whole. The others are cached up to `lastSeen`, which every heartbeat changes.
        self._whole: dict[str, bytes] = {}
        self._starts: dict[str, tuple[bytes, float]] = {}
        self.columns = FleetColumns()
        self.clusters = fleet.table(CLUSTER)
        self.clusters.index(self._update, self._load)
        self.name_by_id = self.clusters.lookup_by(lambda cluster: cluster.id)

    def last_seen(self, cluster: ClusterRecord) -> float | None:
        return cluster.heard_at and max(cluster.heard_at, self._seen.get(cluster.name, 0))

    def encode(self, cluster: ClusterRecord) -> bytes:
        """Encode any version of a record as wire JSON, without the cache."""
        last_seen = self.last_seen(cluster)
        return _up_to_last_seen(cluster) + (_ending(int(last_seen)) if last_seen else _NEVER_SEEN)

    def encode_current(self, names: Sequence[str], max_bytes: int) -> list[bytes]:
        """Encode the current records with these names from the cache, stopping once past `max_bytes`."""
        with suppress(KeyError):
            documents = list(map(self._whole.__getitem__, names))
            if sum(map(len, documents)) <= max_bytes:
                return documents
        documents = []
        for name in names:
            documents.append(self._whole.get(name) or self._encode_cached(name))
            if (max_bytes := max_bytes - len(documents[-1])) < 0:
                break
        return documents

    def _encode_cached(self, name: str) -> bytes:
        if name not in self._starts:
            cluster = self.clusters[name]
            if not cluster.heard_at:
                return self._whole.setdefault(name, self.encode(cluster))
            self._starts[name] = _up_to_last_seen(cluster), cluster.heard_at
        start, heard_at = self._starts[name]
        return start + _ending(int(max(heard_at, self._seen.get(name, 0))))

    def _load(self, clusters: Mapping[str, ClusterRecord]) -> None:
        self.columns.put_all(list(map(cluster_info_of, clusters.values())))

    def _update(self, name: str, _: ClusterRecord | None, new: ClusterRecord | None) -> None:
        self._whole.pop(name, None)
        self._starts.pop(name, None)
        if new is None:
            self.columns.remove(name)
        else:
            self.columns.put(cluster_info_of(new))


def _up_to_last_seen(cluster: ClusterRecord) -> bytes:
    # `lastSeen` is the wire model's last field.
    return cluster.to_wire().encode().removesuffix(_NEVER_SEEN)


@lru_cache(maxsize=1024)
def _ending(seconds: int) -> bytes:
    return b'"%b"}' % time_text(timestamp(seconds)).encode()
