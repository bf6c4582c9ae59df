"""A work's fleet-wide status and conditions. They come from running totals, so the cost is the same in any fleet."""

from collections.abc import Iterable, Mapping

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import WorkRecord
from registry.schema.base import timestamp
from registry.schema.clusters import Condition
from registry.schema.work_protocol import Finding, no, yes
from registry.schema.works import WorkSummary


def to_conditions(findings: Mapping[str, Finding], earlier: Iterable[Condition], now: float) -> list[Condition]:
    """Make conditions of findings, keeping `lastTransitionTime` wherever the status has not changed."""
    since = {(each.type, each.status): each.last_transition_time for each in earlier}
    return [
        Condition(
            type=type_,
            status=finding.status,
            reason=finding.reason,
            message=finding.message,
            last_transition_time=since.get((type_, finding.status)) or timestamp(now),
        )
        for type_, finding in findings.items()
    ]


def summarized(indexes: WorkIndexes, work: WorkRecord, now: float) -> WorkRecord:
    """The work, with its summary and conditions brought up to date."""
    status_counts, generation = indexes.status_counts(work.key), work.generation
    summary = WorkSummary(
        clusters=work.wanted_clusters,
        updated=status_counts["updated", generation],
        applied=status_counts["applied", generation],
        available=status_counts["available", generation],
        degraded=status_counts["degraded", generation],
        removing=status_counts["removing", None],
        replicas=status_counts["replicas", None] if work.wanted_replicas is None else work.wanted_replicas,
        ready_replicas=status_counts["ready_replicas", None],
    )
    findings = _findings(work, summary, status_counts["refused", generation])
    if (placement := indexes.placements.get(work.placement_key)) and placement.revision != work.placed_at:
        behind = no("Pending", "the clusters have yet to be given the latest change")
        findings |= {"Applied": behind, "Available": behind, "Progressing": yes("Applying")}
    elif problem := _placement_problem(indexes, work):
        findings["Placed"] = problem
        if not summary.clusters:
            findings |= {"Applied": problem, "Available": problem}
    return work.replace(summary=summary, conditions=tuple(to_conditions(findings, work.conditions, now)))


def _findings(work: WorkRecord, summary: WorkSummary, refused: int) -> dict[str, Finding]:
    def on(count: int, what: str) -> str:
        return f"{what} on {count} of {summary.clusters} clusters"

    # During a handover a cluster that is on its way out still counts, and must not stand in for a new one.
    everywhere = max(summary.clusters, summary.updated)
    if refused:
        applied = no("AppliedWorkFailed", on(refused, "failed"))
    elif summary.applied < everywhere:
        applied = no("Pending", on(summary.applied, "applied"))
    else:
        applied = yes("AppliedWorkComplete")
    return {
        "Applied": applied,
        "Available": no("NotAvailable", on(summary.available, "available"))
        if summary.available < everywhere
        else yes("Available"),
        "Degraded": yes("Degraded", on(summary.degraded, "degraded")) if summary.degraded else no("AsExpected"),
        "Progressing": _progressing(work, summary, finished=summary.available + summary.degraded >= everywhere),
        "Placed": yes("Placed"),
    }


def _progressing(work: WorkRecord, summary: WorkSummary, *, finished: bool) -> Finding:
    if work.failed > work.rollout.max_failures:
        return no("RolloutHalted", f"{work.failed} failed or ran out of time, and {work.waiting} are held back")
    if work.waiting:
        reason = "RollingOut" if work.stable != work.generation else "HandingOver"
        return yes(reason, f"a change is held back for {work.waiting} of the clusters")
    if summary.removing:
        return yes("Removing", f"{summary.removing} of the clusters have yet to remove it")
    return no("Complete") if finished else yes("Applying")


def _placement_problem(indexes: WorkIndexes, work: WorkRecord) -> Finding | None:
    placement = indexes.placements.get(work.placement_key)
    if placement is None:
        return no("PlacementNotFound", f"there is no placement {work.placement} in this namespace")
    if not placement.status.satisfied:
        return no("PlacementUnsatisfied", f"placement {work.placement} cannot be met: {placement.status.reason}")
    if work.wanted_clusters < len(placement.status.decisions) and work.rights.cluster_sets is not None:
        return no("OutOfReach", "the placement chose clusters in sets that this work's writer does not reach")
    return None
