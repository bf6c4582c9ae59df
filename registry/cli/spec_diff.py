"""What differs between two specs of a work, object by object. It shows that a Secret's value changed, never how."""

import difflib
from collections.abc import Iterator
from typing import Any

import orjson

from registry.cli.yaml_output import to_yaml
from registry.delivery.redaction import redact
from registry.schema.work_manifests import group_kind
from registry.schema.works import REDACTED

DIFFERENT = 3
"""The exit code of a diff that found something."""
_CHANGED = "<redacted, changed>"
_SETTINGS = ("", "the work's settings")

_Parts = dict[tuple[str, str], Any]


def differences(
    before: dict[str, Any], after: dict[str, Any], namespace: str, titles: tuple[str, str]
) -> Iterator[str]:
    """The lines of a unified diff. The order of manifests and of keys does not count."""
    old, new = _parts(before, namespace), _parts(after, namespace)
    old_shown, new_shown = (
        _parts(orjson.loads(redact(orjson.dumps(s), namespace)), namespace) for s in (before, after)
    )
    for key in old | new:
        shown = _with_changes_marked(new_shown.get(key), new.get(key), old.get(key))
        old_name, new_name = (f"{key[1]} ({title})" for title in titles)
        yield from difflib.unified_diff(_lines(old_shown.get(key)), _lines(shown), old_name, new_name, lineterm="")


def dropped(before: dict[str, Any], after: dict[str, Any], namespace: str) -> list[str]:
    """The objects that only the earlier spec has."""
    kept = _parts(after, namespace)
    return [key[1] for key in _parts(before, namespace) if key not in kept]


def _parts(spec: dict[str, Any], namespace: str) -> _Parts:
    parts: _Parts = {_SETTINGS: {field: value for field, value in spec.items() if field != "manifests"}}
    for manifest in spec["manifests"]:
        (group, kind), metadata = group_kind(manifest), manifest["metadata"]
        elsewhere = f"{metadata['namespace']}/" if (metadata.get("namespace") or namespace) != namespace else ""
        parts[group, f"{kind} {elsewhere}{metadata['name']}"] = manifest
    return parts


def _with_changes_marked(shown: Any, new: Any, old: Any) -> Any:
    if shown == REDACTED:
        # A caller who may not write the work is sent no values, and so cannot tell.
        return _CHANGED if old not in (None, REDACTED, new) else shown
    if isinstance(shown, dict) and isinstance(old, dict):
        return {key: _with_changes_marked(value, new[key], old.get(key)) for key, value in shown.items()}
    if isinstance(shown, list) and isinstance(old, list):
        return [*map(_with_changes_marked, shown, new, old), *shown[len(old) :]]
    return shown


def _lines(part: Any) -> list[str]:
    return [] if part is None else to_yaml(part, in_stream=False, sort_keys=True).splitlines()
