"""`events`: what happened, and why."""

import time
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any

import typer

from registry.cli.connection import connected
from registry.cli.listing import newest
from registry.cli.options import AllNamespaces, NamespaceFilter, Since, complete_cluster
from registry.cli.output import Columns, Format, Output, Table, dump, show_list
from registry.cli.terminal import note
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.client.events import list_events
from registry.schema.history import Event

_POLL_SECONDS = 1

COLUMNS: Columns[Event] = {
    "TIME": lambda event: event.time,
    "KIND": lambda event: event.kind,
    "NAME": lambda event: f"{event.namespace}/{event.name}" if event.namespace else event.name,
    "REASON": lambda event: event.reason,
    "COUNT": lambda event: event.count,
    "MESSAGE": lambda event: event.message,
}


class Kind(StrEnum):
    CLUSTER = "Cluster"
    PLACEMENT = "Placement"
    WORK = "Work"
    JOB_POOL = "JobPool"


def register(app: typer.Typer) -> None:
    app.command()(events)


@connected
def events(
    client: Client,
    kind: Annotated[Kind | None, typer.Option(case_sensitive=False, help="Only those of this kind of object.")] = None,
    name: Annotated[str | None, typer.Option(help="Only those of the object of this name.")] = None,
    cluster: Annotated[
        str | None,
        typer.Option(autocompletion=complete_cluster, help="Only this cluster's, and others' that concern it."),
    ] = None,
    namespace: NamespaceFilter = None,
    everywhere: AllNamespaces = False,
    since: Since = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many past events at most.")] = 50,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", "--watch", "-w", help="Oldest first, then each new one until interrupted.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Show what happened to clusters, placements, works and job pools, newest first."""
    # A cluster has no namespace, and one may be chosen by the environment.
    filters: dict[str, Any] = {
        "kind": kind and kind.value,
        "namespace": None if everywhere or kind is Kind.CLUSTER else namespace,
        "name": name,
        "cluster": cluster,
    }
    page = newest(client, list_events(**filters, since=since), limit)
    if not follow:
        show_list(page, output, COLUMNS, "events")
        return
    table = Table(COLUMNS)

    def print_oldest_first(batch: list[Event]) -> None:
        if output is not Format.TABLE:
            for event in reversed(batch):
                dump(event.model_dump(mode="json"), output, in_stream=True)
        elif batch:
            table.print(reversed(batch))

    print_oldest_first(page.items)
    for batch in _later_events(client, filters, page.revision):
        print_oldest_first(batch)


def _later_events(client: Client, filters: dict[str, Any], revision: int) -> Iterator[list[Event]]:
    """It goes on after an outage where it left off, and ends on a permanent error."""
    failing = False
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            page = client.list_events(**filters, after_revision=revision)
        except RegistryError as error:
            if not error.transient:
                raise
            if not failing:
                note(f"warning: {error}; reconnecting")
            failing = True
            continue
        if failing:
            note("Reconnected.")
        failing, revision = False, page.revision
        yield page.items
