"""The variables of a work with `substitute`, such as `${cluster.name}`, and how they are filled in.

Claims are self-reported, so a value is only ever text inside a string. It is not parsed, not searched for further
variables, and never part of a key or of what identifies an object.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson

from registry.schema.errors import Invalid
from registry.schema.limits import KIB, MIB
from registry.schema.names import is_label_key
from registry.schema.work_manifests import Manifest, check_manifest, group_kind, title

MAX_VARIABLES = 32
MAX_VALUE_BYTES = 4 * KIB
"""For all the values that one work reads of one cluster, since each assignment stores them."""
MAX_FILLED_BYTES = 4 * MIB

FIXED = ("name", "id")
"""These never change while a cluster is a member."""

_MAX_VARIABLE_LENGTH = 512
_TOKEN = re.compile(r"\$\$\{|\$\{cluster\.(?P<variable>[^{}$\s]*)(?P<closed>\})?")
_BASE64_FIELDS = {("", "Secret"): ("data", "stringData"), ("", "ConfigMap"): ("binaryData", "data")}
"""For each kind, the field that holds base64, and the one that takes plain text."""


def variables_in(document: object) -> set[str]:
    """Those that its string values name, without the `cluster.` in front. Malformed ones are left to `fill`."""
    holder = [document]
    if b"${cluster." not in orjson.dumps(holder):
        return set()
    tokens = (token for parent, key in _templates(holder) for token in _TOKEN.finditer(parent[key]))
    return {token["variable"] for token in tokens if _is_variable(token)}


def fill(manifests: Sequence[Manifest], values: Mapping[str, str | None], cluster: str) -> None:
    """Replace the variables in place. Raises `Invalid` if one is malformed, is out of place or has no value."""
    added, where = 0, ""

    def replacement(token: re.Match[str]) -> str:
        nonlocal added
        if token["variable"] is None:
            return "${"
        if not _is_variable(token):
            # The text is not quoted, as it may be a Secret's.
            raise Invalid(
                f"{where} has a ${{cluster.…}} that is none of name, id, labels.KEY and claims.NAME; "
                "write $${ for a literal ${"
            )
        if (value := values.get(token["variable"])) is None:
            source, _, key = token["variable"].partition(".")
            raise Invalid(f"cluster {cluster} has no {source.removesuffix('s')} {key}, which {where} reads")
        if (added := added + len(value.encode())) > MAX_FILLED_BYTES:
            raise Invalid(f"the values of cluster {cluster} would add over {MAX_FILLED_BYTES} bytes to the manifests")
        return value

    renamed = False
    for manifest in manifests:
        if b"${" in orjson.dumps(manifest):
            where, name = title(manifest), manifest["metadata"]["name"]
            _check_places(manifest)
            for parent, key in _templates(manifest):
                parent[key] = _TOKEN.sub(replacement, parent[key])
            renamed |= manifest["metadata"]["name"] != name
    if renamed:
        _check_names(manifests, cluster)


def _is_variable(token: re.Match[str]) -> bool:
    if not token["closed"] or len(token["variable"]) > _MAX_VARIABLE_LENGTH:
        return False
    source, _, key = token["variable"].partition(".")
    return (
        token["variable"] in FIXED or (source == "labels" and is_label_key(key)) or (source == "claims" and key != "")
    )


def _templates(document: dict[str, Any] | list[Any]) -> Iterator[tuple[Any, Any]]:
    """The parent and key of each string value that holds `${`."""
    unvisited: list[Any] = [document]
    while unvisited:
        parent = unvisited.pop()
        for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
            if isinstance(value, dict | list):
                unvisited.append(value)
            elif isinstance(value, str) and "${" in value:
                yield parent, key


def _check_places(manifest: Manifest) -> None:
    """The forms of `apiVersion`, `kind` and `metadata.namespace` already leave no room for a variable."""
    if changing := variables_in(manifest["metadata"]["name"]).difference(FIXED):
        raise Invalid(
            f"{title(manifest)} has ${{cluster.{min(changing)}}} in its name, so a new value would delete the object; "
            "a name may hold only ${cluster.name} and ${cluster.id}"
        )
    encoded, plain = _BASE64_FIELDS.get(group_kind(manifest), (None, None))
    if encoded and variables_in(manifest.get(encoded)):
        raise Invalid(f"{title(manifest)} has a variable in {encoded}, which is base64; put that entry in {plain}")


def _check_names(manifests: Sequence[Manifest], cluster: str) -> None:
    seen = set[object]()
    for manifest in manifests:
        metadata = manifest["metadata"]
        try:
            check_manifest(manifest)
        except ValueError as error:
            raise Invalid(f"with the values of cluster {cluster}, {error}") from None
        if (key := (group_kind(manifest), metadata.get("namespace"), metadata["name"])) in seen:
            raise Invalid(f"with the values of cluster {cluster}, two manifests are {title(manifest)}")
        seen.add(key)
