"""`works`: the status of manifests on their clusters. `apply` creates works."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.editing import find
from registry.cli.event_output import print_recent_events
from registry.cli.listing import Watch, follow, show_all
from registry.cli.options import AllNamespaces, DryRun, Name, Namespace, NamespaceFilter, Timeout, Yes
from registry.cli.output import Format, Output, show, show_done
from registry.cli.previews import Review, confirm, should_ask
from registry.cli.releases import diff, history, pause, promote, resume, rollback
from registry.cli.terminal import note, say
from registry.cli.waiting import poll
from registry.cli.work_output import COLUMNS, STRAY_COLUMNS, note_kept, print_work
from registry.cli.work_waiting import DEFAULT_WAIT_SECONDS, Goal, awaits_approval, failure, wait_for
from registry.client import works
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.schema.errors import Conflict
from registry.schema.works import WorkSummary

_NAMED_CLUSTERS = 20


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Follow, steer and remove the works that `apply` creates.", no_args_is_help=True)
    group.command("list")(list_works)
    for command in (describe, wait, promote, pause, resume, history, diff, rollback, remove, confirm_removals, strays):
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
    show(work, output, lambda: print_work(work))
    if output is Format.TABLE:
        print_recent_events(client, "Work", name, namespace)


@connected
def wait(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    goal: Annotated[Goal, typer.Option("--for", case_sensitive=False)] = Goal.AVAILABLE,
    timeout: Timeout = DEFAULT_WAIT_SECONDS,
) -> None:
    """Wait until a work is applied or available on all its clusters, showing each stage's progress.

    It fails at once if the rollout halts or is rolled back. `--for approval` also ends when a stage awaits approval.
    """
    work = wait_for(client, namespace, name, goal, timeout)
    if goal is Goal.APPROVAL and awaits_approval(work):
        say(f"work {namespace}/{name} awaits approval of stage {work.status.rollout.stage}")
    else:
        say(f"work {namespace}/{name} is {'applied' if goal is Goal.APPLIED else 'available'}")


@connected
def remove(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    orphan: Annotated[bool, typer.Option("--orphan", help="Leave its objects on the clusters.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until its objects are gone.")] = False,
    timeout: Timeout = DEFAULT_WAIT_SECONDS,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Remove a work, and its objects from the clusters."""
    call = works.delete_work(namespace, name, orphan=orphan)
    if found := find(client, works.get_work(namespace, name)):
        note_kept(found.value)
    Review(client, dry_run, yes or orphan, output, deletes_volumes=True).write(call)
    client.send(call)
    if wait:
        _wait_until_gone(client, namespace, name, timeout)
    elif not orphan and (summary := _summary(client, namespace, name)).removing:
        if summary.unconfirmed:
            note(_stays_protected(namespace, name))
            return
        removing = summary.removing
        note(f"work {namespace}/{name} is still being removed from {removing} of its clusters; --wait waits for that")
        if sys.stdout.isatty():
            return  # Scripts rely on the line below.
    say(f"work {namespace}/{name} removed{'; its objects stay' if orphan else ''}")


def _summary(client: Client, namespace: str, name: str) -> WorkSummary:
    with suppress(RegistryError):  # The deletion succeeded, whatever becomes of this request.
        return client.send(works.get_work(namespace, name, clusters=False)).status.summary
    return WorkSummary()


def _stays_protected(namespace: str, name: str) -> str:
    command = f"cluster-registry works confirm-removals {name} -n {namespace}"
    return f"work {namespace}/{name} is protected, and stays on its clusters until `{command}`"


@connected
def confirm_removals(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    clusters: Annotated[list[str] | None, typer.Option("--cluster", help="Only this one. Repeatable.")] = None,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Let a protected work leave the clusters that it is to leave now."""
    found = client.exchange(works.get_work(namespace, name, clusters=False))
    work, pending = found.value, found.value.status.summary.unconfirmed
    if not (clusters or pending):
        note(f"work {namespace}/{name} has nothing to confirm")
        return
    if not clusters:
        # Naming them confirms only what is shown. That cannot be done for clusters that the token does not reach.
        listed = [each.cluster for each in client.list_work_clusters(namespace, name).items if each.unconfirmed]
        clusters = listed if len(listed) == pending else None
    where = (
        ", ".join(clusters)
        if clusters and len(clusters) <= _NAMED_CLUSTERS
        else f"{len(clusters or ()) or pending} clusters"
    )
    if should_ask(yes):
        confirm(f"This {'deletes it, with its volumes, on' if work.deleted_at else 'removes it from'} {where}. Go on?")
    work = client.confirm_work_removals(namespace, name, clusters=clusters, if_match=found.etag)
    show_done(work, output, f"work {namespace}/{name} may leave {where}")


@connected
def strays(client: Client, output: Output = Format.TABLE) -> None:
    """List what clusters hold from changes that a restore lost."""
    show_all(client, works.list_stray_works(), output, STRAY_COLUMNS, "strays")


def _wait_until_gone(client: Client, namespace: str, name: str, seconds: int | None) -> None:
    call = works.get_work(namespace, name, clusters=False)
    for found in poll(lambda: find(client, call), seconds):
        if found is None:
            return
        work = found.value
        if not work.deleted_at:
            raise Conflict(f"work {namespace}/{name} was created again before its removal had finished")
        if work.status.summary.unconfirmed:
            raise Conflict(_stays_protected(namespace, name))
    advice = "`--orphan` gives up, and leaves what remains"
    raise failure(client, work, f"work {namespace}/{name} is not removed after {seconds} s ({advice})")
