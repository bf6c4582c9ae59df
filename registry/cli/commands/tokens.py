"""`tokens`: access to the API."""

from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.files import secret_file
from registry.cli.options import SaveTo, duration_option
from registry.cli.output import Columns, Format, Output, dump, show_list
from registry.cli.syntax import split_commas
from registry.cli.terminal import note, say
from registry.client.clients import Client
from registry.schema.access import GATEWAY_TOKEN_SECONDS, GatewayTokenRequest, Role, Token, TokenRequest
from registry.schema.base import quote
from registry.schema.errors import NotFound

COLUMNS: Columns[Token] = {
    "ID": lambda token: token.id,
    "NAME": lambda token: token.name,
    "ROLE": lambda token: token.role,
    "SETS": lambda token: scope(token.cluster_sets),
    "NAMESPACES": lambda token: scope(token.namespaces),
    "CREATED": lambda token: token.created_at,
    "EXPIRES": lambda token: token.expires_at,
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Give people and programs access to the API.", no_args_is_help=True)
    group.command()(create)
    group.command()(for_gateway)
    group.command("list")(list_tokens)
    group.command()(revoke)
    app.add_typer(group, name="tokens")


@connected
def create(
    client: Client,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Names the holder in the audit trail.")],
    role: Role = "viewer",
    cluster_sets: Annotated[
        list[str] | None, typer.Option("--cluster-set", help="Limit it to these sets. Repeatable.")
    ] = None,
    namespaces: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="Limit it to these namespaces. Repeatable.")
    ] = None,
    ttl: Annotated[int | None, duration_option("By default it lasts until revoked.")] = None,
    save_to: SaveTo = None,
    output: Output = Format.TABLE,
) -> None:
    """Make an API token. It is shown only this once."""
    request = TokenRequest(
        name=name,
        role=role,
        cluster_sets=split_commas(cluster_sets) or None,
        namespaces=split_commas(namespaces) or None,
        ttl_seconds=ttl,
    )
    with secret_file(save_to) as save:
        issued = client.create_token(request)
        save(issued.token)
    if output is not Format.TABLE:
        dump(issued.model_dump(mode="json", exclude={"token"} if save_to else None), output)
    elif save_to:
        say(f"token {issued.id} saved to {save_to}")
    else:
        note(f"Token {issued.id} is shown only this once:")
        say(issued.token)


@connected
def for_gateway(
    client: Client,
    cluster: Annotated[str, typer.Argument(metavar="CLUSTER")],
    ttl: Annotated[int | None, duration_option("It has between half of this and all of it left. Default: 1h.")] = None,
) -> None:
    """Print a short-lived token that acts as yours, but only through one cluster's gateway."""
    request = GatewayTokenRequest(clusters=[cluster], ttl_seconds=GATEWAY_TOKEN_SECONDS if ttl is None else ttl)
    issued = client.create_gateway_tokens(request).items
    if not issued:
        raise NotFound(f"there is no member named {quote(cluster)}")
    say(issued[0].token)


@connected
def list_tokens(client: Client, output: Output = Format.TABLE) -> None:
    """List API tokens, without their secrets."""
    show_list(client.list_tokens(), output, COLUMNS, "tokens")


@connected
def revoke(client: Client, token_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke an API token."""
    client.delete_token(token_id)
    say(f"token {token_id} revoked")


def scope(names: list[str] | None) -> list[str] | str:
    return "*" if names is None else names
