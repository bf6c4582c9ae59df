"""Standing placements as PlacementDecisions (KEP-5313): slices of 100 clusters, by name, and always at least one."""

from collections.abc import Iterator

import orjson

from registry.core import Core
from registry.identity.callers import User
from registry.scheduling.records import PLACEMENT, PlacementRecord, placement_key
from registry.schema.base import time_text
from registry.schema.multicluster import (
    DECISION_INDEX_LABEL,
    DECISION_KEY_LABEL,
    DECISION_REVISION_LABEL,
    MANAGER,
    PLACEMENT_KEY_LABEL,
    Object,
    bridging_slices,
    in_slices,
)
from registry.schema.names import RESERVED_PREFIX
from registry.web.kubernetes.options import NAME, NAMESPACE, Selection
from registry.web.kubernetes.source import Address, Column, Source

REPLICAS_ANNOTATION = RESERVED_PREFIX + "replicas"
PARTIAL_ANNOTATION = RESERVED_PREFIX + "partial"
_NAMES_SHOWN = 5


def _chosen(decision: Object) -> str:
    names = [entry["clusterProfileRef"]["name"] for entry in decision["decisions"]]
    return ",".join(names[:_NAMES_SHOWN]) + (",..." if len(names) > _NAMES_SHOWN else "") or "<none>"


class Decisions(Source[PlacementRecord]):
    kind, plural, stored = "PlacementDecision", "placementdecisions", PLACEMENT
    columns = (
        Column("Placement", "Whose decision it is.", lambda each: each["metadata"]["labels"][PLACEMENT_KEY_LABEL]),
        Column("Count", "Of the clusters in this slice.", lambda each: str(len(each["decisions"]))),
        Column("Clusters", "The first few.", _chosen),
    )

    def __init__(self, core: Core) -> None:
        self._placements = core.fleet.table(PLACEMENT)

    def require_namespace(self, user: User, namespace: str) -> None:
        user.require_namespace(namespace)

    def visible(self, record: PlacementRecord, user: User) -> bool:
        return record.concerns(user)

    def within(self, record: PlacementRecord, sets: frozenset[str] | None) -> PlacementRecord:
        return record.within(sets)

    def changed_at(self, record: PlacementRecord) -> int:
        return record.decided

    def identity(self, record: PlacementRecord) -> str:
        return str(record.created)

    def render(self, record: PlacementRecord) -> list[Object]:
        shares = record.shares
        references = [{"name": name, "namespace": record.set_of[name]} for name in sorted(shares)]
        return [_slice(record, index, part, shares) for index, part in enumerate(in_slices(references) or [[]])]

    def bridge(self, before: list[Object], after: list[Object]) -> list[Object]:
        return bridging_slices(before, after)

    def find(self, address: Address) -> PlacementRecord | None:
        return self._placements.get(_key_of(address))

    def scan(
        self, user: User, selection: Selection, after: Address | None, limit: int | None
    ) -> Iterator[PlacementRecord]:
        namespace, name = selection.only(NAMESPACE), selection.only(NAME)
        prefix = "" if namespace is None else _key_of((namespace, name or ""))
        for _, record in self._placements.scan(prefix=prefix, after=_key_of(after) if after else None):
            if record.concerns(user) and selection.could_admit(_key_labels(record)):
                yield record.within(user.cluster_sets)


def _key_of(address: Address) -> str:
    namespace, name = address
    return placement_key(namespace, name.rpartition("-")[0])


def _key_labels(record: PlacementRecord) -> dict[str, str]:
    return {DECISION_KEY_LABEL: record.name, PLACEMENT_KEY_LABEL: record.name}


def _slice(record: PlacementRecord, index: int, references: list[Object], shares: dict[str, int | None]) -> Object:
    metadata = {
        "name": f"{record.name}-{index}",
        "namespace": record.namespace,
        "creationTimestamp": time_text(record.created_at),
        "labels": _key_labels(record)
        | {DECISION_INDEX_LABEL: str(index), DECISION_REVISION_LABEL: str(record.decided)},
    }
    annotations = {PARTIAL_ANNOTATION: "true"} if record.is_partial else {}
    # The API has no field for a cluster's number of replicas.
    if replicas := {each["name"]: share for each in references if (share := shares[each["name"]]) is not None}:
        annotations[REPLICAS_ANNOTATION] = orjson.dumps(replicas).decode()
    if annotations:
        metadata["annotations"] = annotations
    decisions = [{"clusterProfileRef": reference} for reference in references]
    return {"metadata": metadata, "schedulerName": MANAGER, "decisions": decisions}
