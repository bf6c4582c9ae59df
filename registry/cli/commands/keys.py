"""`keys`: the registry's own signing keys, CAs and roots."""

from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.output import Columns, Format, Output, Table, show, show_list
from registry.client.clients import Client
from registry.schema.identity import AuthorityKey, KeyPurpose, RotationRequest, SigningAlgorithm

COLUMNS: Columns[AuthorityKey] = {
    "ID": lambda key: key.id,
    "PURPOSE": lambda key: key.purpose,
    "STATE": lambda key: key.state,
    "ACTIVATES": lambda key: key.activates_at,
    "EXPIRES": lambda key: key.expires_at,
    "ALGORITHM": lambda key: key.algorithm,
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="See and rotate the registry's keys.", no_args_is_help=True)
    group.command("list")(list_keys)
    group.command()(rotate)
    app.add_typer(group, name="keys")


@connected
def list_keys(client: Client, output: Output = Format.TABLE) -> None:
    """List the keys, with when each starts and ends."""
    show_list(client.list_keys(), output, COLUMNS, "keys")


@connected
def rotate(
    client: Client,
    purpose: KeyPurpose,
    immediately: Annotated[
        bool, typer.Option("--immediately", help="Use the new key at once and withdraw the old, as after a leak.")
    ] = False,
    algorithm: Annotated[SigningAlgorithm | None, typer.Option(help="Of this signing key and those after it.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Make the next key now. It is published first, and used later."""
    request = RotationRequest(purpose=purpose, immediately=immediately)
    key = client.rotate_key(request.replace(algorithm=algorithm) if algorithm else request)
    show(key, output, lambda: Table(COLUMNS).print([key]))
