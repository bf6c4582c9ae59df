"""Reading clusters."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from registry.cli.connection import connected
from registry.cli.listing import Watch, follow, show_all
from registry.cli.options import ClaimSelector, ClusterName, Selector
from registry.cli.output import Columns, Format, Output, Table, age, print_fields, show
from registry.cli.syntax import split_commas
from registry.cli.terminal import say
from registry.client import calls
from registry.client.clients import Client
from registry.schema.clusters import Cluster, Condition, Health, Membership
from registry.schema.names import REGION_LABEL
from registry.schema.quantities import parse_quantity

_SHOWN_CLAIM_LENGTH = 200


def _capacity_column(resource: str, unit: int, suffix: str = "") -> Callable[[Cluster], str | None]:
    """Free over allocatable, rounded down to tenths."""

    def amount(quantities: dict[str, str]) -> str:
        if resource not in quantities:
            return "-"
        return f"{parse_quantity(quantities[resource]) // (100 * unit) / 10:.1f}".removesuffix(".0") + suffix

    def column(cluster: Cluster) -> str | None:
        both = amount(cluster.resources.available), amount(cluster.resources.allocatable)
        return None if both == ("-", "-") else "/".join(both)

    return column


def _label(key: str) -> Callable[[Cluster], str | None]:
    return lambda cluster: cluster.labels.get(key)


COLUMNS: Columns[Cluster] = {
    "NAME": lambda cluster: cluster.name,
    "SET": lambda cluster: cluster.cluster_set,
    "MEMBERSHIP": lambda cluster: cluster.membership,
    "HEALTH": lambda cluster: cluster.health,
    "REGION": _label(REGION_LABEL),
    "VERSION": lambda cluster: cluster.kubernetes_version,
    "FREE-CPU": _capacity_column("cpu", 1),
    "FREE-MEMORY": _capacity_column("memory", 2**30, "Gi"),
    "TAINTS": lambda cluster: cluster.taints,
}

_CONDITION_COLUMNS: Columns[Condition] = {
    "TYPE": lambda condition: condition.type,
    "STATUS": lambda condition: condition.status,
    "FOR": lambda condition: age(condition.last_transition_time),
    "REASON": lambda condition: condition.reason,
    "MESSAGE": lambda condition: condition.message,
}


@connected
def list_clusters(
    client: Client,
    selector: Selector = None,
    claim_selector: ClaimSelector = None,
    cluster_set: Annotated[str | None, typer.Option(help="Only this set's.")] = None,
    membership: Membership | None = None,
    health: Health | None = None,
    show_labels: Annotated[bool, typer.Option("--show-labels", help="Add a column of all labels.")] = False,
    label_columns: Annotated[
        list[str] | None, typer.Option("--label-columns", "-L", metavar="KEY", help="Add a column for this label.")
    ] = None,
    watch: Watch = False,
    output: Output = Format.TABLE,
) -> None:
    """List clusters."""
    columns = {**COLUMNS, **{key: _label(key) for key in split_commas(label_columns)}}
    if show_labels:
        columns["LABELS"] = lambda cluster: cluster.labels
    clusters = calls.clusters(
        label_selector=selector,
        claim_selector=claim_selector,
        cluster_set=cluster_set,
        membership=membership,
        health=health,
    )
    if watch:
        follow(client, clusters, output, columns)
    else:
        show_all(client, clusters.listing, output, columns, "clusters")


@connected
def describe(client: Client, name: ClusterName, output: Output = Format.TABLE) -> None:
    """Show all that is known of one cluster."""
    cluster = client.get_cluster(name)
    show(cluster, output, lambda: _print_cluster(cluster))


def _print_cluster(cluster: Cluster) -> None:
    print_fields(
        {
            "Name": cluster.name,
            "Id": cluster.id,
            "Cluster set": cluster.cluster_set,
            "Source": cluster.source,
            "Membership": cluster.membership,
            "Health": cluster.health,
            "Last seen": cluster.last_seen and f"{age(cluster.last_seen)} ago",
            "Created": cluster.created_at,
            "Kubernetes": cluster.kubernetes_version,
            "Served APIs": len(cluster.apis) or None,
            "Endpoint": cluster.endpoint and cluster.endpoint.server,
            "Key": cluster.key_thumbprint,
            "Labels": {
                key: f"{value} (reported)" if key in cluster.reported_labels else value
                for key, value in cluster.labels.items()
            },
            "Annotations": _shortened(cluster.annotations),
            "Claims": _shortened(cluster.claims),
            "Taints": cluster.taints,
        }
    )
    allocatable, available = cluster.resources.allocatable, cluster.resources.available
    resource_columns: Columns[str] = {"NAME": str, "ALLOCATABLE": allocatable.get, "AVAILABLE": available.get}
    _print_section("Resources", resource_columns, sorted(allocatable | available))
    _print_section("Conditions", _CONDITION_COLUMNS, cluster.conditions)


def _print_section(title: str, columns: Columns[Any], items: list[Any]) -> None:
    if items:
        say(f"{title}:")
        Table(columns, indent="  ").print(items)


def _shortened(values: dict[str, str]) -> dict[str, str]:
    return {
        key: value if len(value) <= _SHOWN_CLAIM_LENGTH else f"{value[:_SHOWN_CLAIM_LENGTH]}... (-o yaml shows all)"
        for key, value in values.items()
    }
