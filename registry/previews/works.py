"""Delivery's forecasts, with the clusters that have no agent added.

Nothing of ours runs on those, but a work's status lists them, and so a preview does too.
"""

from collections.abc import Mapping

from registry.delivery import forecast
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, WorkRecord, work_of
from registry.delivery.shares import is_wanted_on
from registry.fleet.records import ClusterRecord
from registry.scheduling.records import PlacementRecord


def clusters_of(indexes: WorkIndexes, work: str) -> set[str]:
    assigned = {each.cluster for _, each in indexes.assignments_of(work) if each.action == "Apply"}
    return assigned.union(forecast.clusters_holding(indexes, work))


def works_on(indexes: WorkIndexes, cluster: str) -> dict[str, AssignmentRecord]:
    assignments = ((work_of(key), indexes.assignments[key]) for key in indexes.assignment_keys(cluster))
    assigned = {work: assignment for work, assignment in assignments if assignment.action == "Apply"}
    return assigned | dict(forecast.works_on(indexes, cluster))


def removals_after(
    indexes: WorkIndexes,
    work: WorkRecord,
    placement: PlacementRecord | None,
    changed: Mapping[str, ClusterRecord | None],
    *,
    handover_stated: bool | None = None,
) -> set[str]:
    removals = set(forecast.removals_after(indexes, work, placement, changed, handover_stated=handover_stated))
    newly_decided = work.replace(placed_at=None)
    for _, assignment in indexes.assignments_of(work.key):
        cluster = changed.get(assignment.cluster, indexes.clusters.get(assignment.cluster))
        if cluster and cluster.source == "Declared" and not is_wanted_on(newly_decided, placement, cluster):
            removals.add(cluster.name)
    return removals
