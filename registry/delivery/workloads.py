"""Finds and edits the replicas, pod templates and images in workload manifests."""

from collections.abc import Iterator, Sequence
from typing import Any

from registry.schema.names import PLACEMENT_LABEL, PLACEMENT_NAMESPACE_LABEL
from registry.schema.work_manifests import Manifest, dig, group_kind
from registry.schema.works import ImageRewrite

_SCALABLE = {("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "ReplicaSet"), ("", "ReplicationController")}
_BUILT_IN_GROUPS = ("", "apps", "batch")
_DEFAULT_REGISTRY = "docker.io"


def is_scalable(manifest: Manifest) -> bool:
    spec = manifest.get("spec")
    return isinstance(spec, dict) and (group_kind(manifest) in _SCALABLE or type(spec.get("replicas")) is int)


def autoscaled(manifests: Sequence[Manifest]) -> set[tuple[str, str, str]]:
    """The namespace, kind and name of what the HorizontalPodAutoscalers among these scale."""
    return {
        (
            each["metadata"].get("namespace", ""),
            str(dig(each, "spec", "scaleTargetRef", "kind")),
            str(dig(each, "spec", "scaleTargetRef", "name")),
        )
        for each in manifests
        if group_kind(each) == ("autoscaling", "HorizontalPodAutoscaler")
    }


def pod_template(manifest: Manifest) -> dict[str, Any] | None:
    """The manifest itself for a Pod; otherwise its pod template, if that is in one of the usual places."""
    if group_kind(manifest) == ("", "Pod"):
        return manifest
    for path in (("spec", "template"), ("spec", "jobTemplate", "spec", "template")):
        if isinstance(dig(manifest, *path, "spec", "containers"), list):
            template: dict[str, Any] = dig(manifest, *path)
            return template
    return None


def label_pods(manifest: Manifest, namespace: str, placement: str) -> None:
    """Label pods so that they count against the placement's reservation. Selectors are immutable, and left alone."""
    template = pod_template(manifest)
    if template is not None and isinstance(metadata := template.get("metadata") or {}, dict):
        labels = metadata.get("labels") or {}
        # Many CRDs declare no labels in their template, and server-side apply refuses an undeclared field.
        if isinstance(labels, dict) and (labels or group_kind(manifest)[0] in _BUILT_IN_GROUPS):
            ours = {PLACEMENT_LABEL: placement, PLACEMENT_NAMESPACE_LABEL: namespace}
            template["metadata"] = metadata | {"labels": labels | ours}


def rewrite_images(manifest: Manifest, rewrites: Sequence[ImageRewrite]) -> None:
    for container in _containers(manifest):
        if isinstance(container.get("image"), str):
            container["image"] = _rewritten(container["image"], rewrites)


def _containers(manifest: Manifest) -> Iterator[dict[str, Any]]:
    for field in ("initContainers", "containers"):
        if isinstance(listed := dig(pod_template(manifest), "spec", field), list):
            yield from (container for container in listed if isinstance(container, dict))


def _rewritten(image: str, rewrites: Sequence[ImageRewrite]) -> str:
    whole = _in_full(image)
    for rewrite in rewrites:
        prefix = (rewrite.from_ or whole.partition("/")[0]).rstrip("/")
        if whole.startswith(f"{prefix}/"):
            return rewrite.to.rstrip("/") + whole.removeprefix(prefix)
    return image


def _in_full(image: str) -> str:
    """As a container runtime reads it: `nginx` is `docker.io/library/nginx`."""
    host, slash, rest = image.partition("/")
    if not slash or not ("." in host or ":" in host or host == "localhost"):
        host, rest = _DEFAULT_REGISTRY, image
    return f"{host}/library/{rest}" if host == _DEFAULT_REGISTRY and "/" not in rest else f"{host}/{rest}"
