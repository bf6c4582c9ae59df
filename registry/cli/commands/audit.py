"""`audit`: who changed what."""

from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.listing import newest
from registry.cli.options import Since
from registry.cli.output import Columns, Format, Output, show_list
from registry.client import calls
from registry.client.clients import Client
from registry.schema.access import AuditEntry

COLUMNS: Columns[AuditEntry] = {
    "TIME": lambda entry: entry.time,
    "ACTOR": lambda entry: entry.actor,
    "ACTION": lambda entry: entry.action,
    "KIND": lambda entry: entry.kind,
    "NAME": lambda entry: entry.name,
    "DETAIL": lambda entry: entry.detail,
}


def register(app: typer.Typer) -> None:
    app.command()(audit)


@connected
def audit(
    client: Client,
    kind: Annotated[str | None, typer.Option(help="Only changes to this kind, such as Cluster.")] = None,
    name: Annotated[str | None, typer.Option(help="Only changes to the object of this name.")] = None,
    actor: Annotated[str | None, typer.Option(help="Only changes by this caller.")] = None,
    since: Since = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many entries at most.")] = 50,
    output: Output = Format.TABLE,
) -> None:
    """Show who changed what, newest first."""
    page = newest(client, calls.list_audit(kind=kind, name=name, actor=actor, since=since), limit)
    show_list(page, output, COLUMNS, "audit entries")
