"""Stored objects as documents, as far as the caller may see them."""

from collections.abc import Iterator
from typing import Any

import orjson

from registry.core import Core
from registry.delivery.authorization import Permissions
from registry.delivery.job_pools.pools import JobPools
from registry.delivery.job_pools.records import POOL, PoolRecord
from registry.delivery.records import CONTENT, WORK, WorkRecord, content_key
from registry.delivery.revisions import SpecRevisions
from registry.fleet.records import CLUSTER, CLUSTER_SET, ClusterRecord, ClusterSetRecord
from registry.fleet.view import Table
from registry.identity.callers import User
from registry.scheduling.quota_usage import QUOTA, QuotaRecord
from registry.scheduling.quotas import NamespaceQuotas
from registry.scheduling.records import PLACEMENT, PlacementRecord
from registry.schema.fleet_documents import FLEET_WIDE_KINDS, Document, DocumentKind
from registry.sync.clusters import spec_of_cluster

Stored = ClusterSetRecord | ClusterRecord | QuotaRecord | PlacementRecord | WorkRecord | PoolRecord


class Exporter:
    def __init__(self, core: Core, quotas: NamespaceQuotas, revisions: SpecRevisions, pools: JobPools) -> None:
        table = core.fleet.table
        self._tables: dict[DocumentKind, Table[Any]] = {
            "ClusterSet": table(CLUSTER_SET),
            "Cluster": table(CLUSTER),
            "Quota": table(QUOTA),
            "Placement": table(PLACEMENT),
            "Work": table(WORK),
            "JobPool": table(POOL),
        }
        self._contents = table(CONTENT)
        self._quotas = quotas
        self._revisions = revisions
        self._pools = pools

    def find(self, kind: DocumentKind, key: str, user: User) -> Stored | None:
        record: Stored | None = self._tables[kind].get(key)
        return record if record and _is_shown(record, user) else None

    def scan(
        self, namespace: str | None, after: str | None, user: User, *, secrets: bool
    ) -> Iterator[tuple[str, bytes]]:
        """Kind by kind. Whoever is limited to namespaces gets only what is in those, as with `namespace`."""
        if namespace:
            user.require_namespace(namespace)
        after_kind, _, after_key = (after or "").partition("/")
        kinds = list(self._tables)
        for kind in kinds[kinds.index(after_kind) if after_kind in self._tables else 0 :]:
            if kind in FLEET_WIDE_KINDS and (namespace or user.namespaces is not None):
                continue
            found = self._tables[kind].scan(prefix=namespace or "", after=after_key if kind == after_kind else None)
            for key, record in found:
                if namespace in (None, key.partition("/")[0]) and _is_shown(record, user):
                    yield f"{kind}/{key}", self._document(kind, key, record, user, secrets).encode()

    def spec(self, record: Stored, user: User, *, secrets: bool = False) -> dict[str, Any]:
        """Secrets' values are redacted unless they are asked for by someone who may write the work."""
        match record:
            case ClusterSetRecord():
                return record.model_dump(include={"description", "labels"}, exclude_defaults=True)
            case ClusterRecord():
                return spec_of_cluster(record)
            case QuotaRecord():
                return self._quotas.to_wire(record, user).spec
            case PlacementRecord():
                return record.spec.root
            case WorkRecord():
                read = (
                    self._revisions.spec if secrets and record.rights.held_by(user) else self._revisions.redacted_spec
                )
                return dict(orjson.loads(read(record.key, self._contents[content_key(record.key, record.generation)])))
            case PoolRecord():
                return record.settings | {"template": self._pools.template(record)}

    def _document(self, kind: DocumentKind, key: str, record: Stored, user: User, secrets: bool) -> Document:
        namespace = None if kind in FLEET_WIDE_KINDS else key.partition("/")[0]
        permissions = permissions_of(record)
        sets = permissions.cluster_sets if permissions else None
        if isinstance(record, PlacementRecord):
            sets = record.team_sets
        return Document.of(
            kind,
            key.rpartition("/")[2],
            namespace,
            self.spec(record, user, secrets=secrets),
            rights="Team" if permissions and not permissions.privileged else None,
            cluster_sets=None if sets is None else list(filter(user.sees_set, sets)),
        )


def permissions_of(record: Stored) -> Permissions | None:
    if isinstance(record, PoolRecord):
        return record.origin.rights
    return record.rights if isinstance(record, WorkRecord) else None


def _is_shown(record: Stored, user: User) -> bool:
    match record:
        case ClusterSetRecord():
            return user.sees_set(record.name)
        case ClusterRecord():
            return user.sees_set(record.cluster_set)
        case QuotaRecord():
            return user.sees_namespace(record.namespace)
        case WorkRecord() if record.deleted_at:
            return False
    return record.visible_to(user)
