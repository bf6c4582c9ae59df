"""`services`: who exports what, and where exports disagree."""

from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.listing import Watch, follow, show_all
from registry.cli.options import AllNamespaces, Name, Namespace, NamespaceFilter, complete_cluster
from registry.cli.output import Columns, Format, Output, Table, print_fields, show
from registry.cli.terminal import say
from registry.client import services as calls
from registry.client.clients import Client
from registry.schema.names import DEFAULT_CLUSTER_SET
from registry.schema.services import Exporter, MultiClusterService

COLUMNS: Columns[MultiClusterService] = {
    "SET": lambda service: service.cluster_set,
    "NAMESPACE": lambda service: service.namespace,
    "NAME": lambda service: service.name,
    "TYPE": lambda service: service.type,
    "PORTS": lambda service: list(service.ports),
    "EXPORTERS": lambda service: [each.cluster + _remark(each) for each in service.exports],
    "CONFLICTS": lambda service: [each.reason for each in service.conflicts],
}
_EXPORT_COLUMNS: Columns[Exporter] = {
    "CLUSTER": lambda export: export.cluster,
    "SINCE": lambda export: export.since,
    "ADDRESSING": lambda export: export.addressing,
    "READY": lambda export: _readiness([export]),
    "EXPIRED": lambda export: export.expired,
    "PORTS-LEFT-OUT": lambda export: list(export.left_out_ports),
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="See the services that members export.", no_args_is_help=True)
    group.command("list")(list_services)
    group.command()(describe)
    app.add_typer(group, name="services")


@connected
def list_services(
    client: Client,
    namespace: NamespaceFilter = None,
    everywhere: AllNamespaces = False,
    cluster_set: Annotated[str | None, typer.Option(help="By default, all.")] = None,
    cluster: Annotated[str | None, typer.Option(help="Only what it exports.", autocompletion=complete_cluster)] = None,
    conflicts: Annotated[bool, typer.Option("--conflicts", help="Only where exports disagree.")] = False,
    watch: Watch = False,
    output: Output = Format.TABLE,
) -> None:
    """List exported services."""
    namespace = None if everywhere else namespace
    wanted = calls.services(cluster_set=cluster_set, namespace=namespace, cluster=cluster, conflicted=conflicts or None)
    if watch:
        follow(client, wanted, output, COLUMNS)
    else:
        columns = {**COLUMNS, "READY": lambda service: _readiness(list(service.exports))}
        show_all(client, wanted.listing, output, columns, "services")


@connected
def describe(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    cluster_set: str = DEFAULT_CLUSTER_SET,
    output: Output = Format.TABLE,
) -> None:
    """Show one service, its exporters and its conflicts."""
    service = client.get_service(cluster_set, namespace, name)
    show(service, output, lambda: _print(service))


def _print(service: MultiClusterService) -> None:
    print_fields(
        {
            "Name": f"{service.name}.{service.namespace}.svc.clusterset.local",
            "Cluster set": service.cluster_set,
            "Type": service.type,
            "Ports": list(service.ports),
            "IP families": list(service.ip_families),
            "Session affinity": service.session_affinity,
            "Traffic policy": service.internal_traffic_policy,
            "Distribution": service.traffic_distribution,
            "Labels": service.labels,
            "Annotations": service.annotations,
            "Conflicts": [f"{each.reason}: {each.message}" for each in service.conflicts],
        }
    )
    say("Exports, oldest first:")
    Table(_EXPORT_COLUMNS, indent="  ").print(service.exports)


def _remark(export: Exporter) -> str:
    return "(expired)" if export.expired else "(left-out)" if export.all_ports_left_out else ""


def _readiness(exports: list[Exporter]) -> str:
    ready = sum(each.ready_endpoints or 0 for each in exports if not (each.expired or each.all_ports_left_out))
    return f"{ready}/{sum(each.endpoints or 0 for each in exports)}"
