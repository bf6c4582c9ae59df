"""`whoami`: the caller's name, role and scope."""

import typer

from registry.cli.commands.tokens import scope
from registry.cli.connection import connected
from registry.cli.output import Format, Output, print_fields, show
from registry.client.clients import Client


def register(app: typer.Typer) -> None:
    app.command()(whoami)


@connected
def whoami(client: Client, output: Output = Format.TABLE) -> None:
    """Show who you are authenticated as, and your permissions."""
    identity = client.whoami()
    fields = {
        "Registry": client.url,
        "Name": identity.name,
        "Role": identity.role,
        "Cluster sets": scope(identity.cluster_sets),
        "Namespaces": scope(identity.namespaces),
    }
    show(identity, output, lambda: print_fields(fields))
