"""`audit`: who changed what."""

from itertools import chain, islice
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.output import Columns, Format, Output, show_list
from registry.client import calls
from registry.client.clients import Client
from registry.schema.access import AuditEntry
from registry.schema.limits import DEFAULT_PAGE_SIZE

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
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many entries at most.")] = 50,
    output: Output = Format.TABLE,
) -> None:
    """Show who changed what, newest first."""
    pages = client.pages(calls.list_audit(kind=kind, name=name, actor=actor).where(limit=min(limit, DEFAULT_PAGE_SIZE)))
    first = next(pages)
    entries = islice(chain(first.items, (entry for page in pages for entry in page.items)), limit)
    show_list(first.replace(items=list(entries), continue_=None), output, COLUMNS, "audit entries")
