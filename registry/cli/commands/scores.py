"""`scores`: numbers for clusters, which placements can prefer."""

from pathlib import Path
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.files import prefix_errors
from registry.cli.listing import show_all
from registry.cli.options import AllNamespaces, Name, Namespace, NamespaceFilter, duration_option
from registry.cli.output import Columns, Format, Output, Table, age, show
from registry.cli.printed import read_spec
from registry.cli.syntax import parse_pairs
from registry.cli.terminal import note, say
from registry.client import scores as calls
from registry.client.clients import Client
from registry.schema.base import time_text
from registry.schema.scores import Score, ScoreSpec

COLUMNS: Columns[Score] = {
    "NAMESPACE": lambda score: score.namespace,
    "NAME": lambda score: score.name,
    "VALUES": lambda score: len(score.values),
    "EXPIRED": lambda score: score.expired,
    "UPDATED": lambda score: age(score.updated_at),
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Publish numbers that placements can prefer.", no_args_is_help=True)
    group.command("list")(list_scores)
    for command in (put, describe, remove):
        group.command()(command)
    app.add_typer(group, name="scores")


@connected
def list_scores(
    client: Client, namespace: NamespaceFilter = None, everywhere: AllNamespaces = False, output: Output = Format.TABLE
) -> None:
    """List published scores."""
    show_all(client, calls.list_scores(None if everywhere else namespace), output, COLUMNS, "scores")


@connected
def put(
    client: Client,
    name: Name,
    values: Annotated[list[str] | None, typer.Argument(metavar="CLUSTER=NUMBER...")] = None,
    file: Annotated[
        Path | None, typer.Option("--filename", "-f", help="{values, ttlSeconds} in YAML or JSON; - is stdin.")
    ] = None,
    ttl: Annotated[int | None, duration_option("How long the values count, such as 15m. Default: for ever.")] = None,
    namespace: Namespace = "default",
    output: Output = Format.TABLE,
) -> None:
    """Create a score, or replace all its values."""
    if bool(values) == bool(file):
        raise typer.BadParameter("give either CLUSTER=NUMBER or --filename")
    spec = _read_spec(file, name, namespace) if file else ScoreSpec(values=_numbers(values or []))
    score = client.put_score(namespace, name, spec.values, ttl_seconds=spec.ttl_seconds if ttl is None else ttl)
    if left_out := len(spec.values) - len(score.values):
        note(f"warning: {left_out} of the values were left out, as this token reaches no cluster of that name")
    show(score, output, lambda: say(f"score {namespace}/{name} stored"))


@connected
def describe(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Show a score's values."""
    score = client.get_score(namespace, name)
    show(score, output, lambda: _print_values(score))


@connected
def remove(client: Client, name: Name, namespace: Namespace = "default") -> None:
    """Remove a score. Nothing moves."""
    client.delete_score(namespace, name)
    say(f"score {namespace}/{name} removed")


def _read_spec(file: Path, name: str, namespace: str) -> ScoreSpec:
    document = read_spec(file, "Score", name, namespace)
    with prefix_errors(file):
        return ScoreSpec.model_validate(document, by_name=False)


def _numbers(words: list[str]) -> dict[str, float]:
    numbers = {}
    for cluster, text in parse_pairs(words).items():
        with prefix_errors(cluster):
            numbers[cluster] = float(text)
    return numbers


def _print_values(score: Score) -> None:
    columns: Columns[str] = {"CLUSTER": str, "VALUE": lambda cluster: repr(score.values[cluster]).removesuffix(".0")}
    Table(columns).print(sorted(score.values))
    if score.expires_at:
        note(f"{'Expired' if score.expired else 'Expires'} at {time_text(score.expires_at)}.")
