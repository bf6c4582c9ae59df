"""`sync`: make the fleet match documents."""

from typing import Any

import typer

from registry.cli import syncing
from registry.cli.connection import Connection, with_connection_flags
from registry.cli.options import DryRun, Yes
from registry.cli.output import Format, Output, show
from registry.cli.previews import confirm_removals, should_ask
from registry.cli.terminal import note


def register(app: typer.Typer) -> None:
    app.command()(sync)


@with_connection_flags
def sync(
    flags: dict[str, Any],
    files: syncing.Files,
    namespace: syncing.DefaultNamespace = None,
    prune: syncing.Prune = False,
    adopt: syncing.Adopt = False,
    source: syncing.Source = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Make the fleet match documents.

    Each is the whole truth about the object that it names. All are checked before any is written.
    """
    with Connection.resolve(flags).client(syncing.TIMEOUT_SECONDS) as client:
        request = syncing.read_request(client, files, namespace, source, prune=prune, adopt=adopt)
        asks = not dry_run and should_ask(yes)
        if asks and (preview := client.sync_documents(request.replace(dry_run=True)).preview):
            confirm_removals(preview)
        result = client.sync_documents(request.replace(dry_run=dry_run))
    syncing.print_warnings(result)
    show(result, output, lambda: (syncing.print_differences if dry_run else syncing.print_changes)(result))
    if dry_run:
        note("Dry run: nothing was changed.")
