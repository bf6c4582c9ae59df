"""`clusters elastic`: the nodes that an autoscaler can add to a cluster."""

from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import connected
from registry.cli.editing import edit_cluster
from registry.cli.files import prefix_errors, read_documents
from registry.cli.options import ClusterName, DryRun, Yes
from registry.cli.output import Format, Output, show_done
from registry.cli.previews import Review
from registry.cli.syntax import TaintEdit, parse_pairs, split_commas
from registry.client.clients import Client
from registry.schema.clusters import ClusterPatch
from registry.schema.errors import Invalid

Words = list[str] | None


@connected
def elastic(
    client: Client,
    name: ClusterName,
    max_nodes: Annotated[int | None, typer.Option(help="How many more nodes can be added.")] = None,
    allocatable: Annotated[Words, typer.Option(metavar="cpu=4,memory=16Gi", help="What a new node has free.")] = None,
    labels: Annotated[Words, typer.Option("--label", metavar="KEY=VALUE", help="Of a new node. Repeatable.")] = None,
    taints: Annotated[Words, typer.Option("--taint", metavar="KEY[=VALUE]:EFFECT", help="Repeatable.")] = None,
    file: Annotated[Path | None, typer.Option("--filename", "-f", help="Several pools; - is stdin.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the pools.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Say which nodes an autoscaler can add. This replaces the pools that were stated before."""
    by_flags = bool(max_nodes is not None or allocatable or labels or taints)
    if by_flags + (file is not None) + clear != 1 or (by_flags and (max_nodes is None or not allocatable)):
        raise typer.BadParameter("give either --max-nodes with --allocatable, or --filename, or --clear")
    if file:
        patch = _read_pools(file)
    elif clear:
        patch = ClusterPatch(elastic=None)
    else:
        pool = {
            "labels": parse_pairs(split_commas(labels)),
            "taints": TaintEdit.parse(split_commas(taints)).apply([], overwrite=False),
            "allocatable": parse_pairs(split_commas(allocatable)),
            "maxNodes": max_nodes,
        }
        patch = ClusterPatch.model_validate({"elastic": [pool]})
    cluster = edit_cluster(client, name, lambda _: patch, Review(client, dry_run, yes, output))
    show_done(cluster, output, f"cluster {name} elastic pools {'set' if patch.elastic else 'cleared'}")


def _read_pools(file: Path) -> ClusterPatch:
    """Each document is a pool, a list of pools, or has such a list under `elastic`."""
    documents = read_documents(file)
    with prefix_errors(file):
        pools: list[Any] = []
        for document in documents:
            listed = document.get("elastic", document) if isinstance(document, dict) else document
            pools += listed if isinstance(listed, list) else [listed]
        if not pools:
            raise Invalid("it holds no pool; to remove them all, give --clear")
        return ClusterPatch.model_validate({"elastic": pools}, by_name=False)
