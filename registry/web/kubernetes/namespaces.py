"""Cluster sets as Namespaces."""

from collections.abc import Iterator

from registry.core import Core
from registry.fleet.records import CLUSTER_SET, ClusterSetRecord
from registry.identity.callers import User
from registry.scheduling.records import PLACEMENT, placement_key
from registry.schema.multicluster import CLUSTER_SET_LABELS, Object
from registry.web.context import RequestContext
from registry.web.kubernetes.options import Selection
from registry.web.kubernetes.source import Address, Column, Source


class Namespaces(Source[ClusterSetRecord]):
    api_version, kind, plural, namespaced, stored = "v1", "Namespace", "namespaces", False, CLUSTER_SET
    short_names, categories = ("ns",), ()
    columns = (Column("Status", "Always Active.", lambda each: each["status"]["phase"]),)

    def __init__(self, core: Core) -> None:
        self._sets = core.cluster_sets.sets

    def require_namespace(self, user: User, namespace: str) -> None:
        user.require_set(namespace)

    def visible(self, record: ClusterSetRecord, user: User) -> bool:
        return user.sees_set(record.name)

    def changed_at(self, record: ClusterSetRecord) -> int:
        return record.revision

    def identity(self, record: ClusterSetRecord) -> str:
        return record.name

    def render(self, record: ClusterSetRecord) -> list[Object]:
        return [_namespace(record.name, record.labels | dict.fromkeys(CLUSTER_SET_LABELS, record.name))]

    def find(self, address: Address) -> ClusterSetRecord | None:
        return self._sets.get(address[1])

    def scan(
        self, user: User, selection: Selection, after: Address | None, limit: int | None
    ) -> Iterator[ClusterSetRecord]:
        following = self._sets.scan(after=after[1] if after else None)
        return (record for _, record in following if self.visible(record, user))


def namespace_of_placements(context: RequestContext, name: str) -> Object | None:
    """After a 404 for a decision kubectl asks for its namespace, and blames that if it is missing too."""
    placements = context.core.fleet.table(PLACEMENT).scan(prefix=placement_key(name, ""))
    if not any(record.concerns(context.user) for _, record in placements):
        return None
    return {"apiVersion": Namespaces.api_version, "kind": Namespaces.kind, **_namespace(name, {})}


def _namespace(name: str, labels: dict[str, str]) -> Object:
    metadata = {"name": name, "labels": labels | {"kubernetes.io/metadata.name": name}}
    return {"metadata": metadata, "spec": {}, "status": {"phase": "Active"}}
