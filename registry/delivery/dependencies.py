"""The graph of `dependsOn`: `prerequisites.py` applies works in its order; `dependents.py` removes them.

A dependency tells its dependent when it is available, and stays for as long as the dependent does. So in a namespace
that the dependent's writer cannot see, only an admin's work can be one. Any other is treated as if it did not exist.
"""

from collections.abc import Iterator, Sequence

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import ContentRecord, Dependency, assignment_key, content_key, work_key, work_of
from registry.identity.callers import User
from registry.schema.errors import Invalid
from registry.schema.works import WorkSpec


def dependencies_of(namespace: str, spec: WorkSpec, writer: User) -> tuple[Dependency, ...]:
    keys = dict.fromkeys(each if "/" in each else work_key(namespace, each) for each in spec.depends_on)
    return tuple(Dependency(work=key, admins_only=not writer.sees_namespace(key.partition("/")[0])) for key in keys)


def refuse_cycle(
    indexes: WorkIndexes, work: str, depends_on: Sequence[Dependency], privileged: bool, user: User
) -> None:
    if any(each.work == work for each in depends_on):
        raise Invalid(f"dependsOn: work {work} cannot depend on itself", code="DependencyCycle")
    needed_by = _walk(indexes, work, depends_on, privileged)
    if work in needed_by:
        path = [needed_by[work]]
        while path[-1] != work:
            path.append(needed_by[path[-1]])
        first, *rest = reversed(path[:-1])
        names = [first, *(key if indexes.works[key].visible_to(user) else "another work" for key in rest)]
        raise Invalid(f"dependsOn: this makes a cycle: {' -> '.join((work, *names, work))}", code="DependencyCycle")


def makes_cycle(indexes: WorkIndexes, work: str, content: ContentRecord) -> bool:
    return work in _walk(indexes, work, content.depends_on, content.privileged)


def needs(indexes: WorkIndexes, work: str, other: str) -> bool:
    """Whether the work's latest spec depends on the other, directly or through further works."""
    content = other in indexes.dependent_contents and indexes.latest_content(work)
    return other in _walk(indexes, work, content.depends_on, content.privileged) if content else False


def unmet_dependency(indexes: WorkIndexes, content: ContentRecord, cluster: str) -> str | None:
    """The first that is not available on the cluster. Any generation will do, or a halted rollout would block moves."""
    for dependency in content.depends_on:
        key = assignment_key(dependency.work, cluster)
        theirs = indexes.assignments.get(key)
        if not theirs or theirs.action != "Apply" or theirs.waits_for or not dependency.allows(theirs.privileged):
            return dependency.work
        status = indexes.current_status(key, theirs)
        if not (status and status.available) and indexes.clusters[cluster].source == "Agent":
            return dependency.work
    return None


def dependents_on(indexes: WorkIndexes, work: str, cluster: str) -> Iterator[str]:
    """The works that the cluster has, or has yet to remove, and that depend on this one."""
    ours = indexes.assignments[assignment_key(work, cluster)]
    for other in sorted(set(map(work_of, indexes.dependent_contents.get(work, ())))):
        theirs = indexes.assignments.get(assignment_key(other, cluster))
        if theirs and theirs.action != "Orphan" and not theirs.waits_for:
            # A spec need not be kept once its removal was sent.
            content = indexes.contents.get(content_key(other, theirs.generation)) or indexes.latest_content(other)
            if content and any(each.work == work and each.allows(ours.privileged) for each in content.depends_on):
                yield other


def describe_dependency(indexes: WorkIndexes, dependent: str, work: str) -> str:
    """In words that everyone who sees the dependent may read."""
    content, record = indexes.latest_content(dependent), indexes.works.get(work)
    stated = next((each for each in content.depends_on if each.work == work), None) if content else None
    if stated is None or stated.admins_only:
        return f"work {work}, which is missing, not available or not an admin's"
    if record is None:
        return f"work {work}, which does not exist"
    return f"work {work}, which is being deleted" if record.deleted_at else f"work {work} to be available"


def _walk(indexes: WorkIndexes, work: str, depends_on: Sequence[Dependency], privileged: bool) -> dict[str, str]:
    """All that the work would need with these dependencies, each with a work that names it."""
    needed_by, unvisited = dict[str, str](), [(work, depends_on)]
    while unvisited:
        dependent, dependencies = unvisited.pop()
        for each in dependencies:
            if each.work == work:
                if each.allows(privileged):
                    needed_by[work] = dependent
            elif each.work not in needed_by:
                theirs = indexes.latest_content(each.work)
                if theirs and each.allows(theirs.privileged):
                    needed_by[each.work] = dependent
                    unvisited.append((each.work, theirs.depends_on))
    return needed_by
