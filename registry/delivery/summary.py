"""A work's status for the whole fleet, from running sums: its cost does not grow with the number of clusters."""

from collections.abc import Iterable, Mapping

from registry.delivery.records import WorkRecord
from registry.delivery.tables import WorkTables
from registry.schema.base import timestamp
from registry.schema.clusters import Condition
from registry.schema.work_protocol import Finding
from registry.schema.works import WorkSummary


def stamp(findings: Mapping[str, Finding], earlier: Iterable[Condition], now: float) -> list[Condition]:
    """Findings by type as conditions, each with the time at which its status last changed."""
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


def summarized(tables: WorkTables, work: WorkRecord, now: float) -> WorkRecord:
    tally, generation = tables.tally(work.key), work.generation
    summary = WorkSummary(
        clusters=work.wanted_clusters,
        updated=tally["updated", generation],
        applied=tally["applied", generation],
        available=tally["available", generation],
        degraded=tally["degraded", generation],
        removing=tally["removing", None],
        replicas=tally["replicas", None] if work.wanted_replicas is None else work.wanted_replicas,
        ready_replicas=tally["ready_replicas", None],
    )
    findings = _findings(work, summary, tally["refused", generation])
    if (placement := tables.placements.get(work.placement_key)) and placement.revision != work.placed_at:
        behind = _no("Pending", "the clusters have yet to be given the latest change")
        findings |= {"Applied": behind, "Available": behind, "Progressing": _yes("Applying")}
    elif trouble := _placement_trouble(tables, work):
        findings["Placed"] = trouble
        if not summary.clusters:
            findings |= {"Applied": trouble, "Available": trouble}
    return work.replace(summary=summary, conditions=tuple(stamp(findings, work.conditions, now)))


def _findings(work: WorkRecord, summary: WorkSummary, refused: int) -> dict[str, Finding]:
    def on(count: int, what: str) -> str:
        return f"{what} on {count} of {summary.clusters} clusters"

    # During a handover a cluster that is on its way out still counts, and must not stand in for a new one.
    everywhere = max(summary.clusters, summary.updated)
    if refused:
        applied = _no("AppliedWorkFailed", on(refused, "failed"))
    elif summary.applied < everywhere:
        applied = _no("Pending", on(summary.applied, "applied"))
    else:
        applied = _yes("AppliedWorkComplete")
    return {
        "Applied": applied,
        "Available": _no("NotAvailable", on(summary.available, "available"))
        if summary.available < everywhere
        else _yes("Available"),
        "Degraded": _yes("Degraded", on(summary.degraded, "degraded")) if summary.degraded else _no("AsExpected"),
        "Progressing": _progressing(work, summary, settled=summary.available + summary.degraded >= everywhere),
        "Placed": _yes("Placed"),
    }


def _progressing(work: WorkRecord, summary: WorkSummary, *, settled: bool) -> Finding:
    if work.failed > work.rollout.max_failures:
        return _no("RolloutHalted", f"{work.failed} failed or ran out of time, and {work.waiting} are held back")
    if work.waiting:
        reason = "RollingOut" if work.stable != work.generation else "HandingOver"
        return _yes(reason, f"a change is held back for {work.waiting} of the clusters")
    if summary.removing:
        return _yes("Removing", f"{summary.removing} of the clusters have yet to remove it")
    return _no("Complete") if settled else _yes("Applying")


def _placement_trouble(tables: WorkTables, work: WorkRecord) -> Finding | None:
    placement = tables.placements.get(work.placement_key)
    if placement is None:
        return _no("PlacementNotFound", f"there is no placement {work.placement} in this namespace")
    if not placement.status.satisfied:
        return _no("PlacementUnsatisfied", f"placement {work.placement} cannot be met: {placement.status.reason}")
    if work.wanted_clusters < len(placement.status.decisions) and work.rights.cluster_sets is not None:
        return _no("OutOfReach", "the placement chose clusters in sets that this work's writer does not reach")
    return None


def _yes(reason: str, message: str = "") -> Finding:
    return Finding(status="True", reason=reason, message=message)


def _no(reason: str, message: str = "") -> Finding:
    return Finding(status="False", reason=reason, message=message)
