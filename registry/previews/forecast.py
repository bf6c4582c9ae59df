"""Where a work would end up, if its placement and some clusters changed."""

from collections.abc import Mapping

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import WorkRecord
from registry.fleet.records import ClusterRecord
from registry.scheduling.records import PlacementRecord


def clusters_holding(indexes: WorkIndexes, work: str) -> list[str]:
    return [each.cluster for _, each in indexes.assignments_of(work) if each.action == "Apply"]


def removals_after(
    indexes: WorkIndexes,
    work: WorkRecord,
    placement: PlacementRecord | None,
    changed: Mapping[str, ClusterRecord | None] | None = None,
) -> list[str]:
    if not (placement and (placement.status.satisfied or placement.status.decisions)):
        return []
    shares = placement.shares
    return [
        name
        for name in clusters_holding(indexes, work.key)
        if name not in shares and (changed or {}).get(name, indexes.clusters.get(name))
    ]
