"""`works`: the status of manifests on their clusters. `apply` creates works."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.listing import Watch, follow, show_all
from registry.cli.options import AllNamespaces, DryRun, Name, Namespace, NamespaceFilter, Timeout, Yes
from registry.cli.output import Columns, Format, Output, Table, age, print_fields, show
from registry.cli.previews import Review
from registry.cli.terminal import progress, say
from registry.cli.waiting import poll
from registry.client import works
from registry.client.clients import Client
from registry.schema.clusters import Condition
from registry.schema.errors import Conflict
from registry.schema.works import ClusterWorkStatus, Work

DEFAULT_WAIT_SECONDS = 600


class Goal(StrEnum):
    APPLIED = "Applied"
    AVAILABLE = "Available"


def _condition(conditions: Sequence[Condition], type_: str) -> Condition:
    return next(each for each in conditions if each.type == type_)


def _state(work: Work) -> str:
    placed, degraded, progressing = (
        _condition(work.status.conditions, type_) for type_ in ("Placed", "Degraded", "Progressing")
    )
    if placed.status != "True":
        return placed.reason
    return "Degraded" if degraded.status == "True" and progressing.reason == "Complete" else progressing.reason


COLUMNS: Columns[Work] = {
    "NAMESPACE": lambda work: work.namespace,
    "NAME": lambda work: work.name,
    "PLACEMENT": lambda work: work.spec["placement"],
    "APPLIED": lambda work: f"{work.status.summary.applied}/{work.status.summary.clusters}",
    "AVAILABLE": lambda work: f"{work.status.summary.available}/{work.status.summary.clusters}",
    "READY": lambda work: f"{work.status.summary.ready_replicas}/{work.status.summary.replicas}",
    "STATE": _state,
    "AGE": lambda work: age(work.created_at),
}
CLUSTER_COLUMNS: Columns[ClusterWorkStatus] = {
    "CLUSTER": lambda each: each.cluster + (" (removing)" if each.removing else ""),
    "GENERATION": lambda each: each.generation,
    "READY": lambda each: None if each.replicas is None else f"{each.ready_replicas}/{each.replicas}",
    "APPLIED": lambda each: _condition(each.conditions, "Applied").status,
    "AVAILABLE": lambda each: _condition(each.conditions, "Available").status,
    "DEGRADED": lambda each: _condition(each.conditions, "Degraded").status,
    "MESSAGE": lambda each: (
        _condition(each.conditions, "Degraded").message or _condition(each.conditions, "Available").message
    ),
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Follow and remove the works that `apply` creates.", no_args_is_help=True)
    group.command("list")(list_works)
    for command in (describe, wait, remove):
        group.command()(command)
    app.add_typer(group, name="works")


@connected
def list_works(
    client: Client,
    namespace: NamespaceFilter = None,
    everywhere: AllNamespaces = False,
    watch: Watch = False,
    output: Output = Format.TABLE,
) -> None:
    """List works."""
    namespace = None if everywhere else namespace
    if watch:
        follow(client, works.works(namespace), output, COLUMNS)
    else:
        listing = works.list_works(namespace, clusters=output is not Format.TABLE)
        show_all(client, listing, output, COLUMNS, "works")


@connected
def describe(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Show a work, and its status on each cluster."""
    work = client.get_work(namespace, name)
    if work.status.clusters_continue:
        clusters = client.list_work_clusters(namespace, name).items
        work = work.replace(status=work.status.replace(clusters=clusters, clusters_continue=None))
    show(work, output, lambda: _print(work))


@connected
def wait(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    goal: Annotated[Goal, typer.Option("--for", case_sensitive=False)] = Goal.AVAILABLE,
    timeout: Timeout = DEFAULT_WAIT_SECONDS,
) -> None:
    """Wait until a work is applied or available on all its clusters. It fails at once if the rollout halts."""
    wait_for(client, namespace, name, goal, timeout)
    say(f"work {namespace}/{name} is {goal.lower()}")


@connected
def remove(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    orphan: Annotated[bool, typer.Option("--orphan", help="Leave its objects on the clusters.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Remove a work, and its objects from the clusters."""
    call = works.delete_work(namespace, name, orphan=orphan)
    Review(client, dry_run, yes or orphan, output, deletes_volumes=True).write(call)
    client.send(call)
    say(f"work {namespace}/{name} removed{'; its objects stay' if orphan else ''}")


def wait_for(client: Client, namespace: str, name: str, goal: Goal, seconds: int | None) -> Work:
    call = works.get_work(namespace, name, clusters=False)
    advice = f"see `cluster-registry works describe {name} -n {namespace}`"
    with progress(f"Clusters where {name} is {goal.lower()}") as advance:
        shown = 0
        for work in poll(lambda: client.send(call), seconds):
            reached, progressing = (_condition(work.status.conditions, each) for each in (goal, "Progressing"))
            if reached.status == "True":
                return work
            if progressing.reason == "RolloutHalted":
                raise Conflict(f"the rollout halted: {progressing.message}; {advice}")
            done = getattr(work.status.summary, goal.lower())
            advance(done - shown)
            shown = done
    raise Conflict(f"work {namespace}/{name} is not {goal.lower()} after {seconds} s: {reached.message}; {advice}")


def _print(work: Work) -> None:
    summary = work.status.summary
    print_fields(
        {
            "Name": work.name,
            "Namespace": work.namespace,
            "Placement": work.spec["placement"],
            "Permissions": work.rights,
            "Generation": work.generation,
            "Manifests": [f"{each['kind']} {each['metadata']['name']}" for each in work.spec["manifests"]],
            "Replicas": f"{summary.ready_replicas} of {summary.replicas} ready",
            "Conditions": [f"{c.type}={c.status} ({c.reason}) {c.message}".strip() for c in work.status.conditions],
        }
    )
    if work.status.clusters:
        say()
        Table(CLUSTER_COLUMNS).print(work.status.clusters)
    if details := list(_details(work)):
        say()
        Table[tuple[str, str, str]](
            {"CLUSTER": lambda row: row[0], "OBJECT": lambda row: row[1], "DETAIL": lambda row: row[2]}
        ).print(details)


def _details(work: Work) -> Iterator[tuple[str, str, str]]:
    """Each manifest that was refused, and all feedback."""
    for cluster in work.status.clusters:
        for manifest in cluster.manifest_conditions:
            subject = f"{manifest.identifier.kind} {manifest.identifier.name}"
            if (applied := _condition(manifest.conditions, "Applied")).status != "True":
                yield cluster.cluster, subject, f"{applied.reason}: {applied.message}"
            for value in manifest.feedback:
                yield cluster.cluster, subject, f"{value.name}: {value.problem or value.value}"
