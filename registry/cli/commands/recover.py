"""`cluster-registry reset-admin-token` and `rotate-sealing-key`."""

import asyncio

import typer

from registry.cli.server_options import with_server_flags
from registry.cli.terminal import say
from registry.server.settings import Storage


def register(app: typer.Typer) -> None:
    app.command()(reset_admin_token)
    app.command()(rotate_sealing_key)


@with_server_flags
def reset_admin_token(storage: Storage) -> None:
    """Replace a lost or leaked DIR/admin.token, and revoke the old one. The registry may be running."""
    from registry.server.data_dir import database_name, replace_admin_token

    say(f"wrote a new admin token for {database_name(storage)} to {asyncio.run(replace_admin_token(storage))}")


@with_server_flags
def rotate_sealing_key(storage: Storage) -> None:
    """Seal the database with the key in <sealing key>.next, which also changes admin.token. It may be running."""
    from registry.server import key_rotation
    from registry.server.data_dir import database_name

    kept, path = asyncio.run(key_rotation.rotate_sealing_key(storage)), storage.sealing_key
    say(
        f"sealed {database_name(storage)} with the new key, and wrote a new admin.token; save the key and take a backup"
    )
    if kept:
        say(f"the new key is now {path}; earlier backups need the old one, which is now {kept}")
    else:
        say(f"keep the old key for earlier backups, and then replace {path} with {path}.next for every replica")
