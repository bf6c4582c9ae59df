"""Which manifests a policy selects, and which others those refer to."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.inputs import labels_of, namespace_of
from registry.cli.conversion.selection import read_selector, selects
from registry.schema.work_manifests import Manifest, pod_template

_REFERENCES = {
    "configMap": "ConfigMap",
    "configMapRef": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "secret": "Secret",
    "secretRef": "Secret",
    "secretKeyRef": "Secret",
    "imagePullSecrets": "Secret",
    "persistentVolumeClaim": "PersistentVolumeClaim",
}


class Match(IntEnum):
    """How closely a selector names a manifest. It decides between policies."""

    NONE = 0
    KIND = 1
    LABELS = 2
    NAME = 3


class ResourceSelector:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self._type = (fields.text("apiVersion"), fields.text("kind"))
        self._name, self._namespace = fields.text("name"), fields.text("namespace")
        self._labels = read_selector(fields) if fields.has("labelSelector") else None
        self._is_understood = not fields.unread()

    def match(self, manifest: Original) -> Match:
        if self._type != (manifest.body["apiVersion"], manifest.kind) or (self._name and self._name != manifest.name):
            return Match.NONE
        policy, namespace = self.fields.original, namespace_of(manifest)
        if (
            not self._is_understood
            or self._namespace not in ("", namespace)
            or (is_namespaced(policy) and namespace != policy.namespace)
        ):
            return Match.NONE
        if self._name:
            return Match.NAME
        if self._labels is None:
            return Match.KIND
        return Match.LABELS if selects(self._labels, labels_of(manifest)) else Match.NONE


def read_resource_selectors(policy: Original) -> list[ResourceSelector]:
    return [ResourceSelector(each) for each in policy.spec.children("resourceSelectors")]


def best_match(selectors: list[ResourceSelector], manifest: Original) -> Match:
    return max((each.match(manifest) for each in selectors), default=Match.NONE)


def is_namespaced(policy: Original) -> bool:
    return not policy.kind.startswith("Cluster")


def dependencies(manifest: Manifest) -> list[tuple[str, str]]:
    """The kind and name of each object that its pods need."""
    return list(dict.fromkeys(_references("", pod_template(manifest))))


def _references(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for each in value:
            yield from _references(key, each)
    elif isinstance(value, dict):
        name = value.get("name") or value.get("secretName") or value.get("claimName")
        if key in _REFERENCES and isinstance(name, str):
            yield _REFERENCES[key], name
        for inner, each in value.items():
            yield from _references(inner, each)
    elif key == "serviceAccountName" and value and value != "default":
        yield "ServiceAccount", str(value)
