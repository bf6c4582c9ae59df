"""Shows what a write would do: in its place with `--dry-run`, and before it when a person is at the terminal."""

import sys
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import typer

from registry.cli.output import Columns, Format, Table, first_few, show
from registry.cli.placement_output import UNSATISFIED, summarize
from registry.cli.terminal import note, say
from registry.client import previews
from registry.client.call import Call
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.schema.errors import Conflict
from registry.schema.placement import Decision
from registry.schema.previews import DRY_RUN, PlacementChange, Preview, Unlisted, WorkOnCluster

OLD_AGENT_WARNING = "An agent of 0.1.0 deletes the volumes instead: upgrade it first."

_SHOWN_CLUSTERS = 8


def should_ask(yes: bool) -> bool:
    """Whether a person can see a question and answer it. A script is never asked, and makes no request for it."""
    return not yes and all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def confirm(question: str) -> None:
    # Typer would print a part of the question on stdout, which may be a pipe.
    with redirect_stdout(sys.stderr):
        if not typer.confirm(question):
            raise Conflict("nothing was changed")


def fetch_preview(client: Client, call: Call[Preview]) -> Preview | None:
    """None if the registry is too old to have previews. It refuses what it does not know, so it has stored nothing."""
    try:
        return client.send(call)
    except RegistryError as error:
        unknown_route = error.status in (404, 405) and DRY_RUN not in call.params
        if unknown_route or error.detail == f"{DRY_RUN}: unknown query parameter":
            return None
        raise


def require_preview(client: Client, call: Call[Preview]) -> Preview:
    if (preview := fetch_preview(client, call)) is None:
        raise Conflict("this registry is too old for --dry-run; upgrade it first. Nothing was changed")
    return preview


@dataclass(frozen=True)
class Review:
    """The step before a write. It returns if the write is to go ahead, and otherwise ends the command."""

    client: Client
    dry_run: bool = False
    yes: bool = False
    output: Format = Format.TABLE
    placement: tuple[str, str] | None = None
    """The namespace and name of the placement that is put. A dry run exits with 3 if that would not be met."""
    deletes_volumes: bool = False

    def write(self, call: Call[Any]) -> None:
        self.preview(previews.dry_run(call))

    def preview(self, call: Call[Preview]) -> None:
        if self.dry_run:
            self._show(require_preview(self.client, call))
        elif should_ask(self.yes) and (preview := fetch_preview(self.client, call)):
            confirm_removals(preview, deletes_volumes=self.deletes_volumes)

    def _show(self, preview: Preview) -> None:
        show(preview, self.output, lambda: print_preview(preview, deletes_volumes=self.deletes_volumes))
        note("Dry run: nothing was changed.")
        unmet = any((each.namespace, each.name) == self.placement and not each.satisfied for each in preview.placements)
        raise typer.Exit(UNSATISFIED if unmet else 0)


def confirm_removals(preview: Preview, *, deletes_volumes: bool = False) -> None:
    unlisted = preview.unlisted or Unlisted()
    removes = preview.removals or unlisted.removals
    if removes or preview.orphaned or unlisted.orphaned:
        with redirect_stdout(sys.stderr):
            print_preview(preview, deletes_volumes=deletes_volumes)
        confirm(f"This {'removes running work' if removes else 'leaves running work unmanaged'}. Go on?")


_PLACEMENT_COLUMNS: Columns[PlacementChange] = {
    "PLACEMENT": lambda change: f"{change.namespace}/{change.name}",
    "BEFORE": lambda change: summarize(_changed_first(change.before, change.after)),
    "AFTER": lambda change: summarize(_changed_first(change.after, change.before)),
    "SATISFIED": lambda change: change.satisfied,
}


def print_preview(preview: Preview, *, deletes_volumes: bool = False, say_if_nothing: bool = True) -> None:
    if preview.placements:
        Table(_PLACEMENT_COLUMNS).print(preview.placements)
    for heading, entries in (
        ("REMOVED FROM", preview.removals),
        ("PROTECTED, SO KEPT ON", preview.protected),
        ("LEFT UNMANAGED ON", preview.orphaned),
    ):
        if entries:
            say()
            _print_works(heading, entries, preview.volumes)
    if any(f"{each.namespace}/{each.work}" in preview.volumes for each in preview.removals):
        fate = "are deleted too, unless they are marked to be kept" if deletes_volumes else "stay where they are"
        note(f"The volumes {fate}.")
        if not deletes_volumes:
            note(OLD_AGENT_WARNING)
    if unlisted := preview.unlisted:
        note(
            f"Not listed: {unlisted.placements} placements, of which {unlisted.unsatisfied} would not be met; "
            f"{unlisted.removals} removals; {unlisted.orphaned} left unmanaged"
            + (f"; {unlisted.protected} protected." if unlisted.protected else ".")
        )
    elif say_if_nothing and not (preview.placements or preview.removals or preview.protected or preview.orphaned):
        note("Nothing would move, and nothing would be deleted.")


def _changed_first(decisions: list[Decision], others: list[Decision]) -> list[Decision]:
    """Only the first few are shown."""
    same = {(each.cluster, each.replicas) for each in others}
    return sorted(decisions, key=lambda each: ((each.cluster, each.replicas) in same, each.cluster))


def _print_works(heading: str, entries: list[WorkOnCluster], volumes: dict[str, list[str]]) -> None:
    clusters: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        clusters[f"{entry.namespace}/{entry.work}"].append(entry.cluster)

    shown = {work: first_few(names, _SHOWN_CLUSTERS) for work, names in clusters.items()}
    columns: Columns[str] = {"WORK": str, heading: shown.get, "VOLUMES": volumes.get}
    Table(columns).print(clusters)
