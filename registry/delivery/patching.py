"""Applies one override (a merge patch, a JSON Patch and image rewrites) to one manifest.

Error messages never quote the manifest's content, which may be a Secret's.
"""

import re
from typing import Any

import orjson
from jsonpath import JSONPatch, JSONPatchError, JSONPointer, JSONPointerError

from registry.delivery import workloads
from registry.schema.documents import load_json
from registry.schema.errors import Invalid
from registry.schema.work_manifests import Manifest, check_manifest, group_kind, title
from registry.schema.works import MAX_WORK_BYTES, Override, PatchOperation

MAX_PATCHED_BYTES = 8 * MAX_WORK_BYTES

_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]*|-")
_MISSING = object()


class OverrideFailed(Invalid):
    """A patch does not apply to its target manifest."""


class Patcher:
    """Limits the bytes that patches add, since repeated `copy` operations can grow a manifest exponentially."""

    def __init__(self) -> None:
        self._added = 0
        self._patched = 0

    def apply(self, override: Override, manifest: Manifest, where: str) -> None:
        kind, subject = group_kind(manifest), title(manifest)
        if override.merge:
            self._add(len(text := orjson.dumps(override.merge)))
            _merge(manifest, orjson.loads(text))  # A copy, since later steps change the manifest in place.
        for number, operation in enumerate(override.patch):
            try:
                self._step(operation, manifest)
            except (JSONPatchError, JSONPointerError, TypeError, LookupError, ValueError):
                raise OverrideFailed(
                    f"{where}.patch[{number}]: {operation.op} of {operation.path} does not fit {subject}"
                ) from None
        try:
            result = orjson.dumps(manifest)
            check_manifest(load_json(result))
        except (ValueError, TypeError, Invalid) as error:
            raise Invalid(f"{where}: after it, in {subject}: {error}") from None
        self._patched += len(result)
        if self._patched > MAX_PATCHED_BYTES:
            raise Invalid(f"overrides: the sizes of their targets may come to at most {MAX_PATCHED_BYTES} bytes")
        if group_kind(manifest) != kind:
            raise Invalid(f"{where}: a patch may not make {subject} another kind")
        workloads.rewrite_images(manifest, override.images)

    def _step(self, operation: PatchOperation, manifest: Manifest) -> None:
        step: dict[str, Any] = operation.model_dump(exclude_unset=True)
        target = _look_up(manifest, operation.path)
        source = _look_up(manifest, step["from"]) if operation.op in ("copy", "move") else target
        if source is _MISSING and operation.op != "add":
            raise LookupError
        self._add(len(orjson.dumps(source if operation.op == "copy" else operation.value)))
        JSONPatch([step], unicode_escape=False).apply(manifest)

    def _add(self, size: int) -> None:
        self._added += size
        if self._added > MAX_WORK_BYTES:
            raise Invalid(f"overrides: together they may add at most {MAX_WORK_BYTES} bytes")


def _merge(target: dict[str, Any], patch: dict[str, Any]) -> None:
    """RFC 7386: null removes a field, a mapping is merged, and anything else, a list too, replaces what was there."""
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            _merge(target[key], value)
        else:
            target[key] = value


def _look_up(manifest: Manifest, pointer: str) -> object:
    """The value at a pointer, strictly by RFC 6901. The library would also accept `#key`, `~key` and `+1`."""
    value: object = manifest
    for part in map(str, JSONPointer(pointer, unicode_escape=False).parts):
        if not isinstance(value, list):
            value = value.get(part, _MISSING) if isinstance(value, dict) else _MISSING
        elif _ARRAY_INDEX.fullmatch(part):
            value = value[int(part)] if part != "-" and int(part) < len(value) else _MISSING
        else:
            raise LookupError
    return value
