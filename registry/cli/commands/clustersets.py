"""`clustersets`: groups of clusters, on which permissions are granted."""

from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.editing import find, update
from registry.cli.listing import Watch, follow
from registry.cli.options import Name
from registry.cli.output import Columns, Format, Output, print_fields, show, show_done, show_list
from registry.cli.syntax import parse_pairs, split_commas
from registry.cli.terminal import say
from registry.client import calls
from registry.client.call import Call
from registry.client.clients import Client
from registry.schema.clusters import ClusterSet, ClusterSetSpec

COLUMNS: Columns[ClusterSet] = {
    "NAME": lambda cluster_set: cluster_set.name,
    "LABELS": lambda cluster_set: cluster_set.labels,
    "DESCRIPTION": lambda cluster_set: cluster_set.description,
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Group clusters into sets.", no_args_is_help=True)
    group.command("list")(list_cluster_sets)
    group.command()(describe)
    group.command("set")(set_cluster_set)
    group.command()(remove)
    app.add_typer(group, name="clustersets")


@connected
def list_cluster_sets(client: Client, watch: Watch = False, output: Output = Format.TABLE) -> None:
    """List cluster sets."""
    if watch:
        follow(client, calls.cluster_sets(), output, COLUMNS)
    else:
        show_list(client.list_cluster_sets(), output, COLUMNS, "cluster sets")


@connected
def describe(client: Client, name: Name, output: Output = Format.TABLE) -> None:
    """Show one cluster set."""
    found = client.get_cluster_set(name)
    fields = {"Name": found.name, "Description": found.description, "Labels": found.labels}
    show(found, output, lambda: print_fields(fields))


@connected
def set_cluster_set(
    client: Client,
    name: Name,
    description: str | None = None,
    labels: Annotated[list[str] | None, typer.Option("--label", metavar="KEY=VALUE|KEY-", help="Repeatable.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Create a cluster set, or update the given fields."""
    changes = parse_pairs(split_commas(labels), removals=True)

    def put(old: ClusterSet | ClusterSetSpec) -> Call[ClusterSet]:
        merged = {key: value for key, value in (old.labels | changes).items() if value is not None}
        spec = ClusterSetSpec(description=old.description if description is None else description, labels=merged)
        return calls.put_cluster_set(name, spec)

    if find(client, calls.get_cluster_set(name)):
        show_done(update(client, calls.get_cluster_set(name), put), output, f"cluster set {name} updated")
    else:
        show_done(client.send(put(ClusterSetSpec())), output, f"cluster set {name} created")


@connected
def remove(client: Client, name: Name) -> None:
    """Remove an empty cluster set."""
    client.delete_cluster_set(name)
    say(f"cluster set {name} removed")
