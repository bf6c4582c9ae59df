"""Reads an object's `managedFields`: who set each field, and which lists are keyed, by what.

A path is a tuple of steps in the API server's own notation: `f:name` for a field, and `k:{"port":80}` for an entry of a
keyed list.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from claims_agent.kube.api import Object
from registry.schema.work_manifests import dig

FIELD_MANAGER = "cluster-registry-work"

Path = tuple[str, ...]

_KEY_DEFAULTS = {"protocol": "TCP"}


@dataclass(frozen=True)
class Pair:
    """The same mapping, or the same keyed list, in a manifest and in the live object."""

    path: Path
    wanted: Any
    live: Any
    keys: Sequence[str] = ()
    """For a list, the steps to its live entries."""


def is_ours(entry: Object) -> bool:
    return entry.get("manager") == FIELD_MANAGER and entry.get("operation") == "Apply"


def is_kubectl(entry: Object) -> bool:
    """Whether a person made the change, as opposed to a controller."""
    return str(entry.get("manager")).startswith(("kubectl", "k9s"))


def managers_of(live: Object, path: Path) -> list[Object]:
    return [entry for entry in _entries(live) if dig(entry, "fieldsV1", *path) is not None]


def we_manage(live: Object, path: Path) -> bool:
    return any(map(is_ours, managers_of(live, path)))


def pairs(wanted: Object, live: Object) -> Iterator[Pair]:
    """Walk both objects together. Lists that are not keyed are single values, and are not entered."""
    return _pairs((), wanted, live, [entry.get("fieldsV1") for entry in _entries(live)])


def key_of(step: str) -> Object:
    key: Object = orjson.loads(step.removeprefix("k:"))
    return key


def entry_at(items: list[Any], step: str) -> Object | None:
    """Find an entry of a keyed list. A manifest may leave out a part of the key that has a default."""
    key = key_of(step).items()
    mappings = (item for item in items if isinstance(item, dict))
    return next((item for item in mappings if all(item.get(k, _KEY_DEFAULTS.get(k, v)) == v for k, v in key)), None)


def taken(before: Object, after: Object) -> dict[Path, str]:
    """The fields that an apply took from other managers, each with the manager that lost it."""
    return {
        path: entry.get("manager", "")
        for entry in _entries(before)
        if not is_ours(entry)
        for path in _leaves(entry.get("fieldsV1") or {})
        if all(map(is_ours, managers_of(after, path)))
    }


def claiming(live: Object, paths: Sequence[Path]) -> list[Object]:
    """Return `managedFields` in which these paths are ours alone, so that an apply that omits them removes them."""
    entries = copy.deepcopy(_entries(live))
    if not (ours := next(filter(is_ours, entries), None)):
        ours = {"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"]}
        entries.append(ours)
    ours["fieldsType"] = "FieldsV1"
    for path in paths:
        for entry in entries:
            _remove(entry.get("fieldsV1") or {}, path)
        node = ours.setdefault("fieldsV1", {})
        for step in path:
            node = node.setdefault(step, {})
    return entries


def describe(path: Path) -> str:
    """Such as `.spec.ports[port=80,protocol=TCP].name`."""
    return "".join(map(_describe_step, path))


def _describe_step(step: str) -> str:
    if step.startswith("k:"):
        return "[" + ",".join(f"{name}={value}" for name, value in key_of(step).items()) + "]"
    return f".{step[2:]}" if step.startswith("f:") else f"[{step[2:]}]"


def _entries(live: Object) -> list[Object]:
    return live["metadata"].get("managedFields") or []


def _pairs(path: Path, wanted: Any, live: Any, trees: list[Any]) -> Iterator[Pair]:
    if isinstance(wanted, dict) and isinstance(live, dict):
        yield Pair(path, wanted, live)
        children = [(f"f:{name}", value, live.get(name)) for name, value in wanted.items()]
    elif isinstance(wanted, list) and isinstance(live, list):
        keys = sorted({step for tree in trees for step in tree or () if step.startswith("k:")})
        if keys:
            yield Pair(path, wanted, live, keys)
        children = [(step, entry_at(wanted, step), entry_at(live, step)) for step in keys]
    else:
        return
    for step, ours, theirs in children:
        if isinstance(ours, dict | list):
            yield from _pairs((*path, step), ours, theirs, [tree.get(step) for tree in trees if tree])


def _leaves(tree: Object, path: Path = ()) -> Iterator[Path]:
    for step, below in tree.items():
        if step != ".":
            yield from _leaves(below, (*path, step)) if below else [(*path, step)]


def _remove(tree: Object, path: Path) -> None:
    """Also removes the parents that this leaves empty, since an empty node would claim the parent itself."""
    step, rest = path[0], path[1:]
    if rest and tree.get(step):
        _remove(tree[step], rest)
        if not tree[step]:
            del tree[step]
    elif not rest:
        tree.pop(step, None)
