"""How works and their status on each cluster are printed."""

from collections.abc import Callable, Iterator, Sequence

from registry.cli.output import Columns, Table, age, print_fields, print_section
from registry.cli.terminal import note, say
from registry.schema.clusters import Condition
from registry.schema.rollouts import StageStatus
from registry.schema.work_protocol import PENDING
from registry.schema.works import ClusterWork, ClusterWorkStatus, KeptObject, Stray, Work

_CAUSES_SHOWN = 3

STRAY_COLUMNS: Columns[Stray] = {
    "CLUSTER": lambda stray: stray.cluster,
    "NAMESPACE": lambda stray: stray.namespace,
    "NAME": lambda stray: stray.name,
    "REASON": lambda stray: stray.reason,
    "MESSAGE": lambda stray: stray.message,
}


def condition(conditions: Sequence[Condition], type_: str) -> Condition:
    return next(each for each in conditions if each.type == type_)


def _state(work: Work) -> str:
    placed, degraded, progressing = (
        condition(work.status.conditions, type_) for type_ in ("Placed", "Degraded", "Progressing")
    )
    if work.deleted_at:
        return "Deleting"
    if placed.status != "True":
        return placed.reason
    if progressing.reason != "Complete":
        return progressing.reason
    if work.status.rollout.rollback and work.status.rollout.rollback.automatic and degraded.status != "True":
        return "RolledBack"
    return "Degraded" if degraded.status == "True" else "Stale" if work.status.summary.stale else "Complete"


def _clusters(work: Work) -> int:
    """During a move, the cluster that is leaving counts as well as its replacement."""
    summary = work.status.summary
    return max(summary.clusters, summary.updated + summary.held_back)


def _problem(cluster: ClusterWorkStatus) -> str:
    """What keeps the cluster from being as it should be, in the cluster's own words if it has any."""
    applied, available, degraded = (
        condition(cluster.conditions, each) for each in ("Applied", "Available", "Degraded")
    )
    if cluster.removing or cluster.state == "Leaving":
        return cluster.message
    if cluster.stale_since:
        return available.message
    if applied.reason == "NoAgent":
        return "it has no agent"
    return degraded.message or available.message or applied.message or cluster.message


def causes(clusters: Sequence[ClusterWorkStatus]) -> str:
    """For an error message: the problems of a few clusters, the failed first. Each is followed by a semicolon."""
    troubled = [
        each
        for each in sorted(clusters, key=lambda each: each.state != "Failed")
        if (each.state == "Failed" or condition(each.conditions, "Available").status != "True" or each.removing)
        and each.state != "HeldBack"
        and _problem(each)
    ]
    return "".join(f"{each.cluster}: {_problem(each)}; " for each in troubled[:_CAUSES_SHOWN])


COLUMNS: Columns[Work] = {
    "NAMESPACE": lambda work: work.namespace,
    "NAME": lambda work: work.name,
    "PLACEMENT": lambda work: work.spec["placement"],
    "APPLIED": lambda work: f"{work.status.summary.applied}/{_clusters(work)}",
    "AVAILABLE": lambda work: f"{work.status.summary.available}/{_clusters(work)}",
    "READY": lambda work: f"{work.status.summary.ready_replicas}/{work.status.summary.replicas}",
    "STATE": _state,
    "AGE": lambda work: age(work.created_at),
}
_CLUSTER_COLUMNS: Columns[ClusterWorkStatus] = {
    "CLUSTER": lambda each: each.cluster + (" (removing)" if each.removing else ""),
    "GENERATION": lambda each: each.generation,
    "READY": lambda each: None if each.replicas is None else f"{each.ready_replicas}/{each.replicas}",
    "APPLIED": lambda each: condition(each.conditions, "Applied").status,
    "AVAILABLE": lambda each: condition(each.conditions, "Available").status,
    "DEGRADED": lambda each: condition(each.conditions, "Degraded").status,
    "STATE": lambda each: each.state + (" (stale)" if each.stale_since else ""),
    "MESSAGE": _problem,
}


def print_cluster_works(works: Sequence[ClusterWork]) -> None:
    def of_status(column: Callable[[ClusterWorkStatus], object]) -> Callable[[ClusterWork], object]:
        return lambda work: column(work.status)

    status = {title: of_status(column) for title, column in _CLUSTER_COLUMNS.items() if title != "CLUSTER"}
    print_section("Works", {"WORK": lambda work: f"{work.namespace}/{work.name}", **status}, works)


def stage_detail(work: Work, stage: StageStatus) -> str:
    if stage.state == "AwaitingApproval":
        return f"run `cluster-registry works promote {work.name} -n {work.namespace} --generation {work.generation}`"
    if stage.soak_seconds_left is not None:
        return f"{stage.soak_seconds_left} s of soak left"
    if failures := [each.message for each in work.status.rollout.failures if each.stage == stage.name]:
        return failures[0]
    if stage.approved_by:
        return f"approved by {stage.approved_by}"
    return "needs approval" if stage.approval else ""


def _rollout_fields(work: Work) -> dict[str, object]:
    rollout, fields = work.status.rollout, dict[str, object]()
    if rollout.paused_by:
        fields["Paused"] = f"by {rollout.paused_by}"
    if rollback := rollout.rollback:
        how = "automatic" if rollback.automatic else "asked for"
        fields["Rollback"] = [
            f"from generation {rollback.from_generation} to {rollback.to_generation} ({how})",
            *(each.message for each in rollback.failures),
        ]
    return fields


def _print_stages(work: Work) -> None:
    columns: Columns[StageStatus] = {
        "STAGE": lambda stage: stage.name,
        "STATE": lambda stage: stage.state,
        "UPDATED": lambda stage: f"{stage.updated}/{stage.clusters}",
        "AVAILABLE": lambda stage: f"{stage.available}/{stage.clusters}",
        "FAILED": lambda stage: stage.failed,
        "DETAIL": lambda stage: stage_detail(work, stage),
    }
    say()
    Table(columns).print(work.status.rollout.stages)


def print_work(work: Work) -> None:
    summary = work.status.summary
    print_fields(
        {
            "Name": work.name,
            "Namespace": work.namespace,
            **({"Deleted": f"{age(work.deleted_at)} ago"} if work.deleted_at else {}),
            "Placement": work.spec["placement"],
            "Permissions": work.rights,
            "Generation": work.generation,
            **_rollout_fields(work),
            "Manifests": [f"{each['kind']} {each['metadata']['name']}" for each in work.spec["manifests"]],
            "Replicas": f"{summary.ready_replicas} of {summary.replicas} ready",
            "Conditions": [f"{c.type}={c.status} ({c.reason}) {c.message}".strip() for c in work.status.conditions],
        }
    )
    columns = dict(_CLUSTER_COLUMNS)
    if work.status.rollout.stages:
        _print_stages(work)
        columns = {"CLUSTER": columns["CLUSTER"], "STAGE": lambda each: each.stage} | columns
    if work.status.clusters:
        say()
        Table(columns).print(work.status.clusters)
    if details := list(_details(work)):
        say()
        Table[tuple[str, str, str]](
            {"CLUSTER": lambda row: row[0], "OBJECT": lambda row: row[1], "DETAIL": lambda row: row[2]}
        ).print(details)


def _details(work: Work) -> Iterator[tuple[str, str, str]]:
    """What each manifest's conditions have to say, all feedback, and what moves left behind."""
    for cluster in work.status.clusters:
        for manifest in cluster.manifest_conditions:
            subject = f"{manifest.identifier.kind} {manifest.identifier.name}"
            applied, available, degraded = (
                condition(manifest.conditions, each) for each in ("Applied", "Available", "Degraded")
            )
            if applied.reason == PENDING:  # The cluster's own message says what they all wait for.
                continue
            if applied.status != "True" or applied.message:
                yield cluster.cluster, subject, f"{applied.reason}: {applied.message}"
            if applied.status == "True" and (degraded.status == "True" or available.status == "False"):
                wrong = degraded if degraded.status == "True" else available
                yield cluster.cluster, subject, f"{wrong.reason}: {wrong.message}"
            for value in manifest.feedback:
                yield cluster.cluster, subject, f"{value.name}: {value.problem or value.value}"
    for name in work.status.stray_clusters:
        yield name, "Stray", "it holds the work from changes that a restore lost; see `works strays`"
    for kept in work.status.kept:
        for each in kept.objects:
            yield kept.cluster, _title(each), f"kept when the work left, {age(kept.since)} ago"


def note_kept(work: Work) -> None:
    """For a work that is being deleted, after which nothing lists them."""
    if work.status.kept:
        note("Earlier moves left these behind. Removing the work does not delete them:")
    for kept in work.status.kept:
        note(f"  {kept.cluster}: {', '.join(map(_title, kept.objects))}")


def _title(kept: KeptObject) -> str:
    return f"{kept.kind} {kept.namespace}/{kept.name}" if kept.namespace else f"{kept.kind} {kept.name}"
