"""The files given to `clusters import`: declared clusters, or another inventory's objects."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from registry.cli.files import is_list, prefix_errors, read_documents, unlist
from registry.cli.inventories import to_declared_cluster
from registry.cli.printed import choose, is_printed, is_wrapped, unpage
from registry.cli.terminal import note, progress
from registry.schema.base import quote
from registry.schema.clusters import DeclaredCluster
from registry.schema.errors import Invalid
from registry.schema.work_manifests import dig

_SHOWN_WARNINGS = 20


def read_fleet_files(paths: list[Path], keep_sets: bool) -> list[DeclaredCluster]:
    clusters: dict[str, DeclaredCluster] = {}
    warnings: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        with progress(f"Reading {path}"):
            documents = read_documents(path)
        with prefix_errors(path):
            items = list(_items(documents))
            if not items:
                raise Invalid("holds no clusters")
            for number, item in enumerate(items, 1):
                with prefix_errors(_describe(item, number)):
                    item_warnings: list[str] = []
                    if not isinstance(item, dict):
                        raise Invalid("expected a mapping, such as {name: geneva-1}")
                    if is_wrapped(item):
                        cluster = _unwrap(item, item_warnings)
                    elif "kind" in item or "metadata" in item:
                        cluster = to_declared_cluster(item, item_warnings.append, keep_set=keep_sets)
                    else:
                        cluster = DeclaredCluster.model_validate(item, by_name=False)
                    if clusters.setdefault(cluster.name, cluster) is not cluster:
                        raise Invalid("this name is given twice")
                for warning in dict.fromkeys(item_warnings):
                    warnings[warning].append(cluster.name)
    _print_warnings(warnings)
    return list(clusters.values())


def _items(documents: list[Any]) -> Iterator[Any]:
    """A document is a cluster, a sequence of them, or a list object."""
    for document in documents:
        if isinstance(document, list):
            yield from document
        elif is_printed(document):
            yield from unpage(document)
        elif is_list(document) or not (isinstance(document, dict) and "items" in document):
            yield from unlist(document)
        elif unknown := document.keys() - {"items"}:
            raise Invalid(f"unknown field {quote(min(unknown))} beside items")
        else:
            yield from unlist(document | {"kind": "List"})


def _unwrap(item: dict[str, Any], warnings: list[str]) -> DeclaredCluster:
    """A cluster as `list`, `describe` or `export` printed it."""
    if item.get("membership") == "Revoked":
        warnings.append("it is revoked, which an import neither undoes nor carries to another registry")
    document = choose([item], "Cluster", None, None)
    return DeclaredCluster.model_validate(document["spec"] | {"name": dig(document, "metadata", "name")}, by_name=False)


def _describe(item: Any, number: int) -> str:
    match item:
        case {"name": str(name)} | {"metadata": {"name": str(name)}}:
            return f"cluster {quote(name)}"
    return f"item {number}"


def _print_warnings(warnings: dict[str, list[str]]) -> None:
    for warning, (first, *others) in list(warnings.items())[:_SHOWN_WARNINGS]:
        note(f"warning: {first}{f' and {len(others)} more' if others else ''}: {warning}")
    if len(warnings) > _SHOWN_WARNINGS:
        note(f"warning: and {len(warnings) - _SHOWN_WARNINGS} more warnings; --dry-run shows what is kept")
