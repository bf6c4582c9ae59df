"""The documents that a conversion makes, each with the objects that it comes from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.inputs import namespace_of
from registry.schema.fleet_documents import DocumentKind
from registry.schema.work_manifests import Manifest

Spec = dict[str, Any]


@dataclass
class Draft:
    kind: DocumentKind
    name: str
    namespace: str | None
    spec: Spec
    originals: list[Original]

    def add(self, key: str, entry: Spec) -> None:
        self.spec.setdefault(key, []).append(entry)


@dataclass
class Drafts:
    items: list[Draft] = field(default_factory=list)
    _taken: set[tuple[str, str | None, str]] = field(default_factory=set)

    def add(self, kind: DocumentKind, name: str, namespace: str | None, spec: Spec, original: Original) -> Draft:
        """A name that is taken or is no DNS label is changed, and that is reported."""
        base = chosen = dns_label(name)
        number = 1
        while (kind, namespace, chosen) in self._taken:
            number += 1
            chosen = f"{base[:56]}-{number}"
        if chosen != name:
            original.root.child("metadata").note("name", f"the {kind} is named {chosen}: names are unique DNS labels")
        self._taken.add((kind, namespace, chosen))
        self.items.append(Draft(kind, chosen, namespace, spec, [original]))
        return self.items[-1]

    def add_work(self, placement: Draft, manifests: Sequence[Original]) -> Draft:
        spec = {"placement": placement.name, "manifests": [_body(each, placement.namespace) for each in manifests]}
        work = self.add("Work", placement.name, placement.namespace, spec, placement.originals[0])
        work.originals += manifests
        return work


def dns_label(name: str) -> str:
    return re.sub("[^a-z0-9]", "-", name.lower())[:63].strip("-") or "unnamed"


def target_of(manifest: Manifest) -> Spec:
    metadata = manifest["metadata"]
    return compact(kind=manifest["kind"], name=metadata["name"], namespace=metadata.get("namespace"))


def compact(**values: Any) -> Spec:
    """Without the empty values. So it is not for a field where empty and absent differ."""
    return {key: value for key, value in values.items() if value}


def seconds(fields: Fields, key: str) -> int:
    """A Go duration, such as `1h30m`, to the nearest second."""
    units = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
    part = rf"([0-9]{{1,12}}(?:\.[0-9]+)?)({'|'.join(units)})"
    if not re.fullmatch(f"0|({part})+", text := fields.text(key, "0")):
        raise fields.error(key, "must be a duration, such as 90s or 1h30m")
    return round(sum(float(amount) * units[unit] for amount, unit in re.findall(part, text)))


def cluster_count(fields: Fields, key: str, default: int | str, total: int | None = None, *, least: int = 1) -> int:
    """A number of clusters, or a percentage of `total` rounded down. With no total, a percentage gives `least`."""
    fields.skip(key)
    value = fields.values[key] if fields.has(key) else default
    if not (match := re.fullmatch("([0-9]{1,9})(%?)", str(value))):
        raise fields.error(key, "must be a whole number or a percentage")
    count = max(least, int(match[1]) * (total or 0) // 100 if match[2] else int(match[1]))
    if match[2] or count != int(match[1]):
        fields.note(key, f"{value} became {count}, a fixed number of clusters; set it to suit the fleet")
    return count


def _body(manifest: Original, work_namespace: str | None) -> Manifest:
    if namespace_of(manifest) in ("", work_namespace):
        return manifest.body
    return manifest.body | {"metadata": manifest.body["metadata"] | {"namespace": manifest.namespace}}
