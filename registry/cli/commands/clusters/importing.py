"""Declaring clusters from files. Every file is read and checked before anything is sent."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import Connection, with_connection_flags
from registry.cli.files import blame, read_documents
from registry.cli.output import Format, Output, dump, show_done
from registry.cli.terminal import note, progress
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.schema.base import quote
from registry.schema.clusters import ClusterImport, ClusterSetSpec, DeclaredCluster, ImportResult
from registry.schema.errors import Invalid, TooLarge
from registry.schema.limits import MAX_IMPORT_BODY_BYTES, MAX_IMPORT_ITEMS, MIB
from registry.schema.names import check_dns_label

_COUNTS = ("created", "updated", "unchanged")
_SHOWN_WARNINGS = 20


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
    paths = [*(files or ()), *(more_files or ())]
    if not paths:
        raise typer.BadParameter("name a file, or - for standard input")
    clusters = _read_clusters(paths, keep_sets)
    if cluster_set is not None:
        with blame("--cluster-set"):
            check_dns_label(cluster_set)
        clusters = [c if c.cluster_set else c.replace(cluster_set=cluster_set) for c in clusters]
    if dry_run:
        items = [cluster.model_dump(mode="json", exclude_unset=True) for cluster in clusters]
        dump({"items": items}, Format.YAML if output is Format.TABLE else output)
        return
    batches = _batches(clusters, batch_size or len(clusters))
    with Connection.resolve(flags).client() as client:
        if keep_sets:
            _create_missing_sets(client, clusters)
        result = _send(client, batches)
    show_done(result, output, ", ".join(f"{getattr(result, count)} {count}" for count in _COUNTS))


def _read_clusters(paths: list[Path], keep_sets: bool) -> list[DeclaredCluster]:
    from registry.cli.adoption import adopt  # Builds models that no other command needs.

    clusters: dict[str, DeclaredCluster] = {}
    warnings: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        with progress(f"Reading {path}"):
            documents = read_documents(path)
        with blame(path):
            items = list(_items(documents))
            if not items:
                raise Invalid("holds no clusters")
            for number, item in enumerate(items, 1):
                with blame(_describe(item, number)):
                    said: list[str] = []
                    if not isinstance(item, dict):
                        raise Invalid("expected a mapping, such as {name: geneva-1}")
                    if "kind" in item or "metadata" in item:
                        cluster = adopt(item, said.append, keep_set=keep_sets)
                    else:
                        cluster = DeclaredCluster.model_validate(item, by_name=False)
                    if clusters.setdefault(cluster.name, cluster) is not cluster:
                        raise Invalid("this name is given twice")
                for warning in dict.fromkeys(said):
                    warnings[warning].append(cluster.name)
    _print_warnings(warnings)
    return list(clusters.values())


def _items(documents: list[Any]) -> Iterator[Any]:
    """A document is a cluster, a sequence of them, or a list object."""
    for document in documents:
        if isinstance(document, list):
            yield from document
        elif not (isinstance(document, dict) and "items" in document):
            yield document
        elif not isinstance(items := document["items"] or [], list):
            raise Invalid("items must be a list")
        elif kind := str(document.get("kind", "")).removesuffix("List"):  # An API server may name it only here.
            common = {"apiVersion": document.get("apiVersion"), "kind": kind}
            yield from (common | item if isinstance(item, dict) else item for item in items)
        elif unknown := document.keys() - {"apiVersion", "kind", "metadata", "items"}:
            raise Invalid(f"unknown field {quote(min(unknown))} beside items")
        else:
            yield from items


def _describe(item: Any, number: int) -> str:
    match item:
        case {"name": str(name)} | {"metadata": {"name": str(name)}}:
            return f"cluster {quote(name)}"
    return f"item {number}"


def _print_warnings(warnings: dict[str, list[str]]) -> None:
    for warning, (first, *others) in list(warnings.items())[:_SHOWN_WARNINGS]:
        note(f"warning: {first}{f' and {len(others)} more' if others else ''}: {warning}")
    if len(warnings) > _SHOWN_WARNINGS:
        note(f"warning: and {len(warnings) - _SHOWN_WARNINGS} more warnings; --dry-run shows what is kept")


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
