"""Hides Secret values in a work's spec: in the manifests, and in patches that target a Secret."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from registry.schema.errors import Invalid
from registry.schema.work_manifests import Manifest, dig, is_secret
from registry.schema.works import REDACTED, Target

# Annotations in which tools keep a copy of the whole object.
_COPIES = ("kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original")


def redact(spec: bytes, namespace: str) -> bytes:
    document = orjson.loads(spec)
    for holder, key, _ in _secret_values(document, namespace):
        holder[key] = REDACTED
    return orjson.dumps(document)


def redact_in_place(manifests: Iterable[Manifest]) -> None:
    for secret in filter(is_secret, manifests):
        for holder, key, _ in _values_of(secret, ""):
            holder[key] = REDACTED


def refuse_redacted(spec: bytes, namespace: str) -> None:
    """Refuse a spec that was read redacted and sent back, which would overwrite Secrets with the placeholder."""
    for holder, key, where in _secret_values(orjson.loads(spec), namespace):
        if holder[key] == REDACTED:
            raise Invalid(f"{where}: holds {REDACTED} in place of a Secret's value; give the real one", code="Redacted")


def _secret_values(spec: dict[str, Any], namespace: str) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Yields, for each value, the dict that holds it, its key, and its location for error messages."""
    secrets = [(ordinal, manifest) for ordinal, manifest in enumerate(spec["manifests"]) if is_secret(manifest)]
    for ordinal, secret in secrets:
        yield from _values_of(secret, f"manifests[{ordinal}]")
    for number, override in enumerate(spec.get("overrides", ())):
        target = Target.model_validate(override.get("target", {}))
        if any(target.matches(secret, namespace) for _, secret in secrets):
            patch = override.get("patch", ())
            yield from ((step, "value", f"overrides[{number}].patch") for step in patch if "value" in step)
            yield from _values_of(override.get("merge") or {}, f"overrides[{number}].merge")


def _values_of(secret: Manifest, where: str) -> Iterator[tuple[dict[str, Any], str, str]]:
    """The same for one Secret, or for a merge patch of one."""
    # Not only `data` and `stringData`: a misspelt field holds a secret just the same.
    for field in secret.keys() - {"apiVersion", "kind", "metadata", "type", "immutable"}:
        if isinstance(values := secret[field], dict):
            yield from ((values, key, f"{where}.{field}") for key in values)
        else:
            yield secret, field, f"{where}.{field}"
    if isinstance(annotations := dig(secret, "metadata", "annotations"), dict):
        yield from ((annotations, key, f"{where}.metadata") for key in _COPIES if key in annotations)
