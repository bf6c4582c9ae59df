"""The conditions that tell a team why its placement lost room, or left a cluster that looked fine."""

from collections.abc import Iterator

from registry.scheduling.failover import NOWHERE_TO_GO
from registry.scheduling.records import PlacementRecord
from registry.scheduling.unschedulable import stuck_shares
from registry.schema.base import abbreviate, time_text, timestamp
from registry.schema.standing import PREEMPTED, UNSCHEDULABLE


def explain_evictions(record: PlacementRecord) -> Iterator[tuple[str, str, str]]:
    """The type, reason and message of each."""
    if preemption := record.preemption:
        # Like kube-scheduler, this does not name the preemptor, which may be another team's. The audit trail does.
        lost = abbreviate([f"{count} on {name}" for name, count in sorted(preemption.replicas.items())])
        message = f"a placement of priority {preemption.priority} needed the room of these replicas: {lost}"
        yield PREEMPTED, "HigherPriority", f"{message}; this one is preemptible, at priority {record.priority}"
    if stuck := stuck_shares(record, record.shares):
        message = f"{abbreviate(sorted(stuck))} cannot run all of its share, and no other cluster has room for the rest"
        yield UNSCHEDULABLE, NOWHERE_TO_GO, message
    elif record.avoided:
        until = time_text(timestamp(max(record.avoided.values())))
        message = f"replicas that {abbreviate(sorted(record.avoided))} could not schedule or admit went elsewhere"
        yield UNSCHEDULABLE, "ReplicasMoved", f"{message}; none go there until {until} or a rebalance"
