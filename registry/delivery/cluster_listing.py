"""Which of a work's clusters, or of a cluster's works, a list shows, and in what order."""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from registry.delivery.cluster_status import describe
from registry.delivery.indexes import WorkIndexes
from registry.delivery.protection import needs_confirmation
from registry.delivery.records import AssignmentRecord, WorkRecord, assignment_key, content_key, work_of
from registry.delivery.stages import stage_name
from registry.fleet.records import ClusterRecord
from registry.identity.callers import User
from registry.schema.works import ClusterState, WorkClusterFilter


class ListedCluster(NamedTuple):
    cluster: ClusterRecord
    assignment: AssignmentRecord
    stage: str | None
    state: ClusterState
    message: str
    unconfirmed: bool


def list_clusters(
    indexes: WorkIndexes, work: WorkRecord, user: User, wanted: WorkClusterFilter, after: str | None
) -> Iterator[tuple[str, ListedCluster]]:
    """Each with the key to continue after."""
    if not wanted.worst_first:
        return ((each.cluster.name, each) for each in _matching(indexes, work, user, wanted, after))
    found = _matching(indexes, work, user, wanted, None)
    ranked = ((f"{_rank(indexes, work, each)}/{each.cluster.name}", each) for each in found)
    return iter(sorted((pair for pair in ranked if pair[0] > (after or "")), key=itemgetter(0)))


def _matching(
    indexes: WorkIndexes, work: WorkRecord, user: User, wanted: WorkClusterFilter, after: str | None
) -> Iterator[ListedCluster]:
    key = work.key
    rules = indexes.contents[content_key(key, work.generation)].stages
    for _, assignment in indexes.assignments.scan(prefix=f"{key}/", after=after and assignment_key(key, after)):
        cluster = indexes.clusters.get(assignment.cluster)
        if not cluster or not user.sees_set(cluster.cluster_set) or wanted.name_contains not in cluster.name:
            continue
        stage = stage_name(rules, cluster)
        if wanted.stage not in (None, stage):
            continue
        listed = _listed(indexes, key, cluster, assignment, stage, user)
        if (
            wanted.only in (None, listed.state)
            or (wanted.only == "Stale" and cluster.health == "Unreachable")
            or (wanted.only == "Unconfirmed" and listed.unconfirmed)
        ):
            yield listed


def list_works_on(
    indexes: WorkIndexes, cluster: ClusterRecord, user: User, after: str | None
) -> Iterator[tuple[WorkRecord, ListedCluster]]:
    for key in sorted(map(work_of, indexes.assignment_keys(cluster.name))):
        work, assignment = indexes.works.get(key), indexes.assignments[assignment_key(key, cluster.name)]
        if key > (after or "") and work and work.visible_to(user) and assignment.action != "Orphan":
            rules = indexes.contents[content_key(key, work.generation)].stages
            yield work, _listed(indexes, key, cluster, assignment, stage_name(rules, cluster), user)


def _listed(
    indexes: WorkIndexes, work: str, cluster: ClusterRecord, assignment: AssignmentRecord, stage: str | None, user: User
) -> ListedCluster:
    state, message = describe(indexes, work, assignment, user)
    unconfirmed = state in ("Leaving", "Removing") and needs_confirmation(indexes, work, assignment)
    return ListedCluster(cluster, assignment, stage, state, message, unconfirmed)


def _rank(indexes: WorkIndexes, work: WorkRecord, listed: ListedCluster) -> int:
    status = indexes.current_status(assignment_key(work.key, listed.cluster.name), listed.assignment)
    if listed.state == "Failed" or (status and status.degraded):
        return 0
    if listed.cluster.health == "Unreachable" or listed.unconfirmed:
        return 1
    if listed.state == "HeldBack":
        return 3
    return 4 if listed.state == "Updated" and status and status.available else 2
