"""Finds the objects that a source made and no longer names, and makes a step of deleting each."""

from collections.abc import Iterator
from functools import partial

from registry.fleet.origins import ORIGIN, origin_key
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.identity.callers import User
from registry.schema.errors import Conflict
from registry.schema.fleet_documents import SPEC_MODELS, DocumentKind, ObjectChange, SyncRequest
from registry.sync.planning import ADMINS_KINDS, Features
from registry.sync.steps import Step, Write


class Pruner:
    def __init__(self, features: Features, request: SyncRequest, user: User) -> None:
        self._features = features
        self._request = request
        self._user = user
        self.steps: list[Step] = []
        """Each object goes before those that it may refer to."""
        self.warnings: list[str] = []

    def search(self, origin_keys: set[str]) -> Iterator[None]:
        """`origin_keys` are those of all that the source has made. Yields after each."""
        unnamed = sorted(origin_keys - {origin_key(each.kind, each.key) for each in self._request.documents})
        for kind in reversed(SPEC_MODELS):
            if kind not in ADMINS_KINDS or self._user.has("admin"):
                for key in (each.removeprefix(f"{kind}/") for each in unnamed if each.startswith(f"{kind}/")):
                    self._consider(kind, key)
                    yield

    def _consider(self, kind: DocumentKind, key: str) -> None:
        record = self._features.exporter.find(kind, key, self._user)
        if record is None:
            return
        if isinstance(record, ClusterRecord) and record.source == "Agent":
            self.warnings.append(f"Cluster {key} has an agent, so it is never pruned; `clusters remove` removes it")
            return
        needs = self._clusters_leaving(key) if kind == "ClusterSet" else []
        if needs is None:
            self.warnings.append(f"ClusterSet {key} still holds clusters, so it is not pruned")
            return
        change = ObjectChange(kind=kind, key=key, action="Delete")
        self.steps.append(Step(change, self._deletion(kind, key), [partial(self._check_again, change)], needs))

    def _clusters_leaving(self, cluster_set: str) -> list[str] | None:
        """The titles of the set's clusters, or None if it would not be empty afterwards."""
        held = set(self._features.core.cluster_index.columns.select(cluster_sets=[cluster_set]))
        remaining = held - {step.change.key for step in self.steps if step.change.kind == "Cluster"}
        for document in self._request.documents:
            if document.kind == "Cluster" and (moved_to := document.spec.get("clusterSet")):
                (remaining.add if moved_to == cluster_set else remaining.discard)(document.key)
        return None if remaining else [f"Cluster {name}" for name in held]

    def _check_again(self, change: ObjectChange, tx: Transaction) -> None:
        origin = tx.get(ORIGIN, origin_key(change.kind, change.key))
        cluster = tx.get(CLUSTER, change.key) if change.kind == "Cluster" else None
        if origin is None or origin.source != self._request.source or (cluster and cluster.source == "Agent"):
            raise Conflict("it was changed during the sync; run that again")

    def _deletion(self, kind: DocumentKind, key: str) -> Write:
        features, user = self._features, self._user
        namespace, _, name = key.partition("/")
        match kind:
            case "ClusterSet":
                return partial(features.core.cluster_sets.delete, key, user, None)
            case "Cluster":
                return partial(features.core.administration.remove, key, user, None)
            case "Quota":
                return partial(features.quotas.delete, key, user, None)
            case "Placement":
                return partial(features.placements.delete, namespace, name, user, None)
            case "Work":
                return partial(features.works.delete, namespace, name, user, None, orphan=False)
            case "JobPool":
                return partial(features.pools.delete, namespace, name, user, None)
