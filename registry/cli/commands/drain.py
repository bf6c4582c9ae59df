"""`drain` and `undrain`: a NoExecute taint, with a preview before it and progress after it."""

from collections.abc import Callable
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.editing import edit_cluster, find
from registry.cli.options import ClusterName, DryRun, Timeout, Yes, complete_cluster
from registry.cli.output import Columns, Format, Output, Table, show, show_done
from registry.cli.placement_output import UNSATISFIED, summarize
from registry.cli.previews import OLD_AGENT_WARNING, confirm, print_preview, require_preview, should_ask
from registry.cli.terminal import note, say
from registry.cli.waiting import poll
from registry.client import placements, previews
from registry.client.clients import Client
from registry.schema.base import quote
from registry.schema.clusters import Cluster, ClusterPatch
from registry.schema.errors import Conflict, NotFound
from registry.schema.placement import Decision
from registry.schema.standing import DRAIN_TAINT, DrainedWork, DrainOutcome, DrainPreview, Eviction, is_drain
from registry.schema.taints import Taint

_NAMED_WORKS = 10
_UNDRAINED: dict[DrainOutcome, str] = {
    "Stranded": "works that have nowhere to go",
    "Protected": "protected works, which leave after `works confirm-removals`",
    "Needed": "works that others on it need",
}

_COLUMNS: Columns[Eviction] = {
    "PLACEMENT": lambda eviction: _key(eviction),
    "LEAVES": lambda eviction: eviction.leaves_at or "never",
    "TO": lambda eviction: summarize(_gained(eviction)),
    "SATISFIED": lambda eviction: eviction.satisfied,
    "MESSAGE": lambda eviction: eviction.message,
}
_WORK_COLUMNS: Columns[DrainedWork] = {
    "WORK": lambda work: _key(work),
    "LEAVES": lambda work: work.outcome == "Leaves",
    "VOLUMES LEFT BEHIND": lambda work: work.volumes,
    "MESSAGE": lambda work: work.message,
}


def register(app: typer.Typer) -> None:
    app.command()(drain)
    app.command()(undrain)


@connected
def drain(
    client: Client,
    name: Annotated[str | None, typer.Argument(metavar="CLUSTER", autocompletion=complete_cluster)] = None,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", help="With --dry-run: does everything still fit without these clusters?"),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Annotated[bool, typer.Option(help="Follow the placements and works until they have left.")] = True,
    timeout: Timeout = None,
    output: Output = Format.TABLE,
) -> None:
    """Move the placements and works off a cluster.

    It shows what would move, taints the cluster drain:NoExecute, and follows the move.
    Exits with 3 when a placement is left unsatisfied, or a work that should leave cannot.
    """
    if name is not None and selector is None:
        succeeded = _drain(client, name, output, dry_run=dry_run, yes=yes, wait=wait, timeout=timeout)
    elif name is None and selector is not None and dry_run:
        succeeded = _simulate(client, selector, output)
    else:
        raise typer.BadParameter("give either a CLUSTER, or --selector with --dry-run")
    if not succeeded:
        raise typer.Exit(UNSATISFIED)


@connected
def undrain(client: Client, name: ClusterName, output: Output = Format.TABLE) -> None:
    """Let a drained cluster take work again. Replicas come back only with `placements rebalance`."""
    cluster = _edit_taints(client, name, lambda old: [taint for taint in old if not is_drain(taint)])
    show_done(cluster, output, f"cluster {name} undrained")


def _edit_taints(client: Client, name: str, change: Callable[[list[Taint]], list[Taint]]) -> Cluster:
    return edit_cluster(client, name, lambda old: ClusterPatch(taints=change(old.taints)))


def _simulate(client: Client, selector: str, output: Format) -> bool:
    preview = require_preview(client, previews.simulate_loss(selector))
    if not preview.lost_clusters:
        # Or a mistyped selector would be told that everything fits.
        raise NotFound(f"no cluster matches {quote(selector)}")
    show(preview, output, lambda: print_preview(preview))
    verdict = (
        f"placements that would not be met: {preview.unsatisfied}" if preview.unsatisfied else "all that moves fits"
    )
    note(f"Clusters taken as gone: {preview.lost_clusters}; {verdict}.")
    return not preview.unsatisfied


def _drain(
    client: Client, name: str, output: Format, *, dry_run: bool, yes: bool, wait: bool, timeout: int | None
) -> bool:
    preview = client.preview_drain(name)
    show(preview, output, lambda: _print_preview(preview))
    if not dry_run:
        if (leaving := _count_works(preview, "Leaves")) and should_ask(yes):
            confirm(f"This removes running work from {name} (works: {leaving}). Go on?")
        cluster = _edit_taints(client, name, lambda old: old if any(map(is_drain, old)) else [*old, DRAIN_TAINT])
        note(f"cluster {name} tainted {DRAIN_TAINT}")
        if wait:
            return _follow(client, cluster, preview, timeout)
    return all(eviction.satisfied for eviction in preview.evictions) and not _undrained(preview)


def _follow(client: Client, cluster: Cluster, first: DrainPreview, seconds: int | None) -> bool:
    """Wait until all that can leave has left. Returns whether all of it found somewhere to go."""

    def read() -> tuple[DrainPreview, Cluster]:
        evictions = client.preview_drain(cluster.name, min_revision=cluster.revision)
        return evictions, client.get_cluster(cluster.name, min_revision=cluster.revision)

    leaving, satisfied = {_key(each): each for each in first.evictions if each.leaves_at}, True
    preview, waits = first, list[str]()
    for preview, now in poll(read, seconds):
        listed = {_key(each): each for each in preview.evictions}
        for key in sorted(leaving.keys() - listed.keys()):
            satisfied &= _report(client, leaving[key], preview.revision)
        leaving = {key: each for key, each in listed.items() if each.leaves_at}
        if not (leaving or preview.unlisted_leaving or _count_works(preview, "Leaves")):
            return _conclude(preview) and satisfied
        if not any(map(is_drain, now.taints)):
            raise Conflict(f"cluster {cluster.name} was undrained meanwhile")
        said, waits = set(waits), _waits(preview, now)
        for line in waits:
            if line not in said:
                note(f"waiting for {line}")
    if placements_leaving := len(leaving) + preview.unlisted_leaving:
        raise Conflict(f"placements still leaving after {seconds} s: {placements_leaving}; the drain goes on")
    raise Conflict(f"works still leaving after {seconds} s: {_name_works(preview, 'Leaves')}; the drain goes on")


def _waits(preview: DrainPreview, cluster: Cluster) -> list[str]:
    works = [each for each in preview.works if each.outcome == "Leaves"]
    waits = [f"work {_key(each)}" + (f": {each.message}" if each.message else "") for each in works]
    if unlisted := preview.unlisted_works.get("Leaves", 0) + preview.unlisted_leaving:
        waits.append(f"placements and works that are not listed: {unlisted}")
    if cluster.health == "Unreachable" and _count_works(preview, "Leaves"):
        waits.append(f"the agent of {cluster.name}, which is unreachable and so cannot remove anything")
    return waits


def _conclude(preview: DrainPreview) -> bool:
    """Say how the drain ended, and return whether the cluster is drained."""
    if "works" not in preview.model_fields_set:
        note(f"the placements have left {preview.cluster}; this registry is too old to say whether their works have")
        return True
    if outcomes := _undrained(preview):
        for outcome in outcomes:
            note(f"cluster {preview.cluster} still runs {_UNDRAINED[outcome]}: {_name_works(preview, outcome)}")
        return False
    line = f"cluster {preview.cluster} drained"
    if staying := len(preview.evictions) + preview.unlisted:
        line += f"; placements still on it: {staying}"
    if _count_works(preview, "Tolerates"):
        line += f"; works that tolerate the drain and stay: {_name_works(preview, 'Tolerates')}"
    note(line)
    return True


def _undrained(preview: DrainPreview) -> list[DrainOutcome]:
    return [outcome for outcome in _UNDRAINED if _count_works(preview, outcome)]


def _count_works(preview: DrainPreview, outcome: DrainOutcome) -> int:
    return sum(each.outcome == outcome for each in preview.works) + preview.unlisted_works.get(outcome, 0)


def _name_works(preview: DrainPreview, outcome: DrainOutcome) -> str:
    names = [_key(each) for each in preview.works if each.outcome == outcome][:_NAMED_WORKS]
    others = _count_works(preview, outcome) - len(names)
    return ", ".join(names + ([f"{others} not listed"] if others else []))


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
    if preview.works:
        say()
        Table(_WORK_COLUMNS).print(preview.works)
    if any(each.volumes and each.outcome == "Leaves" for each in preview.works):
        note(OLD_AGENT_WARNING)
    if preview.unlisted_works:
        note(f"Works not listed: {sum(preview.unlisted_works.values())}")


def _gained(eviction: Eviction) -> list[Decision]:
    before = {each.cluster: each.replicas or 1 for each in eviction.before}
    gains = ((each, (each.replicas or 1) - before.get(each.cluster, 0)) for each in eviction.after)
    return [Decision(each.cluster, each.replicas and gain) for each, gain in gains if gain > 0]


def _key(each: Eviction | DrainedWork) -> str:
    return f"{each.namespace}/{each.name}"
