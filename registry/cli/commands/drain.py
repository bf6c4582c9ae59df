"""`drain` and `undrain`: a NoExecute taint, with a preview before it and progress after it."""

import time
from collections.abc import Callable
from typing import Annotated

import typer

from registry.cli.commands.placements import DryRun, summarize
from registry.cli.connection import connected
from registry.cli.editing import update
from registry.cli.options import ClusterName
from registry.cli.output import Columns, Format, Output, Table, show, show_done
from registry.cli.placement_output import UNSATISFIED
from registry.cli.terminal import note
from registry.client import calls, placements
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.schema.clusters import Cluster, ClusterPatch
from registry.schema.errors import Conflict
from registry.schema.placement import Decision
from registry.schema.standing import DRAIN_TAINT, DrainPreview, Eviction, is_drain
from registry.schema.taints import Taint

_POLL_SECONDS = 0.5

_COLUMNS: Columns[Eviction] = {
    "PLACEMENT": lambda eviction: _key(eviction),
    "LEAVES": lambda eviction: eviction.leaves_at or "never",
    "TO": lambda eviction: summarize(_gained(eviction)),
    "SATISFIED": lambda eviction: eviction.satisfied,
    "MESSAGE": lambda eviction: eviction.message,
}


def register(app: typer.Typer) -> None:
    app.command()(drain)
    app.command()(undrain)


@connected
def drain(
    client: Client,
    name: ClusterName,
    dry_run: DryRun = False,
    wait: Annotated[bool, typer.Option(help="Follow the placements until they have left.")] = True,
    timeout: Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="Stop following after this.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show what would move off a cluster, taint it drain:NoExecute, and follow the move.

    Exits with 3 when a placement is left unsatisfied.
    """
    preview = client.send(placements.preview_drain(name))
    show(preview, output, lambda: _print_preview(preview))
    satisfied = all(eviction.satisfied for eviction in preview.evictions)
    if not dry_run:
        cluster = _edit_taints(client, name, lambda old: old if any(map(is_drain, old)) else [*old, DRAIN_TAINT])
        note(f"cluster {name} tainted {DRAIN_TAINT}")
        if wait:
            satisfied = _follow(client, cluster, preview, timeout)
    if not satisfied:
        raise typer.Exit(UNSATISFIED)


@connected
def undrain(client: Client, name: ClusterName, output: Output = Format.TABLE) -> None:
    """Let a drained cluster take work again. Replicas come back only with `placements rebalance`."""
    cluster = _edit_taints(client, name, lambda old: [taint for taint in old if not is_drain(taint)])
    show_done(cluster, output, f"cluster {name} undrained")


def _edit_taints(client: Client, name: str, change: Callable[[list[Taint]], list[Taint]]) -> Cluster:
    return update(
        client, calls.get_cluster(name), lambda old: calls.patch_cluster(name, ClusterPatch(taints=change(old.taints)))
    )


def _follow(client: Client, cluster: Cluster, preview: DrainPreview, timeout: float | None) -> bool:
    """Until all that can leave have left. Gives whether each of them was still satisfied."""
    started, satisfied = time.monotonic(), True
    leaving = {_key(each): each for each in preview.evictions if each.leaves_at}
    while True:
        preview = client.send(placements.preview_drain(cluster.name, min_revision=cluster.revision))
        listed = {_key(each): each for each in preview.evictions}
        for key in sorted(leaving.keys() - listed.keys()):
            satisfied &= _report(client, leaving[key], preview.revision)
        leaving = {key: each for key, each in listed.items() if each.leaves_at}
        if not leaving:
            staying = len(listed) + preview.unlisted
            note(f"cluster {cluster.name} drained" + (f"; placements still on it: {staying}" if staying else ""))
            return satisfied
        if timeout is not None and time.monotonic() - started >= timeout:
            raise Conflict(f"placements still leaving after {timeout:g} s: {len(leaving)}; the drain goes on")
        time.sleep(_POLL_SECONDS)
        if not any(map(is_drain, client.get_cluster(cluster.name, min_revision=cluster.revision).taints)):
            raise Conflict(f"cluster {cluster.name} was undrained meanwhile")


def _report(client: Client, eviction: Eviction, revision: int) -> bool:
    try:
        status = client.send(placements.get_placement(eviction.namespace, eviction.name, min_revision=revision)).status
    except RegistryError as error:
        if error.status != 404:
            raise
        note(f"{_key(eviction)} was deleted")
        return True
    where = ",".join(summarize(status.decisions)) or "no cluster"
    note(f"{_key(eviction)} is now on {where}" + ("" if status.satisfied else f"; not satisfied: {status.message}"))
    return status.satisfied


def _print_preview(preview: DrainPreview) -> None:
    if preview.evictions:
        Table(_COLUMNS).print(preview.evictions)
    if preview.unlisted:
        note(f"Placements not listed: {preview.unlisted}")
    elif not preview.evictions:
        note(f"No placement is on {preview.cluster}.")


def _gained(eviction: Eviction) -> list[Decision]:
    before = {each.cluster: each.replicas or 1 for each in eviction.before}
    gains = ((each, (each.replicas or 1) - before.get(each.cluster, 0)) for each in eviction.after)
    return [Decision(each.cluster, each.replicas and gain) for each, gain in gains if gain > 0]


def _key(eviction: Eviction) -> str:
    return f"{eviction.namespace}/{eviction.name}"
