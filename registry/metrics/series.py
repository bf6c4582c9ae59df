"""Each kind's series, and when one of its objects counts as being in trouble."""

from collections.abc import Iterator
from typing import NamedTuple

from registry.delivery.job_pools.records import PoolRecord
from registry.delivery.job_pools.serializers import in_brief
from registry.delivery.records import WorkRecord
from registry.fleet.records import ClusterRecord
from registry.scheduling.failover import PENDING
from registry.scheduling.quota_usage import QuotaRecord, QuotaUsage
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import Reservations
from registry.schema.quantities import parse_quantity, parse_resources
from registry.schema.quotas import resource_of
from registry.schema.standing import DEGRADED, UNSCHEDULABLE

MAX_RESOURCES = 8
"""Of one cluster, which chooses their names."""
_FIRST_RESOURCES = ("cpu", "memory", "pods")
_MILLI = 1000
_NEARLY_USED = 0.9

MEANINGS = {
    "cluster_health": "1, with the cluster's set, membership and health.",
    "cluster_condition": "1 for each thing that is wrong with a cluster.",
    "cluster_allocatable": "A cluster's capacity, in cores, bytes or pieces.",
    "cluster_available": "What its pods have not requested.",
    "cluster_reserved": "What placements hold of that, for pods that are not there yet.",
    "placement_satisfied": "1 if a placement is met.",
    "placement_clusters": "How many clusters it chose.",
    "placement_unplaced_replicas": "Its replicas that have no cluster.",
    "placement_problem": "1 while it is not met, or cannot leave a cluster, with the reason.",
    "work_available": "1 if a work is available on all its clusters.",
    "work_clusters": "Its clusters, by state.",
    "work_rollout": "1, with the state and stage of its rollout.",
    "work_rolled_back": "1 if its present generation is an automatic rollback.",
    "job_pool_phase": "1, with a job pool's phase.",
    "job_pool_jobs": "Its jobs, by state.",
    "job_pool_problem": "1 while its jobs do not start, or none is in flight, with the reason.",
    "quota_hard": "A namespace's quota, in cores, bytes or pieces.",
    "quota_used": "What the namespace reserves of it.",
    "metrics_omitted": "Objects that no series names, because of --metrics-max-objects.",
}


class Sample(NamedTuple):
    metric: str
    labels: dict[str, str]
    value: float = 1


def cluster_problem(cluster: ClusterRecord) -> bool:
    return bool(cluster.conditions) and cluster.membership == "Member"


def of_cluster(cluster: ClusterRecord, reservations: Reservations) -> Iterator[Sample]:
    name = {"cluster": cluster.name}
    state = {"cluster_set": cluster.cluster_set, "membership": cluster.membership, "health": cluster.health}
    yield Sample("cluster_health", name | state)
    if cluster.membership != "Member":
        return
    for condition in cluster.conditions:
        yield Sample("cluster_condition", name | {"condition": condition.type})
    allocatable, available = parse_resources(cluster.allocatable), parse_resources(cluster.available)
    reserved = reservations.excess(cluster.name)
    # Nodes list kinds of huge pages that they have none of.
    resources = [each for each in {*allocatable, *available} if allocatable.get(each) != 0]
    for resource in sorted(resources, key=lambda each: (each not in _FIRST_RESOURCES, each))[:MAX_RESOURCES]:
        labels = name | {"resource": resource}
        if resource in allocatable:
            yield Sample("cluster_allocatable", labels, allocatable[resource] / _MILLI)
        yield Sample("cluster_available", labels, available.get(resource, 0) / _MILLI)
        yield Sample("cluster_reserved", labels, reserved.get(resource, 0) / _MILLI)


def placement_problem(placement: PlacementRecord) -> str | None:
    status = placement.status
    if not status.satisfied:
        return status.reason or "Unsatisfied"
    reasons = (each.reason for each in status.conditions if each.type in (DEGRADED, UNSCHEDULABLE))
    return next((reason for reason in reasons if reason not in (PENDING, "ReplicasMoved")), None)


def of_placement(placement: PlacementRecord) -> Iterator[Sample]:
    name, status = {"namespace": placement.namespace, "placement": placement.name}, placement.status
    yield Sample("placement_satisfied", name, status.satisfied)
    yield Sample("placement_clusters", name, len(status.decisions))
    yield Sample("placement_unplaced_replicas", name, status.unplaced_replicas)
    if reason := placement_problem(placement):
        yield Sample("placement_problem", name | {"reason": reason})


def _is_available(work: WorkRecord) -> bool:
    return any(each.type == "Available" and each.status == "True" for each in work.conditions)


def _was_rolled_back(work: WorkRecord) -> bool:
    return bool(work.rollback and work.rollback.automatic)


def _rollout_state(work: WorkRecord) -> str:
    stage = work.present_stage
    if work.deleted_at:
        return "Deleting"
    if work.is_halted:
        return "Halted"
    if work.complete or (work.stable == work.generation and _is_available(work)):
        return "Complete"
    if work.paused_by:
        return "Paused"
    return stage.state if stage and stage.state in ("AwaitingApproval", "Soaking") else "RollingOut"


def work_problem(work: WorkRecord) -> bool:
    return not _is_available(work) or bool(work.summary.degraded) or work.is_halted or _was_rolled_back(work)


def of_work(work: WorkRecord) -> Iterator[Sample]:
    name, summary, stage = {"namespace": work.namespace, "work": work.name}, work.summary, work.present_stage
    yield Sample("work_available", name, _is_available(work))
    yield Sample("work_rollout", name | {"state": _rollout_state(work), "stage": stage.name if stage else ""})
    yield Sample("work_rolled_back", name, _was_rolled_back(work))
    yield Sample("work_clusters", name | {"state": "wanted"}, summary.clusters)
    for state in ("updated", "available", "degraded", "failed", "held_back", "stale"):
        yield Sample("work_clusters", name | {"state": state}, getattr(summary, state))


def pool_problem(pool: PoolRecord) -> str | None:
    if pool.start_problem and pool.state != "Cancelled":
        return "JobsNotStarting"
    if pool.paused_by and pool.phase == "Paused":
        return "Restored"
    return pool.stalled_by[0] if pool.stalled_by else None


def of_pool(pool: PoolRecord) -> Iterator[Sample]:
    name, status = {"namespace": pool.origin.namespace, "job_pool": pool.origin.name}, in_brief(pool).status
    yield Sample("job_pool_phase", name | {"phase": status.phase})
    for state in ("pending", "running", "succeeded", "failed", "cancelled"):
        yield Sample("job_pool_jobs", name | {"state": state}, getattr(status, state))
    if reason := pool_problem(pool):
        yield Sample("job_pool_problem", name | {"reason": reason})


def _quota_amounts(quota: QuotaRecord, usage: QuotaUsage) -> dict[str, tuple[int, int]]:
    """The limit and the use of each resource."""
    used = usage.used(quota)
    return {resource_of(key): (parse_quantity(text), used[resource_of(key)]) for key, text in quota.hard.items()}


def quota_problem(quota: QuotaRecord, usage: QuotaUsage) -> bool:
    return any(used > _NEARLY_USED * hard for hard, used in _quota_amounts(quota, usage).values())


def of_quota(quota: QuotaRecord, usage: QuotaUsage) -> Iterator[Sample]:
    for resource, (hard, used) in _quota_amounts(quota, usage).items():
        labels = {"namespace": quota.namespace, "resource": resource}
        yield Sample("quota_hard", labels, hard / _MILLI)
        yield Sample("quota_used", labels, used / _MILLI)
