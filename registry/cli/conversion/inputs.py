"""The objects in the files: the other tools' own, and the plain manifests that their policies select."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from registry.cli.conversion.fields import Original
from registry.cli.files import name_of, prefix_errors, read_documents, unlist
from registry.cli.manifest_files import find_files
from registry.schema.errors import Invalid
from registry.schema.work_manifests import Manifest, check_manifest, dig, group_kind, is_known_cluster_scoped

OCM, KARMADA, KUBEFLEET = "open-cluster-management.io", "karmada.io", "kubernetes-fleet.io"
ENVELOPES = ("ResourceEnvelope", "ClusterResourceEnvelope")
"""KubeFleet's wrappers for manifests, which a policy selects like any other manifest."""


@dataclass
class Inputs:
    policies: list[Original]
    manifests: list[Original]
    namespace: str
    """For objects that name none, and for the documents of cluster-scoped policies."""

    def of_kind(self, tool: str, *kinds: str) -> list[Original]:
        return [each for each in self.policies if each.kind in kinds and tool_of(each.body) == tool]


def read_inputs(paths: Sequence[Path], namespace: str) -> Inputs:
    inputs, seen = Inputs([], [], namespace), dict[tuple[str, ...], Original]()
    for each in _read_objects(paths, namespace):
        first = seen.setdefault((*group_kind(each.body), each.namespace, each.name), each)
        if first is each:
            is_policy = tool_of(each.body) and each.kind not in ENVELOPES
            (inputs.policies if is_policy else inputs.manifests).append(each)
        elif first.body != each.body:
            raise each.root.error(None, f"it is also in {first.file}, with other contents")
    return inputs


def tool_of(body: Manifest) -> str | None:
    group = "." + group_kind(body)[0]
    return next((tool for tool in (OCM, KARMADA, KUBEFLEET) if group.endswith("." + tool)), None)


def namespace_of(manifest: Original) -> str:
    """Empty for a cluster-scoped one."""
    is_cluster_scoped = is_known_cluster_scoped(manifest.body) or manifest.kind == "ClusterResourceEnvelope"
    return "" if is_cluster_scoped else manifest.namespace


def labels_of(manifest: Original) -> dict[str, str]:
    return manifest.root.child("metadata").text_map("labels")


def is_generated(manifest: Original) -> bool:
    """Each cluster makes its own, but an export of a namespace has them."""
    owners = manifest.root.child("metadata").children("ownerReferences")
    return any(owner.flag("controller") for owner in owners) or (manifest.kind, manifest.name) in (
        ("ConfigMap", "kube-root-ca.crt"),
        ("ServiceAccount", "default"),
    )


def _read_objects(paths: Sequence[Path], namespace: str) -> Iterator[Original]:
    for path in find_files(paths):
        for number, document in enumerate(read_documents(path), 1):
            with prefix_errors(path), prefix_errors(f"document {number}"):
                items = document if isinstance(document, list) else unlist(document)
                if not all(isinstance(item, dict) for item in items):
                    raise Invalid("expected a Kubernetes object")
                bodies = [check_manifest(item) for item in items]
            file = name_of(path)
            yield from (Original(body, dig(body, "metadata", "namespace") or namespace, file) for body in bodies)
