"""`export`: the fleet as documents."""

from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.options import AllNamespaces, NamespaceFilter
from registry.cli.output import Format, Output, dump_documents
from registry.cli.terminal import note
from registry.client.clients import Client
from registry.schema.works import REDACTED


def register(app: typer.Typer) -> None:
    app.command()(export)


@connected
def export(
    client: Client,
    namespace: NamespaceFilter = None,
    everywhere: AllNamespaces = False,
    secrets: Annotated[bool, typer.Option("--secrets", help="Include Secrets' values.")] = False,
    output: Output = Format.YAML,
) -> None:
    """Print the fleet as documents that `sync` reads."""
    # All pages come first, since half of an export would prune the other half.
    documents = client.export_documents(None if everywhere else namespace, secrets=secrets).items
    dump_documents(documents, Format.YAML if output is Format.TABLE else output)
    if redacted := [each.title for each in documents if each.kind == "Work" and REDACTED.encode() in each.encode()]:
        which = redacted[0] + (f" and {len(redacted) - 1} more" if redacted[1:] else "")
        remedy = "only a token that may write a work gets them" if secrets else "--secrets includes them"
        note(f"warning: Secrets' values are redacted in {which}; {remedy}")
