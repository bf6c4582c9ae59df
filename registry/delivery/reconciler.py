"""One work brought a step nearer to what its spec and placement say, inside a transaction."""

import math

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import ASSIGNMENT, CONTENT, PROGRESS, REMOVAL, WORK, WorkRecord, assignment_key
from registry.delivery.rollout import ORDERS_PER_STEP, Planner, wanted_shares
from registry.delivery.summary import summarized
from registry.fleet.transaction import Transaction


def reconcile(tx: Transaction, tables: WorkIndexes, key: str) -> float:
    """Gives the time at which to reconcile it again even if nothing changes, which is now if the step was cut short."""
    tx.apply_staged()
    finished = _forget_departed(tx, tables, key) and _carry_out_removal(tx, tables, key)
    again = math.inf if finished else tx.now
    if finished and (work := tables.works.get(key)):
        work, again = _issue_orders(tx, tables, work)
        tx.apply_staged()
        tx.put(WORK, key, summarized(tables, work, tx.now))
        tx.apply_staged()
    for unused in tables.unused_contents(key):
        tx.delete(CONTENT, unused)
    return again


def refresh_summary(tx: Transaction, tables: WorkIndexes, key: str) -> None:
    if work := tables.works.get(key):
        tx.put(WORK, key, summarized(tables, work, tx.now))


def forget(tx: Transaction, assignment: str) -> None:
    tx.delete(ASSIGNMENT, assignment)
    tx.delete(PROGRESS, assignment)


def _forget_departed(tx: Transaction, tables: WorkIndexes, work: str) -> bool:
    """A cluster that left or was revoked keeps what it runs. One that has no agent has nothing to remove."""
    departed = [
        key
        for key, assignment in tables.assignments_of(work)
        if (cluster := tables.clusters.get(assignment.cluster)) is None
        or (cluster.id, cluster.membership) != (assignment.cluster_id, "Member")
        or (cluster.source == "Declared" and assignment.action != "Apply")
    ]
    for key in departed[:ORDERS_PER_STEP]:
        forget(tx, key)
    tx.apply_staged()
    return len(departed) <= ORDERS_PER_STEP


def _carry_out_removal(tx: Transaction, tables: WorkIndexes, work: str) -> bool:
    removal = tables.removals.get(work)
    if removal is None:
        return True
    older = [
        (key, assignment)
        for key, assignment in tables.assignments_of(work)
        if assignment.revision < removal.revision
        and not (assignment.final and (assignment.action == "Orphan" or removal.action == "Remove"))
        and removal.rights.privileged >= assignment.privileged
        and removal.rights.include_set(tables.clusters[assignment.cluster].cluster_set)
    ]
    for key, assignment in older[:ORDERS_PER_STEP]:
        issued_at = assignment.next_issue(tx.now)
        tx.put(ASSIGNMENT, key, assignment.replace(action=removal.action, final=True, issued_at=issued_at))
    if finished := len(older) <= ORDERS_PER_STEP:
        tx.delete(REMOVAL, work)
    tx.apply_staged()
    return finished


def _issue_orders(tx: Transaction, tables: WorkIndexes, work: WorkRecord) -> tuple[WorkRecord, float]:
    shares = wanted_shares(tables, work)
    plan = Planner(tables, work, shares, tx.now).plan()
    for cluster, order in plan.orders.items():
        tx.put(ASSIGNMENT, assignment_key(work.key, cluster), order)
    placement = tables.placements.get(work.placement_key)
    counted = [replicas for replicas in shares.values() if replicas is not None]
    work = work.replace(
        stable=work.generation if plan.rolled_out and shares else work.stable,
        placed_at=placement.revision if placement else None,
        placed_in=placement.cluster_sets if placement else work.placed_in,
        wanted_clusters=len(shares),
        wanted_replicas=sum(counted) if counted else None,
        waiting=len(plan.waiting),
        unordered_since=plan.unordered_since,
        failed=plan.failed,
    )
    # What waited only for the rollout's end is given its order by the next step.
    more = plan.cut_short or (work.waiting and work.stable != tables.works[work.key].stable)
    return work, tx.now if more else plan.look_again_at
