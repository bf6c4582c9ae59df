"""The fields of a cluster that an admin sets: labels, annotations, taints, the endpoint and the cluster set."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.editing import edit_cluster
from registry.cli.files import read_certificates
from registry.cli.options import ClusterName, DryRun, Yes
from registry.cli.output import Format, Output, show_done
from registry.cli.previews import Review
from registry.cli.syntax import TaintEdit, parse_pairs
from registry.cli.terminal import note
from registry.client.clients import Client
from registry.schema.base import quote
from registry.schema.clusters import ClusterPatch, Endpoint, EndpointPatch
from registry.schema.errors import Conflict

Pairs = Annotated[list[str], typer.Argument(metavar="KEY=VALUE|KEY-")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Allow replacing a value.")]


@connected
def label(
    client: Client,
    name: ClusterName,
    pairs: Pairs,
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Set labels with KEY=VALUE, and remove them with KEY-."""
    changes = parse_pairs(pairs, removals=True)
    review = Review(client, dry_run, yes, output)
    cluster = edit_cluster(
        client, name, lambda old: ClusterPatch(labels=_checked("label", old.labels, changes, overwrite)), review
    )
    for key, value in changes.items():
        if value is None and key in cluster.labels:
            note(f"warning: the cluster itself reports {key}={cluster.labels[key]}, which stays")
    show_done(cluster, output, f"cluster {name} labeled")


@connected
def annotate(
    client: Client, name: ClusterName, pairs: Pairs, overwrite: Overwrite = False, output: Output = Format.TABLE
) -> None:
    """Set annotations with KEY=VALUE, and remove them with KEY-."""
    changes = parse_pairs(pairs, removals=True)
    cluster = edit_cluster(
        client, name, lambda old: ClusterPatch(annotations=_checked("annotation", old.annotations, changes, overwrite))
    )
    show_done(cluster, output, f"cluster {name} annotated")


@connected
def taint(
    client: Client,
    name: ClusterName,
    taints: Annotated[list[str], typer.Argument(metavar="KEY[=VALUE]:EFFECT[-]")],
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Add taints with KEY[=VALUE]:EFFECT, and remove them with KEY:EFFECT- or KEY-."""
    edit = TaintEdit.parse(taints)
    review = Review(client, dry_run, yes, output)
    cluster = edit_cluster(
        client, name, lambda old: ClusterPatch(taints=edit.apply(old.taints, overwrite=overwrite)), review
    )
    show_done(cluster, output, f"cluster {name} {'tainted' if edit.additions else 'untainted'}")


@connected
def endpoint(
    client: Client,
    name: ClusterName,
    server: Annotated[str | None, typer.Argument(metavar="URL")] = None,
    certificate_authority: Annotated[Path | None, typer.Option(metavar="FILE", help="That server's CA, PEM.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the endpoint.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Say how others reach the cluster's API server."""
    if clear == (server is not None) or (clear and certificate_authority):
        raise typer.BadParameter("give either the API server's URL or --clear")
    patch = None
    if server is not None:
        data = b64encode(read_certificates(certificate_authority).encode()).decode() if certificate_authority else None
        patch = EndpointPatch(**dict(Endpoint(server=server, certificate_authority_data=data)))
    cluster = client.patch_cluster(name, ClusterPatch(endpoint=patch))
    show_done(cluster, output, f"cluster {name} endpoint {'cleared' if clear else 'set'}")


@connected
def move(
    client: Client,
    name: ClusterName,
    cluster_set: Annotated[str, typer.Argument(metavar="SET")],
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Move a cluster to another cluster set, which changes its identity's subject and who may use it."""
    patch = ClusterPatch(cluster_set=cluster_set)
    cluster = edit_cluster(client, name, lambda _: patch, Review(client, dry_run, yes, output))
    show_done(cluster, output, f"cluster {name} moved to cluster set {cluster_set}")


def _checked(
    noun: str, old: Mapping[str, str], changes: dict[str, str | None], overwrite: bool
) -> dict[str, str | None]:
    for key, value in changes.items():
        if value is None and key not in old:
            note(f"warning: the cluster has no {noun} {quote(key)}")
        elif value is not None and old.get(key, value) != value and not overwrite:
            raise Conflict(f"{noun} {quote(key)} is already {quote(old[key])}; give --overwrite to replace it")
    return changes
