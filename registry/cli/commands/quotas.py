"""`quotas`: how much of the fleet each namespace may reserve."""

from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.output import Columns, Format, Output, Table, show, show_list
from registry.cli.syntax import parse_pairs, split_commas
from registry.cli.terminal import note, say
from registry.client.clients import Client
from registry.schema.quotas import Quota, QuotaSpec

_Namespace = Annotated[str, typer.Argument(metavar="NAMESPACE")]

COLUMNS: Columns[Quota] = {
    "NAMESPACE": lambda quota: quota.namespace,
    "USED/HARD": lambda quota: {name: f"{used}/{quota.spec['hard'][name]}" for name, used in quota.status.used.items()},
    "CLUSTERSETS": lambda quota: quota.spec.get("clusterSets", "all"),
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Bound what a namespace reserves.", no_args_is_help=True)
    group.command("list")(list_quotas)
    for command in (put, describe, remove):
        group.command()(command)
    app.add_typer(group, name="quotas")


@connected
def list_quotas(client: Client, output: Output = Format.TABLE) -> None:
    """List quotas and their use."""
    show_list(client.list_quotas(), output, COLUMNS, "quotas")


@connected
def put(
    client: Client,
    namespace: _Namespace,
    hard: Annotated[list[str], typer.Option(metavar="cpu=200,memory=800Gi", help="The most that it may reserve.")],
    cluster_sets: Annotated[
        list[str] | None, typer.Option("--cluster-set", metavar="NAME", help="Count only these sets. Repeatable.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Create or replace a namespace's quota."""
    spec = QuotaSpec(hard=parse_pairs(split_commas(hard)), cluster_sets=split_commas(cluster_sets) or None)
    quota = client.put_quota(namespace, spec)
    show(quota, output, lambda: _print_quota(quota))


@connected
def describe(client: Client, namespace: _Namespace, output: Output = Format.TABLE) -> None:
    """Show a namespace's quota and its use."""
    quota = client.get_quota(namespace)
    show(quota, output, lambda: _print_quota(quota))


@connected
def remove(client: Client, namespace: _Namespace) -> None:
    """Remove a namespace's quota."""
    client.delete_quota(namespace)
    say(f"quota of namespace {namespace} removed")


def _print_quota(quota: Quota) -> None:
    columns: Columns[str] = {"RESOURCE": str, "USED": quota.status.used.get, "HARD": quota.spec["hard"].get}
    Table(columns).print(sorted(quota.status.used))
    if "clusterSets" in quota.spec:
        note(f"It counts only these cluster sets: {', '.join(quota.spec['clusterSets'])}")
