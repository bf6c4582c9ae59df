"""`kubeconfig`: point kubectl, or any Kubernetes client, at the registry."""

from typing import Annotated, Any

import typer

from registry.cli.connection import Connection, with_connection_flags
from registry.cli.kubeconfig import kubeconfig_of, with_token_read
from registry.cli.output import Format, dump
from registry.schema.errors import Invalid
from registry.schema.names import DEFAULT_CLUSTER_SET


def register(app: typer.Typer) -> None:
    app.command()(kubeconfig)


@with_connection_flags
def kubeconfig(
    flags: dict[str, Any],
    embed_token: Annotated[bool, typer.Option(help="Put the token in the kubeconfig, or only its file's path.")] = True,
) -> None:
    """Print a kubeconfig for the registry.

    It reads ClusterProfiles and PlacementDecisions with this command's token.
    """
    connection = with_token_read(Connection.resolve(flags))
    with connection.client() as client:
        sets = client.whoami().cluster_sets
    if not connection.url.startswith("https:"):
        raise Invalid("kubectl sends no token over plain http; give the registry's https URL in --registry")
    namespace = min(sets) if sets and DEFAULT_CLUSTER_SET not in sets else None
    dump(kubeconfig_of(connection, embed_token=embed_token, namespace=namespace), Format.YAML)
