"""Reading clusters."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from registry.cli.commands.clusters.room import POOL_COLUMNS, PoolRow, brief, pool_rows, print_room, rounded
from registry.cli.connection import connected
from registry.cli.editing import find
from registry.cli.event_output import print_recent_events
from registry.cli.listing import Watch, follow, show_all
from registry.cli.options import ClaimSelector, ClusterName, Selector
from registry.cli.output import Columns, Format, Output, Table, age, print_fields, print_section, show
from registry.cli.syntax import split_commas
from registry.cli.terminal import note
from registry.client import calls
from registry.client.call import Reply
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.client.room import get_room
from registry.schema.clusters import Cluster, Condition, Health, Membership
from registry.schema.names import REGION_LABEL
from registry.schema.room import ClusterRoom

_SHOWN_CLAIM_LENGTH = 200


def _capacity_column(resource: str) -> Callable[[Cluster], str | None]:
    """Free over allocatable, rounded down to tenths."""

    def column(cluster: Cluster) -> str | None:
        both = rounded(cluster.resources.available, resource), rounded(cluster.resources.allocatable, resource)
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
    "FREE-CPU": _capacity_column("cpu"),
    "FREE-MEMORY": _capacity_column("memory"),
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
    pools: Annotated[bool, typer.Option("--pools", help="A row for each node pool, with its room.")] = False,
    watch: Watch = False,
    output: Output = Format.TABLE,
) -> None:
    """List clusters."""
    columns = {**COLUMNS, **{key: _label(key) for key in split_commas(label_columns)}}
    if show_labels:
        columns["LABELS"] = lambda cluster: cluster.labels
    filters: dict[str, Any] = {
        "label_selector": selector,
        "claim_selector": claim_selector,
        "cluster_set": cluster_set,
        "membership": membership,
        "health": health,
    }
    if pools:
        if watch or show_labels or label_columns:
            raise typer.BadParameter("--pools goes with neither --watch nor columns of labels")
        _list_pools(client, filters, output)
    elif watch:
        follow(client, calls.clusters(**filters), output, columns)
    else:
        if output is Format.TABLE:
            columns |= _room_columns(client, filters)
        show_all(client, calls.clusters(**filters).listing, output, columns, "clusters")


def _list_pools(client: Client, filters: dict[str, Any], output: Format) -> None:
    rooms = client.list_rooms(**filters)
    rows = [row for room in rooms.items for row in pool_rows(room)]
    table = Table[PoolRow]({"NAME": lambda row: row.cluster, **POOL_COLUMNS})
    show(rooms, output, lambda: table.print(rows) if rows else note("No pools found."))


def _room_columns(client: Client, filters: dict[str, Any]) -> dict[str, Callable[[Cluster], object]]:
    """Reserved and elastic room, if any of the clusters has some."""
    try:
        rooms = client.list_rooms(totals_only=True, **filters).items
    except RegistryError as error:
        if error.status != 404:  # A registry of 0.1.0 has no such route.
            raise
        return {}

    def column(amounts: dict[str, dict[str, str]]) -> Callable[[Cluster], object]:
        return lambda cluster: brief(amounts.get(cluster.name, {}))

    by_heading = {
        "RESERVED": {room.name: room.reserved for room in rooms if room.reserved},
        "ELASTIC": {room.name: room.elastic for room in rooms if room.elastic},
    }
    return {heading: column(amounts) for heading, amounts in by_heading.items() if amounts}


@connected
def describe(client: Client, name: ClusterName, output: Output = Format.TABLE) -> None:
    """Show all that is known of one cluster."""
    cluster = client.get_cluster(name)
    show(cluster, output, lambda: _print_cluster(cluster, find(client, get_room(name))))
    if output is Format.TABLE:
        _print_works(client, name)
        print_recent_events(client, "Cluster", name)


def _print_cluster(cluster: Cluster, room: Reply[ClusterRoom] | None) -> None:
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
            "Gateway": cluster.gateway,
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
    print_section("Resources", resource_columns, sorted(allocatable | available))
    if room:  # A registry of 0.1.0 has none.
        print_room(room.value)
    print_section("Conditions", _CONDITION_COLUMNS, cluster.conditions)


def _print_works(client: Client, name: str) -> None:
    # Imported here, so that `clusters list` does not load the models of works.
    from registry.cli.work_output import print_cluster_works
    from registry.client.works import list_cluster_works

    if find(client, list_cluster_works(name).where(limit=1)):  # A registry of 0.1.0 has no such list.
        print_cluster_works(client.list_cluster_works(name).items)


def _shortened(values: dict[str, str]) -> dict[str, str]:
    return {
        key: value if len(value) <= _SHOWN_CLAIM_LENGTH else f"{value[:_SHOWN_CLAIM_LENGTH]}... (-o yaml shows all)"
        for key, value in values.items()
    }
