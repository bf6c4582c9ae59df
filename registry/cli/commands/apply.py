"""`apply`: make a work of Kubernetes manifests."""

from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import connected
from registry.cli.editing import find
from registry.cli.manifest_files import read_work_files
from registry.cli.options import Name, Timeout, Yes, namespace_option
from registry.cli.output import Format, Output, dump, show, show_done
from registry.cli.previews import Review
from registry.cli.terminal import note, say
from registry.cli.work_waiting import DEFAULT_WAIT_SECONDS, Goal, wait_for
from registry.cli.workload_needs import warn_of_disagreement
from registry.client import works
from registry.client.clients import Client
from registry.delivery.redaction import redact_in_place
from registry.schema.base import printable
from registry.schema.errors import Invalid
from registry.schema.work_manifests import Manifest
from registry.schema.work_variables import variables_in
from registry.schema.works import WorkPreview, WorkSpec


def register(app: typer.Typer) -> None:
    app.command()(apply)


@connected
def apply(
    client: Client,
    name: Name,
    files: Annotated[
        list[Path], typer.Option("--filename", "-f", metavar="FILE", help="A file, a directory or -. Repeatable.")
    ],
    namespace: Annotated[str | None, namespace_option("Default: the manifests' own, else default.")] = None,
    placement: Annotated[str | None, typer.Option(help="Default: the work's present one, else NAME.")] = None,
    substitute: Annotated[
        bool | None, typer.Option(help="Fill in ${cluster.name}, ${cluster.labels.KEY} and the like.")
    ] = None,
    depends_on: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAMESPACE/]WORK", help="A work that each cluster needs first. Repeatable; '' for none."),
    ] = None,
    protect: Annotated[
        bool | None, typer.Option(help="Remove it from no cluster until `works confirm-removals`.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what each cluster would get.")] = False,
    show_secrets: Annotated[bool, typer.Option("--show-secrets", help="With --dry-run: do not redact them.")] = False,
    yes: Yes = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until it is available everywhere.")] = False,
    timeout: Timeout = DEFAULT_WAIT_SECONDS,
    output: Output = Format.TABLE,
) -> None:
    """Create or replace a work from manifests.

    It reads what kubectl, Helm and Kustomize print. A document with the other fields of a work (overrides, options,
    rollout) replaces those; without one they are kept. A flag outranks both.
    """
    given = read_work_files(files, name, namespace)
    namespace = namespace or given.namespace or _namespace_of(given.manifests)
    old = find(client, works.get_work(namespace, name, clusters=False))
    if old and old.value.deleted_at:
        old = None  # The new work takes only its name.
    kept: dict[str, Any] = old.value.spec if old else {}
    fields = given.fields(name, kept) | ({"placement": placement} if placement else {})
    flags = {"substitute": substitute, "dependsOn": depends_on and list(filter(None, depends_on)), "protect": protect}
    fields |= {field: value for field, value in flags.items() if value is not None}
    spec = WorkSpec.model_validate(fields, by_name=False)
    _warn_of_oversights(spec, kept)
    warn_of_disagreement(client, namespace, name, spec)
    if dry_run:
        _show_preview(client.preview_work(namespace, name, spec), output, show_secrets=show_secrets)
        return
    call = works.put_work(namespace, name, spec, if_match=old.etag if old else None)
    if old:
        Review(client, yes=yes).write(call)
    work = client.send(call)
    verb = "created" if not old else "unchanged" if old.value.generation == work.generation else "updated"
    for condition in work.status.conditions:
        if condition.type == "Placed" and condition.status != "True":
            note(f"warning: {condition.message}")
        elif condition.reason in ("AwaitingDependencies", "AwaitingConfirmation") and not wait:
            note(condition.message)
    if wait:
        work = wait_for(client, namespace, name, Goal.AVAILABLE, timeout, work.generation)
    show_done(work, output, f"work {namespace}/{name} {verb}{' and available' if wait else ''}")


def _namespace_of(manifests: list[Manifest]) -> str:
    named = sorted({namespace for each in manifests if (namespace := each["metadata"].get("namespace"))})
    if len(named) > 1:
        raise Invalid(f"the manifests name the namespaces {', '.join(named)}; give the work's own with --namespace")
    return named[0] if named else "default"


def _warn_of_oversights(spec: WorkSpec, old: dict[str, Any]) -> None:
    """A document with a work's fields replaces them all, also those that an earlier flag set."""
    stated = spec.model_fields_set
    if "substitute" not in stated and (variables := variables_in(spec.manifests)):
        note(f"warning: ${{cluster.{min(variables)}}} stays as it is; --substitute fills it in")
    for field, name in (("protect", "protect"), ("depends_on", "dependsOn")):
        if old.get(name) and field not in stated:
            note(f"warning: this drops the work's {name}, since the document with its fields has none")


def _show_preview(preview: WorkPreview, output: Format, *, show_secrets: bool) -> None:
    if not show_secrets:
        redact_in_place(manifest for rendering in preview.items for manifest in rendering.manifests)

    def for_people() -> None:
        if not preview.items:
            note("The placement has chosen no cluster.")
        for rendering in preview.items:
            share = "" if rendering.replicas is None else f" (replicas: {rendering.replicas})"
            say(f"# {', '.join(rendering.clusters)}{share}")
            if rendering.problem:
                say(f"# nothing: {printable(rendering.problem)}")
            for manifest in rendering.manifests:
                dump(manifest, Format.YAML, in_stream=True)

    show(preview, output, for_people)
    if preview.unlisted:
        note(f"Clusters not shown, since there are too many different renderings: {preview.unlisted}")
    if failed := [rendering for rendering in preview.items if rendering.problem]:
        others = sum(len(rendering.clusters) for rendering in failed) - 1
        more = f"; nor would {others} more of the clusters" if others else ""
        raise Invalid(f"{failed[0].clusters[0]} would get nothing: {failed[0].problem}{more}")
