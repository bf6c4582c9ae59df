"""`cluster-registry reset-admin-token`."""

import asyncio

import typer

from registry.cli.server_options import with_server_flags
from registry.cli.terminal import say
from registry.server.settings import Storage


def register(app: typer.Typer) -> None:
    app.command()(reset_admin_token)


@with_server_flags
def reset_admin_token(storage: Storage) -> None:
    """Replace a lost or leaked DIR/admin.token, and revoke the old one. The registry may be running."""
    from registry.server.data_dir import database_name, replace_admin_token

    say(f"wrote a new admin token for {database_name(storage)} to {asyncio.run(replace_admin_token(storage))}")
