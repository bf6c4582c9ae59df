"""What `diff` and `sync` share: their options, their request, and how a difference is shown."""

import difflib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.document_files import DocumentFiles, read_document_files
from registry.cli.files import prefix_errors
from registry.cli.options import namespace_option
from registry.cli.output import Table
from registry.cli.previews import print_preview
from registry.cli.sources import STDIN_SOURCE, source_of
from registry.cli.spec_diff import differences, dropped
from registry.cli.terminal import note, say
from registry.cli.yaml_output import to_yaml
from registry.client import documents
from registry.client.clients import Client
from registry.schema.errors import Invalid, TooLarge
from registry.schema.fleet_documents import (
    MAX_DOCUMENTS,
    MAX_SYNC_BYTES,
    Document,
    ObjectChange,
    SyncRequest,
    SyncResult,
)
from registry.schema.limits import MIB

TIMEOUT_SECONDS = 600

Files = Annotated[
    list[Path], typer.Option("--filename", "-f", metavar="PATH", help="A file, a directory or -. Repeatable.")
]
DefaultNamespace = Annotated[str | None, namespace_option("For documents that name none. Default: default.")]
Prune = Annotated[bool, typer.Option("--prune", help="Delete what this source made and no longer names.")]
Adopt = Annotated[bool, typer.Option("--adopt", help="Make all that is named this source's, to prune later.")]
Source = Annotated[
    str | None,
    typer.Option(metavar="NAME", envvar="CLUSTER_REGISTRY_SOURCE", help="Default: the git remote and the path in it."),
]

_PAST_TENSE = {"Create": "created", "Update": "updated", "Adopt": "adopted", "Delete": "deleted"}
_NEVER_PRINTED = ("nodePools", "quotaRoom")


def read_request(
    client: Client, paths: list[Path], namespace: str | None, source: str | None, *, prune: bool, adopt: bool
) -> SyncRequest:
    if not source and (source := source_of(paths, namespace)) == STDIN_SOURCE and (prune or adopt):
        raise Invalid("standard input could come from anywhere, so --prune and --adopt need --source NAME")
    files = read_document_files(paths, namespace)
    if prune and files.empty_files:
        # A program that fails leaves an empty file, which must not delete its objects.
        raise Invalid(f"{files.empty_files[0]}: it holds no document; delete the file to prune what it named")
    too_large = TooLarge(f"one sync holds at most {MAX_DOCUMENTS} documents and {MAX_SYNC_BYTES // MIB} MiB")
    if len(files.documents) > MAX_DOCUMENTS:
        raise too_large
    found = _with_unprinted_fields(client, files)
    with prefix_errors("--source"):
        request = SyncRequest(documents=found, source=source, prune=prune, adopt=adopt)
    if len(request.encode()) > MAX_SYNC_BYTES:
        raise too_large
    if prune or adopt:
        note(f"Source: {source}")
    return request


def _with_unprinted_fields(client: Client, files: DocumentFiles) -> list[Document]:
    """`clusters list` leaves out two fields of a declared cluster. Syncing its output must not take them away."""
    printed = {d.title for d in files.documents if d.title in files.printed and d.spec.get("source") == "Declared"}
    kept: dict[str, dict[str, Any]] = {}
    for stored in client.iterate(documents.export_documents()) if printed else ():
        if stored.kind not in ("ClusterSet", "Cluster"):
            break
        if stored.title in printed:
            kept[stored.title] = {field: stored.spec[field] for field in _NEVER_PRINTED if field in stored.spec}
    return [each.replace(spec=kept[each.title] | each.spec) if each.title in kept else each for each in files.documents]


def print_differences(result: SyncResult) -> None:
    for change in result.changes:
        say(f"{change.kind} {change.key} would be {_PAST_TENSE[change.action]}")
        if change.after is not None:
            for line in _difference(change, change.after):
                say(f"  {line}")
    if result.changes and result.preview:
        say()
        losses = {change.key: names for change in result.changes if (names := _dropped(change))}
        if losses:
            Table[str]({"WORK": str, "OBJECTS THAT IT NO LONGER HOLDS": losses.get}).print(losses)
        print_preview(result.preview, say_if_nothing=not losses)
    _print_totals(result, "to be ")


def print_changes(result: SyncResult) -> None:
    for change in result.changes:
        say(f"{change.kind} {change.key} {_PAST_TENSE[change.action]}")
    _print_totals(result, "")


def print_warnings(result: SyncResult) -> None:
    for warning in result.warnings:
        note(f"warning: {warning}")


def _print_totals(result: SyncResult, tense: str) -> None:
    counts = Counter(change.action for change in result.changes)
    parts = [f"{count} {tense}{_PAST_TENSE[action]}" for action, count in counts.items()]
    note(", ".join([*parts, f"{result.unchanged} unchanged"]))


def _dropped(change: ObjectChange) -> list[str]:
    if change.kind == "Work" and change.before and change.after:
        return dropped(change.before, change.after, change.key.partition("/")[0])
    return []


def _difference(change: ObjectChange, after: dict[str, Any]) -> list[str]:
    if change.before == after and change.kind == "Work":
        return ["(only the values of Secrets differ)"]
    if change.before and change.kind == "Work":
        lines = differences(change.before, after, change.key.partition("/")[0], ("stored", "document"))
        return list(lines) or ["(the manifests are in another order)"]
    return list(difflib.unified_diff(_lines(change.before), _lines(after), lineterm=""))[2:]


def _lines(spec: dict[str, Any] | None) -> list[str]:
    return to_yaml(spec, in_stream=False, sort_keys=True).splitlines() if spec else []
