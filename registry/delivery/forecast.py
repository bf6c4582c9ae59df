"""What a change would remove, and what a cluster still holds. For previews and drains; nothing here writes."""

from collections.abc import Mapping
from types import MappingProxyType

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, WorkRecord, assignment_key, work_of
from registry.delivery.shares import amount, desired_shares, is_draining, is_scaled_to_zero
from registry.fleet.records import ClusterRecord
from registry.scheduling.records import PlacementRecord


def removals_after(
    indexes: WorkIndexes,
    work: WorkRecord,
    placement: PlacementRecord | None,
    changed: Mapping[str, ClusterRecord | None] = MappingProxyType({}),
    *,
    handover_stated: bool | None = None,
) -> list[str]:
    """The clusters that the work would be removed from, given this placement and these changed or deleted clusters.

    It assumes that every replacement with an agent becomes ready. `handover_stated` is for a spec that is not stored.
    """

    def cluster_of(name: str) -> ClusterRecord | None:
        return changed[name] if name in changed else indexes.clusters.get(name)

    # As if the placement had just been decided.
    shares = desired_shares(indexes, work.replace(placed_at=None), placement, cluster_of)
    live = {each.cluster: each for _, each in indexes.assignments_of(work.key) if each.action == "Apply"}
    leaving = [
        cluster
        for cluster in map(cluster_of, sorted(live.keys() - shares.keys()))
        if cluster and cluster.membership == "Member" and cluster.source == "Agent"
    ]
    if not leaving:
        return []
    agents = {name for name in shares if (cluster := cluster_of(name)) and cluster.source == "Agent"}
    growing = {name for name, share in shares.items() if name not in live or _takes_over(work, live[name], share)}
    replaced = any(shares[name] != 0 for name in agents) and growing <= agents
    if handover_stated is None:
        handover_stated = indexes.facts(work.key, indexes.works[work.key].generation).handover_stated
    all_go = replaced or handover_stated or is_scaled_to_zero(placement)
    preempted = placement.preempted_from if placement else set()
    return [
        cluster.name
        for cluster in leaving
        if all_go
        or is_draining(cluster, placement)
        or cluster.name in preempted
        or not indexes.has_served(assignment_key(work.key, cluster.name))
    ]


def clusters_holding(indexes: WorkIndexes, work: str) -> list[str]:
    """The clusters whose agents run the work, or have yet to confirm its removal."""
    return [each.cluster for _, each in indexes.assignments_of(work) if _is_held(indexes, each)]


def works_on(indexes: WorkIndexes, cluster: str) -> list[tuple[str, AssignmentRecord]]:
    """The key and assignment of each work that the cluster's agent runs, or has yet to confirm the removal of."""
    assigned = ((work_of(key), indexes.assignments[key]) for key in sorted(indexes.assignment_keys(cluster)))
    return [(work, assignment) for work, assignment in assigned if _is_held(indexes, assignment)]


def _takes_over(work: WorkRecord, assignment: AssignmentRecord, share: int | None) -> bool:
    """Whether its share would grow, or has grown in a handover that is still going on."""
    marked = work.handover_since is not None and (assignment.taking_over_since or 0) >= work.handover_since
    return marked or amount(share) > amount(assignment.replicas)


def _is_held(indexes: WorkIndexes, assignment: AssignmentRecord) -> bool:
    cluster = indexes.clusters.get(assignment.cluster)
    has_agent = cluster is not None and (cluster.id, cluster.source) == (assignment.cluster_id, "Agent")
    return has_agent and assignment.action != "Orphan"
