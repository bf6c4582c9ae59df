"""`convert`: another tool's policies as documents."""

from pathlib import Path
from typing import Annotated

import typer

from registry.cli.output import Format, dump
from registry.cli.terminal import note, say
from registry.schema.errors import Invalid


def register(app: typer.Typer) -> None:
    app.command()(convert)


def convert(
    paths: Annotated[
        list[Path],
        typer.Option("-f", "--filename", metavar="PATH", help="Policies and manifests: a file, a directory or -."),
    ],
    namespace: Annotated[
        str, typer.Option("-n", "--namespace", help="For objects that name none, and for cluster-scoped policies.")
    ] = "default",
    adopt: Annotated[bool, typer.Option("--adopt", help="Have every work take over objects that exist.")] = False,
) -> None:
    """Print Open Cluster Management's, Karmada's or KubeFleet's policies as documents that `sync` reads."""
    from registry.cli.conversion import converter
    from registry.cli.conversion.inputs import read_inputs

    conversion = converter.convert(read_inputs(paths, namespace), adopt=adopt)
    if not conversion.documents:
        for line in conversion.other_notes:
            note(f"warning: {line}")
        raise Invalid("found no placement, propagation policy, ManifestWorkReplicaSet, cluster or set to convert")
    _print_notes(conversion.other_notes)
    for document, notes in conversion.documents:
        say("---")
        _print_notes(notes)
        dump(document.model_dump(mode="json"), Format.YAML)


def _print_notes(notes: list[str]) -> None:
    for line in notes:
        note(f"warning: {line}")
        say(f"# {line}")
