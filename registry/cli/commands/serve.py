"""`cluster-registry serve`. Its flags are the fields of `Settings`."""

import typer

from registry.cli.server_options import with_server_flags
from registry.server.settings import Settings


def register(app: typer.Typer) -> None:
    app.command()(serve)


@with_server_flags
def serve(settings: Settings) -> None:
    """Run the registry. It migrates its database and makes its CA and admin token by itself."""
    from registry.server import process

    process.serve(settings)
