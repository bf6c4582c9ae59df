"""The verbs of `works` that steer a rollout and read a work's history."""

from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import connected
from registry.cli.editing import find
from registry.cli.options import DryRun, Name, Namespace, Timeout, Yes
from registry.cli.output import Columns, Format, Output, Table, age, show, show_done
from registry.cli.previews import Review
from registry.cli.terminal import note, say
from registry.cli.work_waiting import DEFAULT_WAIT_SECONDS, Goal, wait_for
from registry.client import works
from registry.client.clients import Client
from registry.schema.errors import Invalid, NotFound
from registry.schema.rollouts import WorkRevision
from registry.schema.works import WorkSpec

_Wait = Annotated[bool, typer.Option("--wait", help="Wait until it is available everywhere.")]


def _remark(revision: WorkRevision) -> str:
    remarks = (
        revision.restores and f"rollback to {revision.restores}",
        revision.rolled_out and revision.outcome != "Complete" and "was rolled out in full",
        not revision.has_spec and "its spec was dropped for the quota",
    )
    return "; ".join(each for each in remarks if isinstance(each, str))


_COLUMNS: Columns[WorkRevision] = {
    "GENERATION": lambda revision: revision.generation,
    "AGE": lambda revision: age(revision.time),
    "AUTHOR": lambda revision: revision.author,
    "OUTCOME": lambda revision: revision.outcome,
    "NOTE": _remark,
}


@connected
def promote(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    generation: Annotated[int | None, typer.Option(min=1, help="Only if the work is still at this one.")] = None,
    only_stage: Annotated[str | None, typer.Option("--stage", help="Only if this is the stage that waits.")] = None,
    wait: _Wait = False,
    timeout: Timeout = DEFAULT_WAIT_SECONDS,
    output: Output = Format.TABLE,
) -> None:
    """Approve the stage that a rollout is waiting at."""
    work = client.promote_work(namespace, name, generation=generation, stage=only_stage)
    stage = next((each.name for each in reversed(work.status.rollout.stages) if each.approved_by), None)
    line = f"work {namespace}/{name} promoted to stage {stage} at generation {work.generation}"
    if work.status.rollout.paused_by:
        note("warning: the rollout is paused; `works resume` lets it go on")
    if wait:
        work = wait_for(client, namespace, name, Goal.AVAILABLE, timeout, work.generation)
    show_done(work, output, f"{line}{' and available' if wait else ''}")


@connected
def pause(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Give no more clusters a new spec until it is resumed."""
    show_done(client.pause_work(namespace, name), output, f"work {namespace}/{name} paused")


@connected
def resume(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Resume a paused rollout."""
    show_done(client.resume_work(namespace, name), output, f"work {namespace}/{name} resumed")


@connected
def history(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """List a work's generations, newest first."""
    found = client.list_work_revisions(namespace, name)
    show(found, output, lambda: Table(_COLUMNS).print(found.items))


@connected
def diff(
    client: Client,
    name: Name,
    old: Annotated[int | None, typer.Argument(metavar="[FROM]", min=1, help="A generation.")] = None,
    new: Annotated[int | None, typer.Argument(metavar="[TO]", min=1, help="Default: the present one.")] = None,
    files: Annotated[
        list[Path] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="In place of TO: what `apply` would make of these."),
    ] = None,
    namespace: Namespace = "default",
) -> None:
    """Show what differs between two generations, or between one and files.

    FROM defaults to the generation before the present one, and with files to the present one. The values of Secrets
    are never shown. Exits with 3 if there is a difference.
    """
    # Slow to import, and the other verbs need neither.
    from registry.cli.manifest_files import read_work_files
    from registry.cli.spec_diff import DIFFERENT, differences

    if files and new:
        raise Invalid("give either TO or --filename")
    before: dict[str, Any]
    after: dict[str, Any]
    listing, may_be_new = works.list_work_revisions(namespace, name), files and not old
    revisions = find(client, listing) if may_be_new else client.exchange(listing)
    if revisions is None:
        before = after = {"manifests": []}
        titles = "no work", "files"
    else:
        present, *earlier = (each.generation for each in revisions.value.items)
        if not (old or files or earlier):
            raise NotFound(f"work {namespace}/{name} has only one generation; compare it with files, with --filename")
        old = old or (present if files else earlier[0])
        before, after = (client.get_work_revision(namespace, name, each).spec for each in (old, new or present))
        titles = f"generation {old}", "files" if files else f"generation {new or present}"
    if files:
        spec = WorkSpec.model_validate(read_work_files(files).fields(name, after), by_name=False)
        after = spec.model_dump(mode="json", exclude_unset=True)
    lines = list(differences(before, after, namespace, titles))
    for line in lines:
        say(line)
    raise typer.Exit(DIFFERENT if lines else 0)


@connected
def rollback(
    client: Client,
    name: Name,
    namespace: Namespace = "default",
    to: Annotated[
        int | None, typer.Option(metavar="GENERATION", min=1, help="Default: the last that was rolled out in full.")
    ] = None,
    wait: _Wait = False,
    timeout: Timeout = DEFAULT_WAIT_SECONDS,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Go back to an earlier generation's spec, with no approval or soak."""
    call = works.rollback_work(namespace, name, generation=to)
    Review(client, dry_run, yes, output).write(call)
    work = client.send(call)
    restored = work.status.rollout.rollback.to_generation if work.status.rollout.rollback else to
    line = f"work {namespace}/{name} rolled back to generation {restored}"
    if wait:
        work = wait_for(client, namespace, name, Goal.AVAILABLE, timeout, work.generation)
    show_done(work, output, f"{line}{' and available' if wait else ''}")
