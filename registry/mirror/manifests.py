"""Builds the mirrored copy of an object, with the label that marks it as this mirror's."""

from dataclasses import dataclass, replace

from claims_agent.kube.api import Resource
from registry.schema.multicluster import API_VERSION, API_VERSIONS, Object
from registry.schema.names import RESERVED_PREFIX

# The registry is read in the version that all its releases serve.
PROFILES = Resource(API_VERSION, "clusterprofiles", "ClusterProfile")
DECISIONS = Resource(API_VERSION, "placementdecisions", "PlacementDecision")

MIRROR_LABEL = RESERVED_PREFIX + "mirror"

_CONTENT = ("spec", "status", "schedulerName", "decisions")
_METADATA = ("name", "namespace", "labels", "annotations")


def versions_of(kind: Resource) -> list[Resource]:
    """The versions in which a cluster may serve the kind, the preferred one first."""
    return [replace(kind, api_version=each) for each in API_VERSIONS]


def mirrored_fields(document: Object) -> Object:
    """Return the fields that a copy shares with its original."""
    metadata = {field: document["metadata"][field] for field in _METADATA if document["metadata"].get(field)}
    return {"metadata": metadata, **{field: document[field] for field in _CONTENT if field in document}}


@dataclass(frozen=True)
class Copier:
    name: str
    """The value of the label on everything that this mirror makes."""
    profile_namespace: str | None = None
    """If set, every profile goes in this namespace, instead of one namespace for each cluster set."""

    @property
    def selector(self) -> str:
        return f"{MIRROR_LABEL}={self.name}"

    def owns(self, document: Object) -> bool:
        return bool(document["metadata"].get("labels", {}).get(MIRROR_LABEL) == self.name)

    def profile(self, original: Object) -> Object:
        copy = self._labelled(original)
        copy["metadata"] |= self._namespace_override
        return copy

    def decision(self, original: Object) -> Object:
        entries = [
            entry | {"clusterProfileRef": entry["clusterProfileRef"] | self._namespace_override}
            for entry in original["decisions"]
        ]
        return self._labelled(original) | {"decisions": entries}

    @property
    def _namespace_override(self) -> dict[str, str]:
        return {"namespace": self.profile_namespace} if self.profile_namespace else {}

    def _labelled(self, original: Object) -> Object:
        copy = mirrored_fields(original)
        copy["metadata"]["labels"] = original["metadata"]["labels"] | {MIRROR_LABEL: self.name}
        return copy
