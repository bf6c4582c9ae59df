"""Which generation of the spec each cluster may have.

Like a Deployment's rolling update, but over clusters: at most `maxClusters` update at once. Each takes a slot until it
reports Available or fails. More than `maxFailures` failures halt the rollout. A cluster that waits for a slot keeps
its generation, and a new one gets the last that rolled out fully (`stable`). Unreachable clusters are skipped, and get
the new spec once the rollout has ended.

A failure counts until that cluster recovers with the same generation. It still counts if the cluster loses the work, or
else a spec that takes its cluster down would follow the failover to every other.
"""

import math
from dataclasses import dataclass, field

from registry.delivery.records import AssignmentRecord, Failure
from registry.delivery.snapshot import Snapshot
from registry.schema.base import timestamp


@dataclass
class RolloutStep:
    generations: dict[str, int] = field(default_factory=dict)
    """For each chosen cluster that may have one now."""
    failures: dict[str, Failure] = field(default_factory=dict)
    without_turn: list[str] = field(default_factory=list)
    behind_namesake: list[str] = field(default_factory=list)
    """Clusters that have yet to remove a deleted work of the same name."""
    over_limit: list[str] = field(default_factory=list)
    """Clusters for which the namespace has no assignment left."""
    ended: bool = True


def next_step(snapshot: Snapshot) -> RolloutStep:
    work, step = snapshot.work, RolloutStep()
    slots = _free_slots(snapshot, step)
    # A move may borrow the assignments that it is about to give back, or it could never begin.
    left = snapshot.indexes.assignments_left(work.namespace) + len(snapshot.shrinking - snapshot.shares.keys())
    for name in snapshot.shares:
        present, live, health = snapshot.present.get(name), snapshot.live.get(name), snapshot.health(name)
        left -= present is None
        if present and present.final:
            step.behind_namesake.append(name)
        elif present is None and left < 0:
            step.over_limit.append(name)
        elif slots == math.inf or health == "Unmonitored" or (live and live.generation == work.generation):
            step.generations[name] = work.generation
        elif slots > 0 and health != "Unreachable":
            slots -= 1
            snapshot.requeue(snapshot.now + work.rollout.timeout_seconds)
            step.generations[name] = work.generation
        else:
            step.without_turn.append(name)
            step.ended &= health == "Unreachable" and slots > 0
            if earlier := live.generation if live else work.stable:
                step.generations[name] = earlier
    return step


def _free_slots(snapshot: Snapshot, step: RolloutStep) -> float:
    """How many more clusters may start to update. Also notes failures, and whether the rollout has ended."""
    work, rollout = snapshot.work, snapshot.work.rollout
    if rollout.max_clusters is None or work.stable == work.generation:
        return math.inf
    step.failures = dict(work.failures)
    busy = succeeded = 0
    for name, assignment in snapshot.live.items():
        # A cluster with no agent runs nothing, so it proves nothing about the spec.
        if assignment.generation != work.generation or snapshot.health(name) == "Unmonitored":
            continue
        status, deadline = snapshot.status(name), assignment.issued_at + rollout.timeout_seconds
        if failure := _failure(snapshot, assignment):
            step.failures[name] = failure
        elif status and status.was_available:
            if status.available:
                step.failures.pop(name, None)
            succeeded += name in snapshot.shares
        elif name in snapshot.shares and name not in step.failures:
            if snapshot.now >= deadline:
                step.failures[name] = "TimedOut"
            else:
                busy += 1
                snapshot.requeue(deadline)
    halted = len(step.failures) > rollout.max_failures
    step.ended = succeeded > 0 and not halted and not busy
    return 0 if halted else rollout.max_clusters - busy


def _failure(snapshot: Snapshot, assignment: AssignmentRecord) -> Failure | None:
    cluster, status = snapshot.indexes.clusters[assignment.cluster], snapshot.status(assignment.cluster)
    if status and (status.degraded or not status.applied):
        return "Degraded" if status.applied else "NotApplied"
    if cluster.health == "Ready":
        return None
    # The spec is not to blame for a cluster that was unhealthy before it got it.
    since = cluster.health_changed_at
    if cluster.name in snapshot.work.failures or (since and since >= timestamp(assignment.issued_at)):
        return "NotReady" if cluster.health == "NotReady" else "Unreachable"
    return None
