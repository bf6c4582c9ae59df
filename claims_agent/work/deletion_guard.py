"""Prevents cascading deletes: a Namespace or CRD is kept while it holds objects that are not the work's."""

from collections.abc import Iterator

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from registry.schema.work_manifests import group_kind

_MADE_BY_KUBERNETES = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
_DERIVED_KINDS = {"Event", "Endpoints", "PodMetrics"}


def holds_others(kube: KubeApi, live: Object) -> bool:
    """Call this after deleting the work's own objects. If the contents cannot be listed, assume that there are some."""
    try:
        return any(_is_independent(resource, item) for resource, item in _contents(kube, live))
    except KubeError as error:
        if error.transient:
            raise
        return True


def _contents(kube: KubeApi, live: Object) -> Iterator[tuple[Resource, Object]]:
    if group_kind(live) == ("", "Namespace"):
        for resource in _namespaced_resources(kube):
            yield from ((resource, item) for item in kube.list(resource, live["metadata"]["name"]))
    elif group_kind(live) == ("apiextensions.k8s.io", "CustomResourceDefinition"):
        spec = live["spec"]
        version = max(spec["versions"], key=lambda each: each["served"])["name"]
        resource = Resource(f"{spec['group']}/{version}", spec["names"]["plural"], spec["names"]["kind"])
        yield from ((resource, item) for item in kube.list(resource))


def _namespaced_resources(kube: KubeApi) -> Iterator[Resource]:
    seen: set[tuple[str, str]] = set()
    groups = kube.request("GET", "/apis")["groups"]
    for api_version in ("v1", *(version["groupVersion"] for group in groups for version in group["versions"])):
        group = api_version.rpartition("/")[0]
        for each in kube.request("GET", f"/{'apis' if group else 'api'}/{api_version}")["resources"] or ():
            wanted = each["namespaced"] and "list" in (each["verbs"] or ()) and each["kind"] not in _DERIVED_KINDS
            if wanted and (group, each["name"]) not in seen:
                seen.add((group, each["name"]))
                yield Resource(api_version, each["name"], each["kind"])


def _is_independent(resource: Resource, item: Object) -> bool:
    metadata = item["metadata"]
    return not (
        metadata.get("deletionTimestamp")
        or metadata.get("ownerReferences")
        or (resource.kind, metadata["name"]) in _MADE_BY_KUBERNETES
    )
