"""Reconciles one work: brings its assignments in line with its spec and placement, inside one transaction.

Each reconcile takes these steps in order:

1. Drop the assignments of clusters that are no longer members.
2. If the work was deleted, turn its assignments into removals. Its record goes once they are confirmed.
3. Otherwise write the assignments that `planner.py` plans. If the rollout has failed and is to be rolled back,
   start that generation, and begin again.
4. Refresh the work's status, and delete the spec generations that nothing uses any more.

Steps 1 to 3 each write a bounded number of records, and requeue the work at once if more is left. Staged writes are
applied to the indexes between steps, so that each step sees those before it.
"""

import math
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from registry.delivery import deletion
from registry.delivery.dependents import RECHECK_SECONDS
from registry.delivery.finished_jobs import finished_on
from registry.delivery.history import roll_back_if_failed
from registry.delivery.indexes import WorkIndexes
from registry.delivery.planner import ASSIGNMENTS_PER_TRANSACTION, Planner
from registry.delivery.protection import with_confirmations
from registry.delivery.records import (
    ASSIGNMENT,
    CONTENT,
    KEPT,
    NAMED_CLUSTERS,
    PROGRESS,
    WORK,
    AssignmentRecord,
    assignment_key,
)
from registry.delivery.shares import Shares
from registry.delivery.snapshot import Snapshot
from registry.delivery.summary import summarized
from registry.fleet.transaction import Transaction


class Requeue(NamedTuple):
    at: float
    """Now if more is left to do, infinity if only an event can change anything."""
    backlog: Shares
    """If not empty, assigning these clusters is all that is left to do."""


def reconcile(tx: Transaction, indexes: WorkIndexes, key: str) -> Requeue:
    tx.apply_staged()
    backlog: Shares = {}
    assignments = (each for _, each in indexes.assignments_of(key))
    finished = drop_departed_clusters(tx, indexes, key, assignments) and deletion.mark_removals(tx, indexes, key)
    dependents, released = deletion.release_removals(tx, indexes, key)
    requeue_at = math.inf if finished else tx.now
    work = indexes.works.get(key)
    if work and work.deleted_at and deletion.is_gone(indexes, key):
        tx.delete(WORK, key)
    elif work and finished:
        if work.deleted_at:
            work = work.replace(dependents=tuple(sorted(dependents)[:NAMED_CLUSTERS]))
        else:
            plan = Planner(Snapshot(indexes, work, tx.now)).plan()
            for cluster, assignment in plan.assignments.items():
                tx.put(ASSIGNMENT, assignment_key(key, cluster), assignment)
            tx.apply_staged()
            work, requeue_at, backlog = plan.work, plan.requeue_at, plan.backlog
        work = with_confirmations(indexes, work)
        if roll_back_if_failed(tx, indexes, tx.put(WORK, key, summarized(indexes, work, tx.now))):
            return reconcile(tx, indexes, key)
    tx.apply_staged()
    if indexes.status_counts(key)["withheld", None]:
        if dependents or not released:
            requeue_at = min(requeue_at, tx.now + RECHECK_SECONDS if released else tx.now)
        backlog = {}
    for unused in indexes.unused_contents(key):
        tx.delete(CONTENT, unused)
    return Requeue(requeue_at, backlog) if _forget_kept_objects(tx, indexes, key) else Requeue(tx.now, {})


def refresh_summary(tx: Transaction, indexes: WorkIndexes, key: str) -> None:
    if work := indexes.works.get(key):
        tx.put(WORK, key, summarized(indexes, work, tx.now))


def delete_assignment(tx: Transaction, assignment: str) -> None:
    tx.delete(ASSIGNMENT, assignment)
    tx.delete(PROGRESS, assignment)


def drop_departed_clusters(
    tx: Transaction, indexes: WorkIndexes, work: str, assignments: Iterable[AssignmentRecord]
) -> bool:
    """Returns whether all are done. A cluster that left keeps what it runs; one with no agent has nothing to remove."""
    departed = [
        assignment
        for assignment in assignments
        if (cluster := indexes.clusters.get(assignment.cluster)) is None
        or (cluster.id, cluster.membership) != (assignment.cluster_id, "Member")
        or (cluster.source == "Declared" and assignment.action != "Apply")
    ]
    if departed:
        _remember_finished_jobs(tx, indexes, work, departed)
    for assignment in departed[:ASSIGNMENTS_PER_TRANSACTION]:
        delete_assignment(tx, assignment_key(work, assignment.cluster))
    tx.apply_staged()
    return len(departed) <= ASSIGNMENTS_PER_TRANSACTION


def _remember_finished_jobs(tx: Transaction, indexes: WorkIndexes, key: str, departed: list[AssignmentRecord]) -> None:
    """For the clusters that replace these, since the status that tells of the Jobs is about to be deleted."""
    finished = finished_on(indexes, key, (each for each in departed if each.action == "Apply" and not each.final))
    if finished and (work := indexes.works.get(key)):
        tx.put(WORK, key, work.replace(finished_jobs=tuple(sorted(finished.union(work.finished_jobs)))))


def _forget_kept_objects(tx: Transaction, indexes: WorkIndexes, work: str) -> bool:
    """They are shown for as long as the work and their cluster exist. Returns whether all are done."""
    outdated = (
        key
        for key, kept in indexes.kept.scan(prefix=f"{work}/")
        if work not in indexes.works
        or (cluster := indexes.clusters.get(kept.cluster)) is None
        or cluster.id != kept.cluster_id
    )
    keys = list(islice(outdated, ASSIGNMENTS_PER_TRANSACTION))
    for key in keys:
        tx.delete(KEPT, key)
    return len(keys) < ASSIGNMENTS_PER_TRANSACTION
