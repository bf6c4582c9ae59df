"""The order in which works leave one cluster.

A work stays until those that name it in `dependsOn` are gone, whether or not they are leaving.

A team's objects are deleted with the team's permissions, and a custom resource needs its operator to finish. So an
admin's work that provides permissions or custom kinds is removed after the works that use them, if those leave too.
"""

from collections.abc import Iterator

from registry.delivery.dependencies import dependents_on, needs
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, assignment_key, work_of
from registry.delivery.shares import is_draining, is_wanted_on
from registry.delivery.spec_facts import SpecFacts, team_permissions
from registry.schema.selectors import matches, requirements_of

RECHECK_SECONDS = 5.0
"""A dependent's removal is an event, but its move being called off is not."""


def holding_dependent(indexes: WorkIndexes, work: str, assignment: AssignmentRecord) -> str | None:
    """The key of a work that must be gone from the assignment's cluster before this one is removed."""
    for other in dependents(indexes, work, assignment):
        # Where works need each other only the older waits for the newer, so that none waits for ever.
        if _age(indexes, work) < _age(indexes, other) or not _is_needed_by(indexes, other, work, assignment.cluster):
            return other
    return None


def dependents(indexes: WorkIndexes, work: str, assignment: AssignmentRecord) -> Iterator[str]:
    """The works on the assignment's cluster that need this one. `dependsOn` outranks what their manifests suggest."""
    yield from dependents_on(indexes, work, assignment.cluster)
    yield from (other for other in _leaving_users(indexes, work, assignment) if not needs(indexes, work, other))


def _leaving_users(indexes: WorkIndexes, work: str, assignment: AssignmentRecord) -> Iterator[str]:
    """The works that are leaving the assignment's cluster, and use what this one provides."""
    facts = _facts(indexes, work, assignment) if assignment.privileged else None
    if not facts or not facts.provides:
        return
    for key in indexes.assignment_keys(assignment.cluster):
        other, theirs = work_of(key), indexes.assignments[key]
        if other == work or not _is_leaving(indexes, other, theirs):
            continue
        if their_facts := _facts(indexes, other, theirs):
            uses = set(their_facts.uses)
        else:
            uses = set() if theirs.privileged else team_permissions(other.partition("/")[0])
        if facts.provides & uses:
            yield other


def _is_needed_by(indexes: WorkIndexes, provider: str, user: str, cluster: str) -> bool:
    """Directly, or through other works on the cluster."""
    seen, unvisited = {provider}, [provider]
    while unvisited:
        work = unvisited.pop()
        for other in dependents(indexes, work, indexes.assignments[assignment_key(work, cluster)]):
            if other == user:
                return True
            if other not in seen:
                seen.add(other)
                unvisited.append(other)
    return False


def _facts(indexes: WorkIndexes, work: str, assignment: AssignmentRecord) -> SpecFacts | None:
    """Those of the spec that the cluster has. A spec is not kept once its removal was sent, so then the latest's."""
    if assignment.needs_content:
        return indexes.facts(work, assignment.generation)
    record = indexes.works.get(work)
    same_permissions = record and record.rights.privileged == assignment.privileged
    return indexes.facts(work, record.generation) if record and same_permissions else None


def _age(indexes: WorkIndexes, work: str) -> tuple[float, str]:
    record = indexes.works.get(work)
    return record.created_at.timestamp() if record else 0, work


def _is_leaving(indexes: WorkIndexes, key: str, assignment: AssignmentRecord) -> bool:
    work, cluster = indexes.works.get(key), indexes.clusters[assignment.cluster]
    if assignment.action != "Apply" or work is None:
        return assignment.action == "Remove"
    placement = indexes.placements.get(work.placement_key)
    if not is_wanted_on(work, placement, cluster):
        return True
    # Placements are decided one at a time, so this one may not have followed the drain or the new label yet.
    return placement is not None and (
        is_draining(cluster, placement)
        or not matches(requirements_of(placement.rules.label_selector), cluster.all_labels)
    )
