"""Reconciles one work: brings its assignments in line with its spec and placement, inside one transaction.

Each reconcile takes these steps in order:

1. Drop the assignments of clusters that are no longer members.
2. If the work was deleted, turn its assignments into removals.
3. Write the assignments that `rollout.py` plans, and refresh the work's status.
4. Delete the spec generations that nothing uses any more.

Steps 1 to 3 each write a bounded number of records, and requeue the work at once if more is left. Staged writes are
applied to the indexes between steps, so that each step sees those before it.
"""

import math

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import ASSIGNMENT, CONTENT, PROGRESS, REMOVAL, WORK, WorkRecord, assignment_key
from registry.delivery.rollout import ASSIGNMENTS_PER_TRANSACTION, Planner, desired_shares
from registry.delivery.summary import summarized
from registry.fleet.transaction import Transaction


def reconcile(tx: Transaction, indexes: WorkIndexes, key: str) -> float:
    """Returns when to requeue the work: now if more is left to do, infinity if only an event can change anything."""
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
    """Returns whether all are done. A cluster that left keeps what it runs; one with no agent has nothing to remove."""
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
    """Mark the assignments from before the work's deletion for removal or orphaning. Returns whether all are done."""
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
    # Clusters that waited only for the rollout to end get their assignments in the next reconcile.
    more = plan.truncated or (work.waiting and work.stable != indexes.works[work.key].stable)
    return work, tx.now if more else plan.requeue_at
