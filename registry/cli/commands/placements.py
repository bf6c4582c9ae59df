"""`placements`: queries that the registry stores and keeps satisfied."""

from pathlib import Path
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.event_output import print_recent_events
from registry.cli.files import prefix_errors
from registry.cli.listing import Watch, follow, show_all
from registry.cli.options import AllNamespaces, DryRun, Name, Namespace, NamespaceFilter, Yes
from registry.cli.output import Columns, Format, Output, Table, age, show
from registry.cli.placement_output import UNSATISFIED, print_answer, summarize
from registry.cli.previews import Review, confirm, should_ask
from registry.cli.printed import read_spec
from registry.cli.terminal import note, say
from registry.cli.workload_needs import ForFiles, read_needs
from registry.client import placements as calls
from registry.client.clients import Client
from registry.schema.standing import DEGRADED, PREEMPTED, UNSCHEDULABLE, Move, Placement, PlacementSpec, PlacementStatus

COLUMNS: Columns[Placement] = {
    "NAMESPACE": lambda placement: placement.namespace,
    "NAME": lambda placement: placement.name,
    "SATISFIED": lambda placement: placement.status.satisfied,
    "CLUSTERS": lambda placement: summarize(placement.status.decisions),
    "PROBLEM": lambda placement: _problem(placement.status),
    "AGE": lambda placement: age(placement.created_at),
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Keep workloads placed as the fleet changes.", no_args_is_help=True)
    group.command("list")(list_placements)
    for command in (put, describe, rebalance, remove):
        group.command()(command)
    app.add_typer(group, name="placements")


@connected
def list_placements(
    client: Client,
    namespace: NamespaceFilter = None,
    everywhere: AllNamespaces = False,
    watch: Watch = False,
    output: Output = Format.TABLE,
) -> None:
    """List standing placements."""
    collection = calls.placements(None if everywhere else namespace)
    if watch:
        follow(client, collection, output, COLUMNS)
    else:
        show_all(client, collection.listing, output, COLUMNS, "placements")


@connected
def put(
    client: Client,
    name: Name,
    file: Annotated[
        Path | None, typer.Option("--filename", "-f", help="The spec, in YAML or JSON; - is stdin.")
    ] = None,
    manifests: ForFiles = None,
    namespace: Namespace = "default",
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Create or replace a standing placement.

    Exits with 3 when it is stored but cannot be met yet.
    """
    if not (file or manifests):
        raise typer.BadParameter("give a spec with --filename, or manifests with --for")
    spec = read_spec(file, "Placement", name, namespace) if file else {}
    if manifests:
        spec |= read_needs(manifests, name, with_replicas=file is None)
    with prefix_errors(file or "--for"):
        PlacementSpec.model_validate(spec, by_name=False)
    call = calls.put_placement(namespace, name, spec)
    Review(client, dry_run, yes, output, placement=(namespace, name)).write(call)
    placement = client.send(call)
    show(placement, output, lambda: _print_status(placement))
    if not placement.status.satisfied:
        raise typer.Exit(UNSATISFIED)


@connected
def describe(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Show where a placement is now."""
    placement = client.get_placement(namespace, name)
    show(placement, output, lambda: _print_status(placement))
    if output is Format.TABLE:
        print_recent_events(client, "Placement", name, namespace)


@connected
def rebalance(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Schedule a placement again, as if it were new.

    Exits with 3 when that cannot be met.
    """
    if not dry_run and should_ask(yes):
        _confirm_rebalance(client, namespace, name)
    move = client.rebalance_placement(namespace, name, dry_run=dry_run)
    show(move, output, lambda: _print_move(move, dry_run))
    if not move.satisfied:
        raise typer.Exit(UNSATISFIED)


@connected
def remove(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Remove a placement and release its reserved capacity."""
    call = calls.delete_placement(namespace, name)
    Review(client, dry_run, yes, output).write(call)
    client.send(call)
    say(f"placement {namespace}/{name} removed")


def _confirm_rebalance(client: Client, namespace: str, name: str) -> None:
    move = client.rebalance_placement(namespace, name, dry_run=True)
    staying = {each.cluster for each in move.after}
    if left := [each for each in move.before if each.cluster not in staying]:
        works = client.list_works(namespace, clusters=False).items
        if names := [work.name for work in works if work.spec["placement"] == name]:
            note(f"Works that would be removed from {', '.join(summarize(left))}: {', '.join(names)}")
            confirm("This removes running work. Go on?")


def _problem(status: PlacementStatus) -> str | None:
    if degraded := status.condition(DEGRADED):
        return degraded.reason
    if not status.satisfied:
        return PREEMPTED if status.condition(PREEMPTED) else status.reason
    return UNSCHEDULABLE if status.condition(UNSCHEDULABLE) else None


def _print_status(placement: Placement) -> None:
    print_answer(placement.status)
    for condition in filter(None, map(placement.status.condition, (DEGRADED, PREEMPTED, UNSCHEDULABLE))):
        note(f"{condition.type}: {condition.message} ({condition.reason})")


def _print_move(move: Move, dry_run: bool) -> None:
    before, after = ({each.cluster: each.replicas or True for each in side} for side in (move.before, move.after))
    columns: Columns[str] = {"CLUSTER": str, "BEFORE": before.get, "AFTER": after.get}
    if before or after:
        Table(columns).print(sorted(before | after))
    if not move.satisfied:
        note(f"Not satisfied: {move.message}")
    if before == after:
        note("Nothing moves.")
    elif dry_run:
        note("Dry run: nothing was changed.")
