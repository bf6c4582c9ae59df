"""`drain` and `undrain`: a NoExecute taint, with a preview before it and progress after it."""

from collections.abc import Callable
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.editing import edit_cluster, find
from registry.cli.options import ClusterName, DryRun, Timeout
from registry.cli.output import Columns, Format, Output, Table, show, show_done
from registry.cli.placement_output import UNSATISFIED, summarize
from registry.cli.terminal import note
from registry.cli.waiting import poll
from registry.client import placements
from registry.client.clients import Client
from registry.schema.clusters import Cluster, ClusterPatch
from registry.schema.errors import Conflict
from registry.schema.placement import Decision
from registry.schema.standing import DRAIN_TAINT, DrainPreview, Eviction, is_drain
from registry.schema.taints import Taint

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
    timeout: Timeout = None,
    output: Output = Format.TABLE,
) -> None:
    """Move the placements off a cluster.

    It shows what would move, taints the cluster drain:NoExecute, and follows the move.
    Exits with 3 when a placement is left unsatisfied.
    """
    preview = client.preview_drain(name)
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
    return edit_cluster(client, name, lambda old: ClusterPatch(taints=change(old.taints)))


def _follow(client: Client, cluster: Cluster, first: DrainPreview, seconds: int | None) -> bool:
    """Wait until every placement that can leave has left. Returns whether all of them are still satisfied."""

    def read() -> tuple[DrainPreview, Cluster]:
        evictions = client.preview_drain(cluster.name, min_revision=cluster.revision)
        return evictions, client.get_cluster(cluster.name, min_revision=cluster.revision)

    leaving, satisfied = {_key(each): each for each in first.evictions if each.leaves_at}, True
    for preview, now in poll(read, seconds):
        listed = {_key(each): each for each in preview.evictions}
        for key in sorted(leaving.keys() - listed.keys()):
            satisfied &= _report(client, leaving[key], preview.revision)
        leaving = {key: each for key, each in listed.items() if each.leaves_at}
        if not leaving:
            staying = len(listed) + preview.unlisted
            note(f"cluster {cluster.name} drained" + (f"; placements still on it: {staying}" if staying else ""))
            return satisfied
        if not any(map(is_drain, now.taints)):
            raise Conflict(f"cluster {cluster.name} was undrained meanwhile")
    raise Conflict(f"placements still leaving after {seconds} s: {len(leaving)}; the drain goes on")


def _report(client: Client, eviction: Eviction, revision: int) -> bool:
    found = find(client, placements.get_placement(eviction.namespace, eviction.name, min_revision=revision))
    if found is None:
        note(f"{_key(eviction)} was removed")
        return True
    status = found.value.status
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
