"""`join-tokens`: what lets a cluster's agent join."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.files import prefix_errors, secret_file
from registry.cli.options import Labels, SaveTo, duration_option
from registry.cli.output import Columns, Format, Output, cell, dump, show_list
from registry.cli.syntax import parse_pairs, split_commas
from registry.cli.terminal import note, say
from registry.client.clients import Client
from registry.schema.access import IssuedJoinToken, JoinToken, JoinTokenRequest
from registry.schema.names import check_dns_label

COLUMNS: Columns[JoinToken] = {
    "ID": lambda token: token.id,
    "SET": lambda token: token.cluster_set,
    "USES-LEFT": lambda token: token.uses_left,
    "AUTO-APPROVE": lambda token: token.auto_approve,
    "REJOIN": lambda token: token.rejoin,
    "EXPIRES": lambda token: token.expires_at,
    "LABELS": lambda token: token.labels,
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Let clusters join.", no_args_is_help=True)
    group.command()(create)
    group.command("list")(list_join_tokens)
    group.command()(revoke)
    app.add_typer(group, name="join-tokens")


@connected
def create(
    client: Client,
    cluster_set: Annotated[str | None, typer.Option(help="The set to join; by default, `default`.")] = None,
    labels: Labels = None,
    auto_approve: Annotated[bool, typer.Option("--auto-approve", help="Admit with no `clusters approve`.")] = False,
    uses: Annotated[int, typer.Option(help="How many clusters may join with it.")] = 1,
    ttl: Annotated[int, duration_option("How long it can be used, such as 90m or 7d.")] = 86400,
    rejoin: Annotated[
        str | None, typer.Option(metavar="CLUSTER", help="Take over a member that lost its key, or a declared cluster.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Put this cluster name in the printed command.")] = None,
    save_to: SaveTo = None,
    output: Output = Format.TABLE,
) -> None:
    """Make a join token, and print the command to run against the cluster."""
    if name is not None:
        with prefix_errors("--name"):
            check_dns_label(name)
    request = JoinTokenRequest(
        labels=parse_pairs(split_commas(labels)),
        auto_approve=auto_approve,
        uses=uses,
        ttl_seconds=ttl,
        rejoin=rejoin,
        **({} if cluster_set is None else {"cluster_set": cluster_set}),
    )
    with secret_file(save_to) as save:
        issued = client.create_join_token(request)
        save(issued.token)
    if output is not Format.TABLE:
        dump(issued.model_dump(mode="json", exclude={"token"} if save_to else None), output)
        return
    note(f"Join token {issued.id} expires at {cell(issued.expires_at)}. With the cluster's kubeconfig, run:")
    say(_agent_command(issued, name, save_to))
    if not issued.auto_approve and not issued.rejoin:
        note(f"Then admit the cluster: cluster-registry clusters approve {name or 'NAME'}")


def _agent_command(issued: IssuedJoinToken, name: str | None, token_file: Path | None) -> str:
    """The token goes in a file or a variable, since any user of a machine can read a process's arguments."""
    words = ["claims-agent", "run", "--registry", issued.registry, *(["--name", name] if name else [])]
    if token_file:
        return shlex.join([*words, "--join-token-file", str(token_file.absolute())])
    return f"CLAIMS_AGENT_JOIN_TOKEN={shlex.quote(issued.token)} {shlex.join(words)}"


@connected
def list_join_tokens(client: Client, output: Output = Format.TABLE) -> None:
    """List join tokens, without their secrets."""
    show_list(client.list_join_tokens(), output, COLUMNS, "join tokens")


@connected
def revoke(client: Client, token_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke a join token. Clusters that have joined with it stay."""
    client.delete_join_token(token_id)
    say(f"join token {token_id} revoked")
