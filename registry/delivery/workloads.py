"""Finds and edits the replicas, pod templates and images in workload manifests."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from registry.schema.errors import Invalid
from registry.schema.names import PLACEMENT_LABEL, PLACEMENT_NAMESPACE_LABEL
from registry.schema.work_manifests import Manifest, dig, group_kind, pod_template, scale_target
from registry.schema.works import ImageRewrite, Target

_SCALABLE = {("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "ReplicaSet"), ("", "ReplicationController")}
_BUILT_IN_GROUPS = ("", "apps", "batch")
_DEFAULT_REGISTRY = "docker.io"
_REGISTRY = re.compile(r"localhost|[^:]+\.[^:]+|[^:]+:[0-9]+")
# A variable in a tag may have a slash, as in `${cluster.labels.example.com/version}`.
_TAG_OR_DIGEST = re.compile(r"(:(?:\$\{[^${}]*\}|[^/@:])*+)?(@[^@]*)?$")


def is_scalable(manifest: Manifest) -> bool:
    spec = manifest.get("spec")
    return isinstance(spec, dict) and (group_kind(manifest) in _SCALABLE or type(spec.get("replicas")) is int)


def replica_targets(manifests: Sequence[Manifest], target: Target | None, namespace: str, work: str) -> list[int]:
    """The ordinals of those that `target` matches. With none, the one named after the work, or else the first."""
    if target is None:
        scalable = [ordinal for ordinal, each in enumerate(manifests) if is_scalable(each)]
        return sorted(scalable, key=lambda ordinal: manifests[ordinal]["metadata"]["name"] != work)[:1]
    return [
        ordinal
        for ordinal, each in enumerate(manifests)
        if target.matches(each, namespace) and isinstance(each.get("spec"), dict)
    ]


def autoscaled(manifests: Sequence[Manifest]) -> set[tuple[str, str, str]]:
    """The namespace, kind and name of what the autoscalers among these scale."""
    return {(each["metadata"].get("namespace", ""), *target) for each in manifests if (target := scale_target(each))}


def label_pods(manifest: Manifest, namespace: str, placement: str) -> None:
    """Label pods so that they count against the placement's reservation. Selectors are immutable, and left alone."""
    template = pod_template(manifest)
    if template is not None and isinstance(metadata := template.get("metadata") or {}, dict):
        labels = metadata.get("labels") or {}
        # Many CRDs declare no labels in their template, and server-side apply refuses an undeclared field.
        if isinstance(labels, dict) and (labels or group_kind(manifest)[0] in _BUILT_IN_GROUPS):
            ours = {PLACEMENT_LABEL: placement, PLACEMENT_NAMESPACE_LABEL: namespace}
            template["metadata"] = metadata | {"labels": labels | ours}


def drop_repeated_variables(manifest: Manifest) -> None:
    """Charts often set a variable twice. kubectl accepts that, and the last wins; server-side apply refuses it."""
    for container in _containers(manifest):
        if isinstance(env := container.get("env"), list) and all(isinstance(dig(each, "name"), str) for each in env):
            container["env"] = list({each["name"]: each for each in env}.values())


def check_rewrites(rewrites: Sequence[ImageRewrite], manifests: Sequence[Manifest], where: str, *, known: bool) -> None:
    """Refuse a rewrite that would do nothing. The images are not `known` if an override may have changed them."""
    if not rewrites:
        return
    images = {str(container.get("image")) for each in manifests for container in _containers(each)}
    repositories = {_in_full(_TAG_OR_DIGEST.sub("", image, count=1)) for image in images}
    for number, rewrite in enumerate(rewrites):
        advice = "give a registry, or a registry and the start of a path, such as docker.io/library"
        if rewrite.to and ":" in rewrite.to.partition("/")[2]:
            raise Invalid(f"{where}.images[{number}].to: {rewrite.to} has a tag; give that as `tag`")
        if rewrite.tag or rewrite.digest:
            if known and not any(_matched_prefix(rewrite, each) for each in repositories):
                raise Invalid(
                    f"{where}.images[{number}]: matches no image of its targets; "
                    "`from` is an image without its tag, or the start of one"
                )
            continue
        if rewrite.from_ is None or any(_matched_prefix(rewrite, each) for each in repositories):
            continue
        host, _, path = rewrite.from_.partition("/")
        is_image = _TAG_OR_DIGEST.sub("", _in_full(rewrite.from_), count=1) in repositories
        if is_image or ":" in path or not _REGISTRY.fullmatch(host):
            raise Invalid(
                f"{where}.images[{number}].from: {rewrite.from_} would match nothing; {advice}. "
                "To change one image, also give `tag` or `digest`"
            )


def rewrite_images(manifest: Manifest, rewrites: Sequence[ImageRewrite]) -> None:
    for container in _containers(manifest):
        if isinstance(container.get("image"), str):
            container["image"] = _rewritten(container["image"], rewrites)


def _containers(manifest: Manifest) -> Iterator[dict[str, Any]]:
    for field in ("initContainers", "containers"):
        if isinstance(listed := dig(pod_template(manifest), "spec", field), list):
            yield from (container for container in listed if isinstance(container, dict))


def _rewritten(image: str, rewrites: Sequence[ImageRewrite]) -> str:
    name = _TAG_OR_DIGEST.sub("", image, count=1)
    repository, version = _in_full(name), image.removeprefix(name)
    for rewrite in rewrites:
        if prefix := _matched_prefix(rewrite, repository):
            if rewrite.to:
                name = rewrite.to.rstrip("/") + repository.removeprefix(prefix)
            return name + (f"@{rewrite.digest}" if rewrite.digest else f":{rewrite.tag}" if rewrite.tag else version)
    return image


def _matched_prefix(rewrite: ImageRewrite, repository: str) -> str | None:
    """The part of the repository that `to` replaces. With a tag or a digest, `from` may name all of it."""
    prefix = (rewrite.from_ or repository.partition("/")[0]).rstrip("/")
    if repository.startswith(f"{prefix}/"):
        return prefix
    return repository if (rewrite.tag or rewrite.digest) and _in_full(prefix) == repository else None


def _in_full(image: str) -> str:
    """As a container runtime reads it: `nginx` is `docker.io/library/nginx`."""
    host, slash, rest = image.partition("/")
    if not slash or not ("." in host or ":" in host or host == "localhost"):
        host, rest = _DEFAULT_REGISTRY, image
    return f"{host}/library/{rest}" if host == _DEFAULT_REGISTRY and "/" not in rest else f"{host}/{rest}"
