"""`diff`: what a sync would change."""

from typing import Any

import typer

from registry.cli import syncing
from registry.cli.connection import Connection, with_connection_flags
from registry.cli.output import Format, Output, show
from registry.cli.spec_diff import DIFFERENT


def register(app: typer.Typer) -> None:
    app.command()(diff)


@with_connection_flags
def diff(
    flags: dict[str, Any],
    files: syncing.Files,
    namespace: syncing.DefaultNamespace = None,
    prune: syncing.Prune = False,
    adopt: syncing.Adopt = False,
    source: syncing.Source = None,
    output: Output = Format.TABLE,
) -> None:
    """Show what `sync` would change, move and delete.

    Exits with 0 when there is no difference, and with 3 when there is some.
    """
    with Connection.resolve(flags).client(syncing.TIMEOUT_SECONDS) as client:
        request = syncing.read_request(client, files, namespace, source, prune=prune, adopt=adopt)
        result = client.sync_documents(request.replace(dry_run=True))
    syncing.print_warnings(result)
    show(result, output, lambda: syncing.print_differences(result))
    if result.changes:
        raise typer.Exit(DIFFERENT)
