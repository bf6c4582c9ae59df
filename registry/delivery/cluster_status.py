"""Where one cluster stands with a work, and what it is waiting for."""

import orjson

from registry.delivery.dependencies import describe_dependency, unmet_dependency
from registry.delivery.dependents import holding_dependent
from registry.delivery.explanations import FAILURES
from registry.delivery.finished_jobs import skipped_jobs
from registry.delivery.indexes import WorkIndexes
from registry.delivery.protection import needs_confirmation
from registry.delivery.records import ADD_ONS, AssignmentRecord, assignment_key
from registry.delivery.shares import is_wanted_on
from registry.identity.callers import User
from registry.schema.works import ClusterState

UNCONFIRMED = "it is protected, and stays until its removal is confirmed"


def describe(indexes: WorkIndexes, key: str, assignment: AssignmentRecord, user: User) -> tuple[ClusterState, str]:
    work, cluster = indexes.works.get(key), indexes.clusters[assignment.cluster]
    if work is None or assignment.action != "Apply":
        return "Removing", _removal_note(indexes, key, assignment, user)
    if not is_wanted_on(work, indexes.placements.get(work.placement_key), cluster):
        if needs_confirmation(indexes, key, assignment):
            return "Leaving", UNCONFIRMED
        reasons = {hold.reason for hold in work.holds}
        if indexes.has_served(assignment_key(key, cluster.name)) and reasons & {"Replacement", "LastCopy"}:
            return "Leaving", "it stays until the work is available on the clusters that replace it"
        return "Leaving", _dependent_note(indexes, key, assignment, user) or "it waits for a turn to be removed"
    if assignment.waits_for == ADD_ONS:
        return "HeldBack", "it waits for the cluster's add-ons"
    if assignment.waits_for:
        return "HeldBack", f"it waits for {describe_dependency(indexes, key, assignment.waits_for)}"
    if assignment.generation != work.generation and cluster.name not in work.failures:
        content = indexes.latest_content(key) if work.unmet_dependencies else None
        if content and (dependency := unmet_dependency(indexes, content, cluster.name)):
            return "HeldBack", f"it has an earlier spec, and waits for {describe_dependency(indexes, key, dependency)}"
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
    if needs_confirmation(indexes, key, assignment):
        return UNCONFIRMED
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
    dependent = holding_dependent(indexes, key, assignment)
    if dependent is None:
        return None
    work = indexes.works.get(dependent)
    name = f"work {dependent}" if work and work.visible_to(user) else "another work"
    return f"it stays until {name}, which needs it, has left"
