"""`protect`: a work leaves a cluster only when someone has confirmed that removal.

The spec that a cluster has protects it as well as the latest one does, so a put cannot lift the protection and move the
work at once. A confirmation covers only removals that are pending, and lapses with them or with the next spec.
"""

from collections.abc import Iterator

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, WorkRecord, content_key
from registry.delivery.shares import is_wanted_on


def is_protected(indexes: WorkIndexes, work: str, assignment: AssignmentRecord) -> bool:
    """False once the removal has been sent, and for a cluster that was never sent the work."""
    if not assignment.needs_content or assignment.waits_for:
        return False
    latest = indexes.latest_content(work)
    return indexes.contents[content_key(work, assignment.generation)].protect or bool(latest and latest.protect)


def needs_confirmation(indexes: WorkIndexes, work: str, assignment: AssignmentRecord) -> bool:
    record = indexes.works.get(work)
    return is_protected(indexes, work, assignment) and not (record and assignment.cluster in record.confirmed_removals)


def pending_removals(indexes: WorkIndexes, work: WorkRecord) -> Iterator[AssignmentRecord]:
    """The protected assignments of the clusters that are to lose the work, whether confirmed or not."""
    if not any(indexes.contents[content_key(work.key, each)].protect for each in indexes.generations_in_use(work.key)):
        return
    placement = indexes.placements.get(work.placement_key)
    for _, each in indexes.assignments_of(work.key):
        cluster = indexes.clusters.get(each.cluster)
        leaving = cluster and (each.withheld or not is_wanted_on(work, placement, cluster))
        if leaving and is_protected(indexes, work.key, each):
            yield each


def with_confirmations(indexes: WorkIndexes, work: WorkRecord) -> WorkRecord:
    """The work without the confirmations that have lapsed, and with a count of those that it needs."""
    pending = {each.cluster for each in pending_removals(indexes, work)}
    confirmed = work.confirmed_removals & pending
    return work.replace(confirmed_removals=confirmed, unconfirmed=len(pending) - len(confirmed))
