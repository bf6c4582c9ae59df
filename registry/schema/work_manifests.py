"""Plain Kubernetes objects, and the rule that a team's stay in its namespace. Registry and agent both enforce it."""

import re
from typing import Any

from registry.schema.base import quote
from registry.schema.errors import Forbidden
from registry.schema.names import is_dns_label

Manifest = dict[str, Any]

DEFAULT_AGENT_NAMESPACE = "cluster-registry"

_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]{0,252}/)?[a-z][a-z0-9-]{0,62}")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,62}")
_NAME = re.compile(r"(?!\.\.?$)[^/%\s\x00-\x1f]{1,253}")

_CLUSTER_SCOPED = {
    "": "ComponentStatus Namespace Node PersistentVolume",
    "about.k8s.io": "ClusterProperty",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "cluster.open-cluster-management.io": "ClusterClaim",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "multicluster.x-k8s.io": "AppliedWork",
    "networking.k8s.io": "IPAddress IngressClass ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
}


def dig(document: Any, *keys: str) -> Any:
    """The value under these keys, or None wherever the document has another shape."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def group_kind(manifest: Manifest) -> tuple[str, str]:
    return manifest["apiVersion"].rpartition("/")[0], manifest["kind"]


def is_secret(manifest: Manifest) -> bool:
    """Ignores case and API group, so that a misspelt Secret is still redacted."""
    return bool(manifest["kind"].lower() == "secret")


def is_known_cluster_scoped(manifest: Manifest) -> bool:
    """Only a cluster's own discovery knows the scope of every kind."""
    group, kind = group_kind(manifest)
    return kind in _CLUSTER_SCOPED.get(group, "").split()


def title(manifest: Manifest) -> str:
    return f"{manifest['kind']} {quote(manifest['metadata']['name'])}"


def pod_template(manifest: Manifest) -> dict[str, Any] | None:
    """The manifest itself for a Pod; otherwise its pod template, if that is in one of the usual places."""
    if group_kind(manifest) == ("", "Pod"):
        return manifest
    for path in (("spec", "template"), ("spec", "jobTemplate", "spec", "template")):
        if isinstance(dig(manifest, *path, "spec", "containers"), list):
            template: dict[str, Any] = dig(manifest, *path)
            return template
    return None


def scale_target(manifest: Manifest) -> tuple[str, str] | None:
    """The kind and name of the object, in the same namespace, whose replicas this one controls."""
    spec = manifest.get("spec")
    if group_kind(manifest) == ("argoproj.io", "Rollout"):
        scales_down = dig(spec, "workloadRef", "scaleDown") in ("onsuccess", "progressively")
        target = dig(spec, "workloadRef") if scales_down else None
    else:
        # Autoscalers follow the HorizontalPodAutoscaler in naming this field. KEDA lets the kind be left out.
        target = dig(spec, "scaleTargetRef")
    name = dig(target, "name")
    return (str(dig(target, "kind") or "Deployment"), name) if isinstance(name, str) else None


def check_manifest(manifest: Manifest) -> Manifest:
    """Raises ValueError unless it names one object. The cluster validates the rest."""
    for path, form in (("apiVersion", _API_VERSION), ("kind", _KIND), ("metadata.name", _NAME)):
        value = dig(manifest, *path.split("."))
        if value is None:
            raise ValueError(f"{path} is required")
        if not isinstance(value, str):
            raise ValueError(f"{path} must be a string; put it in quotes")
        if not form.fullmatch(value):
            raise ValueError(f"{path}: {quote(value)} is not valid")
    if manifest["kind"].endswith("List") and "items" in manifest:
        raise ValueError("a list is not an object: give its items as manifests")
    metadata = manifest["metadata"]
    namespace = metadata.get("namespace")
    if namespace not in (None, "") and not (isinstance(namespace, str) and is_dns_label(namespace)):
        raise ValueError("metadata.namespace must be a DNS label")
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field), dict | None):
            raise ValueError(f"metadata.{field} must be a mapping")
    return manifest


def check_team_namespace(namespace: str, agent_namespace: str = DEFAULT_AGENT_NAMESPACE) -> None:
    if namespace.startswith("kube-") or namespace == agent_namespace:
        raise Forbidden(f"work in namespace {namespace} needs an admin", code="NeedsAdmin")


def check_team_manifest(manifest: Manifest, namespace: str, *, namespaced: bool = True) -> None:
    """Raises unless the object is inside the team's namespace. `namespaced` is what discovery says of its kind."""
    if not namespaced or is_known_cluster_scoped(manifest):
        raise Forbidden(f"{title(manifest)} is cluster-scoped, which needs an admin", code="NeedsAdmin")
    if (named := manifest["metadata"].get("namespace") or namespace) != namespace:
        raise Forbidden(
            f"{title(manifest)} is in namespace {named}, not {namespace}, which needs an admin", code="NeedsAdmin"
        )
