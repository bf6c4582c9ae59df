"""Which clusters should have a work, and with how many replicas."""

from collections.abc import Callable

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import WorkRecord
from registry.fleet.records import ClusterRecord
from registry.scheduling.records import PlacementRecord
from registry.schema.standing import is_drain

Shares = dict[str, int | None]
ClusterLookup = Callable[[str], ClusterRecord | None]


def desired_shares(
    indexes: WorkIndexes, work: WorkRecord, placement: PlacementRecord | None, cluster_of: ClusterLookup
) -> Shares:
    """Replicas by cluster, in order of name."""
    if placement and has_decided(placement):
        shares = placement.shares
    else:
        shares = {each.cluster: each.replicas for _, each in indexes.assignments_of(work.key) if each.action == "Apply"}
    return wanted_among(shares, work, placement, cluster_of)


def wanted_among(
    shares: Shares, work: WorkRecord, placement: PlacementRecord | None, cluster_of: ClusterLookup
) -> Shares:
    return {
        name: replicas
        for name, replicas in sorted(shares.items())
        if (cluster := cluster_of(name)) and is_wanted_on(work, placement, cluster)
    }


def has_decided(placement: PlacementRecord) -> bool:
    return placement.status.satisfied or bool(placement.status.decisions or placement.preempted_from)


def is_wanted_on(work: WorkRecord, placement: PlacementRecord | None, cluster: ClusterRecord) -> bool:
    """For a cluster that has the work or was chosen. Without a decision, the work stays put unless it is drained."""
    if work.deleted_at or cluster.membership != "Member" or not work.rights.include_set(cluster.cluster_set):
        return False
    if placement is None:
        return True
    if has_decided(placement):
        return cluster.name in placement.set_of
    # 0.1.0 let such a work stay through a drain. Only a new decision evicts it, so that an upgrade removes nothing.
    newly_decided = work.placed_at != placement.revision or work.handover_since is not None
    return not (newly_decided and is_draining(cluster, placement))


def is_draining(cluster: ClusterRecord, placement: PlacementRecord | None) -> bool:
    """Whether a drain evicts the placement from the cluster, now or when its toleration runs out."""
    if placement is None:
        return False
    return any(
        not any(each.tolerates(taint) and each.toleration_seconds is None for each in placement.rules.tolerations)
        for taint in cluster.taints
        if is_drain(taint)
    )


def is_scaled_to_zero(placement: PlacementRecord | None) -> bool:
    return placement is not None and placement.rules.replicas == 0


def amount(replicas: int | None) -> float:
    """For comparing shares: one without a replica count ranks above zero replicas and below one."""
    return 0.5 if replicas is None else replicas
