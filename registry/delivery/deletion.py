"""Carries out the deletion of a work: each of its assignments becomes a removal, which its cluster must confirm."""

from registry.delivery.dependents import holding_dependent
from registry.delivery.indexes import WorkIndexes
from registry.delivery.planner import ASSIGNMENTS_PER_TRANSACTION
from registry.delivery.protection import needs_confirmation
from registry.delivery.records import ASSIGNMENT, REMOVAL
from registry.fleet.transaction import Transaction


def mark_removals(tx: Transaction, indexes: WorkIndexes, work: str) -> bool:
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
        # A cluster that was moved out of the work's sets may still be waiting for a handover, and must let go too.
        and (
            assignment.action == "Apply" or removal.rights.include_set(indexes.clusters[assignment.cluster].cluster_set)
        )
    ]
    for key, assignment in older[:ASSIGNMENTS_PER_TRANSACTION]:
        withheld = (
            removal.action == "Remove"
            and not tx.upgrading  # A leader of 0.1.0 would never send it.
            and assignment.needs_content
            and bool(needs_confirmation(indexes, work, assignment) or holding_dependent(indexes, work, assignment))
        )
        marked = assignment.replace(
            action=removal.action, final=True, withheld=withheld and not assignment.waits_for, waits_for=None
        )
        tx.put(ASSIGNMENT, key, marked.replace(issued_at=assignment.next_issue(tx.now)))
    if finished := len(older) <= ASSIGNMENTS_PER_TRANSACTION:
        tx.delete(REMOVAL, work)
    tx.apply_staged()
    return finished


def release_removals(tx: Transaction, indexes: WorkIndexes, work: str) -> tuple[set[str], bool]:
    """Send the withheld removals that may go. Returns the dependents that hold others, and whether it is done."""
    if not indexes.status_counts(work)["withheld", None]:
        return set(), True
    blocked = {
        key: holding_dependent(indexes, work, each)
        for key, each in indexes.assignments_of(work)
        if each.withheld and not needs_confirmation(indexes, work, each)
    }
    free = [key for key, dependent in blocked.items() if not dependent]
    for key in free[:ASSIGNMENTS_PER_TRANSACTION]:
        tx.put(ASSIGNMENT, key, indexes.assignments[key].replace(withheld=False))
    tx.apply_staged()
    return set(filter(None, blocked.values())), len(free) <= ASSIGNMENTS_PER_TRANSACTION


def is_gone(indexes: WorkIndexes, work: str) -> bool:
    """Whether no agent has anything left to remove."""
    return not any(
        each.action != "Orphan" and (cluster := indexes.clusters.get(each.cluster)) and cluster.source == "Agent"
        for _, each in indexes.assignments_of(work)
    )
