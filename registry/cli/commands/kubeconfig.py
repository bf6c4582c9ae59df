"""`kubeconfig`: point kubectl, or any Kubernetes client, at the registry or through it at a member."""

from typing import Annotated, Any

import typer

from registry.cli.connection import Connection, with_connection_flags
from registry.cli.kubeconfig import kubeconfig_of, with_token_read
from registry.cli.options import complete_cluster
from registry.cli.output import Format, dump
from registry.schema.errors import Invalid
from registry.schema.names import DEFAULT_CLUSTER_SET


def register(app: typer.Typer) -> None:
    app.command()(kubeconfig)


@with_connection_flags
def kubeconfig(
    flags: dict[str, Any],
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="Reach this member's own API.", autocompletion=complete_cluster)
    ] = None,
    embed_token: Annotated[bool, typer.Option(help="Put the token in the kubeconfig, or only its file's path.")] = True,
) -> None:
    """Print a kubeconfig for the registry, or for a member through the gateway.

    It has this command's token. Without --cluster it reads ClusterProfiles and PlacementDecisions.
    """
    connection = with_token_read(Connection.resolve(flags))
    with connection.client() as client:
        caller = client.whoami()
        if cluster is not None and not client.get_cluster(cluster).gateway:
            raise Invalid(f"cluster {cluster} has no gateway: its agent must run with --enable gateway")
    if not connection.url.startswith("https:"):
        raise Invalid("kubectl sends no token over plain http; give the registry's https URL in --registry")
    # In the registry's own API, the namespaces are cluster sets.
    reached, default = (caller.namespaces, "default") if cluster else (caller.cluster_sets, DEFAULT_CLUSTER_SET)
    namespace = min(reached) if reached and default not in reached else None
    dump(kubeconfig_of(connection, embed_token=embed_token, namespace=namespace, member=cluster), Format.YAML)
