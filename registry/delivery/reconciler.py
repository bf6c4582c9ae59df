"""One work brought a step nearer to what its spec and placement say, inside a transaction."""

import math

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import ASSIGNMENT, CONTENT, PROGRESS, REMOVAL, WORK, WorkRecord, assignment_key
from registry.delivery.rollout import ASSIGNMENTS_PER_TRANSACTION, Planner, desired_shares
from registry.delivery.summary import summarized
from registry.fleet.transaction import Transaction


def reconcile(tx: Transaction, indexes: WorkIndexes, key: str) -> float:
    """Gives the time at which to reconcile it again even if nothing changes, which is now if the step was cut short."""
    tx.apply_staged()
    finished = _drop_departed_clusters(tx, indexes, key) and _apply_removal(tx, indexes, key)
    requeue_at = math.inf if finished else tx.now
    if finished and (work := indexes.works.get(key)):
        work, requeue_at = _update_assignments(tx, indexes, work)
        tx.apply_staged()
        tx.put(WORK, key, summarized(indexes, work, tx.now))
        tx.apply_staged()
    for unused in indexes.unused_contents(key):
        tx.delete(CONTENT, unused)
    return requeue_at


def refresh_summary(tx: Transaction, indexes: WorkIndexes, key: str) -> None:
    if work := indexes.works.get(key):
        tx.put(WORK, key, summarized(indexes, work, tx.now))


def delete_assignment(tx: Transaction, assignment: str) -> None:
    tx.delete(ASSIGNMENT, assignment)
    tx.delete(PROGRESS, assignment)


def _drop_departed_clusters(tx: Transaction, indexes: WorkIndexes, work: str) -> bool:
    """A cluster that left or was revoked keeps what it runs. One that has no agent has nothing to remove."""
    departed = [
        key
        for key, assignment in indexes.assignments_of(work)
        if (cluster := indexes.clusters.get(assignment.cluster)) is None
        or (cluster.id, cluster.membership) != (assignment.cluster_id, "Member")
        or (cluster.source == "Declared" and assignment.action != "Apply")
    ]
    for key in departed[:ASSIGNMENTS_PER_TRANSACTION]:
        delete_assignment(tx, key)
    tx.apply_staged()
    return len(departed) <= ASSIGNMENTS_PER_TRANSACTION


def _apply_removal(tx: Transaction, indexes: WorkIndexes, work: str) -> bool:
    removal = indexes.removals.get(work)
    if removal is None:
        return True
    older = [
        (key, assignment)
        for key, assignment in indexes.assignments_of(work)
        if assignment.revision < removal.revision
        and not (assignment.final and (assignment.action == "Orphan" or removal.action == "Remove"))
        and removal.rights.privileged >= assignment.privileged
        and removal.rights.include_set(indexes.clusters[assignment.cluster].cluster_set)
    ]
    for key, assignment in older[:ASSIGNMENTS_PER_TRANSACTION]:
        issued_at = assignment.next_issue(tx.now)
        tx.put(ASSIGNMENT, key, assignment.replace(action=removal.action, final=True, issued_at=issued_at))
    if finished := len(older) <= ASSIGNMENTS_PER_TRANSACTION:
        tx.delete(REMOVAL, work)
    tx.apply_staged()
    return finished


def _update_assignments(tx: Transaction, indexes: WorkIndexes, work: WorkRecord) -> tuple[WorkRecord, float]:
    shares = desired_shares(indexes, work)
    plan = Planner(indexes, work, shares, tx.now).plan()
    for cluster, assignment in plan.assignments.items():
        tx.put(ASSIGNMENT, assignment_key(work.key, cluster), assignment)
    placement = indexes.placements.get(work.placement_key)
    counted = [replicas for replicas in shares.values() if replicas is not None]
    work = work.replace(
        stable=work.generation if plan.rolled_out and shares else work.stable,
        placed_at=placement.revision if placement else None,
        placed_in=placement.cluster_sets if placement else work.placed_in,
        wanted_clusters=len(shares),
        wanted_replicas=sum(counted) if counted else None,
        waiting=len(plan.waiting),
        unordered_since=plan.unassigned_since,
        failed=plan.failed,
    )
    # What waited only for the rollout's end is given its order by the next step.
    more = plan.truncated or (work.waiting and work.stable != indexes.works[work.key].stable)
    return work, tx.now if more else plan.requeue_at
