"""`cluster-registry reset-admin-token`."""

import asyncio

import typer

from registry.cli.server_options import DatabaseUrl, DatabaseUrlFile, DataDir, SealingKeyFile, given
from registry.cli.terminal import say


def register(app: typer.Typer) -> None:
    app.command()(reset_admin_token)


def reset_admin_token(
    context: typer.Context,
    data_dir: DataDir,
    database_url: DatabaseUrl = None,
    database_url_file: DatabaseUrlFile = None,
    sealing_key_file: SealingKeyFile = None,
) -> None:
    """Replace a lost or leaked DIR/admin.token, and revoke the old one. The registry may be running."""
    from registry.server.data_dir import database_name, replace_admin_token
    from registry.server.settings import Storage

    storage = Storage.model_validate(given(context))
    say(f"wrote a new admin token for {database_name(storage)} to {asyncio.run(replace_admin_token(storage))}")
