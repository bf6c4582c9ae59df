"""A work's fleet-wide status and conditions. They come from running totals, so the cost is the same in any fleet."""

from collections.abc import Iterable, Mapping

from registry.delivery.explanations import Explainer
from registry.delivery.indexes import StatusCounts, WorkIndexes
from registry.delivery.records import HELD_BACK, WorkRecord
from registry.delivery.shares import is_scaled_to_zero
from registry.schema.base import timestamp
from registry.schema.clusters import Condition
from registry.schema.work_protocol import Finding, no, yes
from registry.schema.works import WorkSummary

_WAY_OUT = "it goes on if they recover, or starts again with any change of spec, such as a higher rollout.maxFailures"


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
    counts, generation = indexes.status_counts(work.key), work.generation
    unsent = counts["unsent", generation]
    summary = WorkSummary(
        clusters=work.wanted_clusters,
        updated=counts["updated", generation] - unsent,
        applied=counts["applied", generation],
        available=counts["available", generation],
        degraded=counts["degraded", generation],
        removing=counts["removing", None],
        unconfirmed=work.unconfirmed,
        held_back=unsent + sum(hold.count for hold in work.holds if hold.reason in HELD_BACK),
        failed=work.failed,
        stale=counts["stale", None],
        replicas=_wanted_replicas(indexes, work, counts),
        ready_replicas=counts["ready_replicas", None],
    )
    findings = _findings(Explainer(indexes, work), work, summary, counts)
    if work.deleted_at:
        findings |= dict.fromkeys(("Applied", "Available"), no("Deleted", "the work was deleted"))
    elif (placement := indexes.placements.get(work.placement_key)) and placement.revision != work.placed_at:
        behind = no("Pending", "the clusters have yet to be given the latest change")
        findings |= {"Applied": behind, "Available": behind, "Progressing": yes("Applying")}
    elif problem := _placement_problem(indexes, work):
        findings["Placed"] = problem
        if not summary.clusters:
            findings |= {"Applied": problem, "Available": problem}
    conditions = tuple(to_conditions(findings, work.conditions, now))
    new = work.replace(summary=summary, conditions=conditions)
    # Only along with another change, so that an upgrade does not rewrite every work that 0.1.0 stored.
    return new.replace(complete=True) if summary != work.summary and (work.rolled_out or new.rolled_out) else new


def _wanted_replicas(indexes: WorkIndexes, work: WorkRecord, counts: StatusCounts) -> int:
    """Without shares, each cluster says how many it wants. One that cannot say is taken to want the manifest's."""
    if work.wanted_replicas is not None:
        return work.wanted_replicas
    unsized = max(work.wanted_clusters - counts["sized", None], 0)
    return counts["replicas", None] + (unsized and unsized * indexes.facts(work.key, work.generation).replicas)


def _findings(explain: Explainer, work: WorkRecord, summary: WorkSummary, counts: StatusCounts) -> dict[str, Finding]:
    # During a handover a cluster that is on its way out still counts, and must not stand in for a new one.
    everywhere = max(summary.clusters, summary.updated + summary.held_back)

    def on(count: int, what: str) -> str:
        return f"{what} on {count} of {everywhere} clusters"

    if refused := counts["refused", work.generation]:
        applied = no("AppliedWorkFailed", on(refused, "failed"))
    elif summary.applied < everywhere:
        applied = no("Pending", on(summary.applied, "applied"))
    else:
        applied = yes("AppliedWorkComplete")

    last_heard_available = summary.available + counts["available_when_heard", work.generation]
    message = on(summary.available, "available")
    if earlier := counts["available", None] - summary.available:
        message = f"the latest spec is {message}, and an earlier one on {earlier}"
    if summary.stale:
        message += f"; the status of {summary.stale} is old, as they are unreachable"
    if last_heard_available < everywhere:
        available = no("NotAvailable", message)
    elif summary.available < everywhere:
        available = Finding(status="Unknown", reason="Stale", message=message)
    elif work.awaited:
        available = no("NotAvailable", explain.holds())
    else:
        available = yes("Available")
    return {
        "Applied": applied,
        "Available": available,
        "Degraded": yes("Degraded", on(summary.degraded, "degraded")) if summary.degraded else no("AsExpected"),
        "Progressing": _progressing(explain, work, summary, last_heard_available + summary.degraded >= everywhere),
        "Placed": yes("Placed"),
    }


def _progressing(explain: Explainer, work: WorkRecord, summary: WorkSummary, finished: bool) -> Finding:
    if work.is_halted:
        updated = f"{summary.available} of {summary.clusters} updated and available"
        return no("RolloutHalted", "; ".join(filter(None, (explain.failures(), updated, explain.holds(), _WAY_OUT))))
    if work.is_limited:
        return no("TooManyAssignments", explain.holds())
    rolling, stage = work.stable != work.generation and not work.deleted_at, work.present_stage
    rollback = explain.rollback(work.rollback) if work.rollback else ""
    story = "; ".join(filter(None, (rollback, explain.stage(stage) if stage else "", explain.holds())))
    if rolling and work.paused_by:
        return no("Paused", "; ".join(filter(None, (f"paused by {work.paused_by}", story))))
    if stage and stage.state in ("AwaitingApproval", "Soaking"):
        return yes(stage.state, story)
    if prerequisites := explain.prerequisites():
        return yes("AwaitingDependencies", "; ".join(filter(None, (prerequisites, story))))
    if work.unconfirmed:
        protected = f"it is protected, and its removal from {work.unconfirmed} of the clusters is not confirmed"
        return yes("AwaitingConfirmation", "; ".join(filter(None, (protected, story))))
    if rolling and (summary.held_back or (stage and summary.clusters and not finished)):
        return yes("RollingBack" if work.rollback else "RollingOut", story)
    if work.waiting:
        return yes("HandingOver", explain.holds())
    if summary.removing or work.deleted_at:
        needed = "; other works still need it" if work.dependents else ""
        return yes("Removing", f"{summary.removing} of the clusters have yet to remove it{needed}")
    return no("Complete", rollback) if finished else yes("Applying", rollback)


def _placement_problem(indexes: WorkIndexes, work: WorkRecord) -> Finding | None:
    placement = indexes.placements.get(work.placement_key)
    if placement is None:
        return no("PlacementNotFound", f"there is no placement {work.placement} in this namespace")
    if not placement.status.satisfied:
        return no("PlacementUnsatisfied", f"placement {work.placement} cannot be met: {placement.status.reason}")
    if work.wanted_clusters < len(placement.status.decisions) and work.rights.cluster_sets is not None:
        return no("OutOfReach", "the placement chose clusters in sets that this work's writer does not reach")
    if not placement.status.decisions and not is_scaled_to_zero(placement):
        return no("NoClusters", f"placement {work.placement} chose no cluster")
    return None
