"""Where one cluster stands with a work, and what it is waiting for."""

import orjson

from registry.delivery.dependents import leaving_dependent
from registry.delivery.explanations import FAILURES
from registry.delivery.finished_jobs import skipped_jobs
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, assignment_key
from registry.delivery.shares import is_wanted_on
from registry.identity.callers import User
from registry.schema.works import ClusterState


def describe(indexes: WorkIndexes, key: str, assignment: AssignmentRecord, user: User) -> tuple[ClusterState, str]:
    work, cluster = indexes.works.get(key), indexes.clusters[assignment.cluster]
    if work is None or assignment.action != "Apply":
        return "Removing", _removal_note(indexes, key, assignment, user)
    if not is_wanted_on(work, indexes.placements.get(work.placement_key), cluster):
        reasons = {hold.reason for hold in work.holds}
        if indexes.has_served(assignment_key(key, cluster.name)) and reasons & {"Replacement", "LastCopy"}:
            return "Leaving", "it stays until the work is available on the clusters that replace it"
        return "Leaving", _dependent_note(indexes, key, assignment, user) or "it waits for a turn to be removed"
    if assignment.generation != work.generation and cluster.name not in work.failures:
        return "HeldBack", "it has an earlier spec"
    if failure := work.failures.get(cluster.name):
        return "Failed", f"it {FAILURES[failure]}"
    status = indexes.current_status(assignment_key(key, cluster.name), assignment)
    if status and (status.degraded or status.refused):
        return "Failed", f"it {FAILURES['NotApplied' if status.refused else 'Degraded']}"
    if jobs := skipped_jobs(indexes, key, assignment):
        return "Updated", f"Job {jobs[0].name} finished on another cluster, and is not run again"
    return "Updated", ""


def _removal_note(indexes: WorkIndexes, key: str, assignment: AssignmentRecord, user: User) -> str:
    if indexes.clusters[assignment.cluster].health == "Unreachable":
        return "the cluster is unreachable, and removes it when it returns"
    if assignment.withheld and (note := _dependent_note(indexes, key, assignment, user)):
        return note
    if status := indexes.current_status(assignment_key(key, assignment.cluster), assignment):
        applied = next(each for each in orjson.loads(status.conditions) if each["type"] == "Applied")
        return str(applied["message"] or applied["reason"])
    if assignment_key(key, assignment.cluster) not in indexes.progress:
        return (
            "the cluster has never reported on this work; its agent must run with `--enable work` to confirm removals"
        )
    return "the cluster has yet to confirm the removal"


def _dependent_note(indexes: WorkIndexes, key: str, assignment: AssignmentRecord, user: User) -> str | None:
    dependent = leaving_dependent(indexes, key, assignment)
    if dependent is None:
        return None
    work = indexes.works.get(dependent)
    name = f"work {dependent}" if work and work.visible_to(user) else "another work"
    return f"it stays until {name}, which needs it, has left"
