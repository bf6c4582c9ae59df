"""Declaring clusters from files. Every file is read and checked before anything is sent."""

from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import Connection, with_connection_flags
from registry.cli.files import prefix_errors
from registry.cli.output import Format, Output, dump, show_done
from registry.cli.terminal import note, progress
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.schema.clusters import ClusterImport, ClusterSetSpec, DeclaredCluster, ImportResult
from registry.schema.errors import TooLarge
from registry.schema.limits import MAX_IMPORT_BODY_BYTES, MAX_IMPORT_ITEMS, MIB
from registry.schema.names import check_dns_label

_COUNTS = ("created", "updated", "unchanged")


@with_connection_flags
def import_clusters(
    flags: dict[str, Any],
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE", help="YAML or JSON; - is stdin.")] = None,
    more_files: Annotated[list[Path] | None, typer.Option("--filename", "-f", help="The same, as in kubectl.")] = None,
    cluster_set: Annotated[str | None, typer.Option(help="The set for clusters that name none.")] = None,
    keep_sets: Annotated[
        bool,
        typer.Option("--keep-sets", help="Take sets from the other inventory, and create any set that is missing."),
    ] = False,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_IMPORT_ITEMS, help="Send this many at a time; only each batch is all or nothing."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would be sent, with no registry.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Declare clusters that have no agent, all or nothing.

    Reads the registry's own form, and what kubectl prints for ClusterProfiles, Open Cluster Management's
    ManagedClusters and Karmada's Clusters.
    """
    from registry.cli.fleet_files import read_fleet_files  # Builds models that no other command needs.

    paths = [*(files or ()), *(more_files or ())]
    if not paths:
        raise typer.BadParameter("name a file, or - for standard input")
    clusters = read_fleet_files(paths, keep_sets)
    if cluster_set is not None:
        with prefix_errors("--cluster-set"):
            check_dns_label(cluster_set)
        clusters = [c if c.cluster_set else c.replace(cluster_set=cluster_set) for c in clusters]
    if dry_run:
        items = [{"name": cluster.name} | cluster.model_dump(mode="json", exclude_unset=True) for cluster in clusters]
        dump({"items": items}, Format.YAML if output is Format.TABLE else output)
        return
    batches = _batches(clusters, batch_size or len(clusters))
    with Connection.resolve(flags).client() as client:
        if keep_sets:
            _create_missing_sets(client, clusters)
        result = _send(client, batches)
    show_done(result, output, ", ".join(f"{getattr(result, count)} {count}" for count in _COUNTS))


def _batches(clusters: list[DeclaredCluster], size: int) -> list[ClusterImport]:
    limit = f"one import holds at most {MAX_IMPORT_ITEMS} clusters and {MAX_IMPORT_BODY_BYTES // MIB} MiB"
    too_large = TooLarge(f"{limit}; give a --batch-size under {size} to send these in parts")
    if size > MAX_IMPORT_ITEMS:
        raise too_large
    batches = [ClusterImport(items=clusters[start : start + size]) for start in range(0, len(clusters), size)]
    if any(len(batch.model_dump_json(exclude_unset=True).encode()) > MAX_IMPORT_BODY_BYTES for batch in batches):
        raise too_large
    return batches


def _create_missing_sets(client: Client, clusters: list[DeclaredCluster]) -> None:
    existing = {cluster_set.name for cluster_set in client.list_cluster_sets().items}
    for name in sorted({cluster.cluster_set for cluster in clusters if cluster.cluster_set} - existing):
        client.put_cluster_set(name, ClusterSetSpec())
        note(f"cluster set {name} created")


def _send(client: Client, batches: list[ClusterImport]) -> ImportResult:
    results: list[ImportResult] = []
    try:
        with progress("Importing", sum(len(batch.items) for batch in batches)) as advance:
            for batch in batches:
                results.append(client.import_clusters(batch))
                advance(len(batch.items))
    except RegistryError:
        if results:
            note(f"warning: the first {len(results) * len(batches[0].items)} clusters were imported; repeating is safe")
        raise
    return results[-1].replace(**{count: sum(getattr(result, count) for result in results) for count in _COUNTS})
