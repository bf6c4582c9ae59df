"""Prevents cascading deletes: a Namespace or CRD is kept while it holds objects that are not the work's."""

from collections.abc import Iterator
from contextlib import contextmanager

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.work.discovery import Discovery
from registry.schema.work_manifests import dig, group_kind

# What Kubernetes, OpenShift and common add-ons put in every namespace.
_IN_EVERY_NAMESPACE = {
    "ConfigMap": {
        "kube-root-ca.crt",
        "openshift-service-ca.crt",
        "istio-ca-root-cert",
        "istio-ca-crl",
        "config-service-cabundle",
        "config-trusted-cabundle",
    },
    "ServiceAccount": {"default", "builder", "deployer", "pipeline"},
    "RoleBinding": {
        "system:deployers",
        "system:image-builders",
        "system:image-pullers",
        "openshift-pipelines-edit",
        "pipelines-scc-rolebinding",
    },
}
# Labels and annotations of objects that a controller derives from something else.
_SIGNS_OF_A_COPY = {
    "generate.kyverno.io/policy-name",
    "kubernetes.io/service-account.name",
    "olm.copiedFrom",
    "openshift.io/internal-registry-auth-token.service-account",
    "reflector.v1.k8s.emberstack.com/auto-reflects",
    "replicator.v1.mittwald.de/replicated-at",
}
# A Lease is what an operator's leader election leaves behind.
_DERIVED_KINDS = {"Event", "Endpoints", "Lease", "PackageManifest"}
# These count even if they have an owner, which may be someone else's cluster-scoped object.
_NEVER_COPIES = {"Pod", "PersistentVolumeClaim"}
_MAX_OWNER_DEPTH = 8


def holds_others(kube: KubeApi, live: Object) -> bool:
    """Call this after deleting the work's own objects. If the contents cannot be listed, assume that there are some."""
    try:
        if group_kind(live) == ("", "Namespace"):
            discovery = Discovery(kube)
            return any(
                _will_stay(kube, discovery, item) if resource.kind in _NEVER_COPIES else _is_independent(resource, item)
                for resource in _namespaced_resources(kube)
                for item in _listed(kube, resource, live["metadata"]["name"])
            )
        if group_kind(live) == ("apiextensions.k8s.io", "CustomResourceDefinition"):
            spec, discovery = live["spec"], Discovery(kube)
            version = max(spec["versions"], key=lambda each: each["served"])["name"]
            resource = Resource(f"{spec['group']}/{version}", spec["names"]["plural"], spec["names"]["kind"])
            return any(_will_stay(kube, discovery, item) for item in kube.list(resource))
    except KubeError as error:
        if error.transient:
            raise
        return True
    return False


def _listed(kube: KubeApi, resource: Resource, namespace: str) -> Iterator[Object]:
    with _unless_no_longer_served():
        yield from kube.list(resource, namespace)


@contextmanager
def _unless_no_longer_served() -> Iterator[None]:
    """Discovery goes on listing a kind for a moment after its CRD is deleted."""
    try:
        yield
    except KubeError as error:
        if error.status != 404:
            raise


def _will_stay(kube: KubeApi, discovery: Discovery, item: Object | None, depth: int = 0) -> bool:
    """False for an object that is being deleted, or that the garbage collector is about to delete."""
    if item is None or item["metadata"].get("deletionTimestamp"):
        return False
    owners = item["metadata"].get("ownerReferences")
    if not owners or depth == _MAX_OWNER_DEPTH:
        return True
    for owner in owners:
        resource = discovery.find(owner["apiVersion"], owner["kind"])
        namespace = item["metadata"].get("namespace") if resource and resource.namespaced else None
        found = kube.get(resource, owner["name"], namespace) if resource else None
        if dig(found, "metadata", "uid") == owner["uid"] and _will_stay(kube, discovery, found, depth + 1):
            return True
    return False


def _namespaced_resources(kube: KubeApi) -> Iterator[Resource]:
    seen: set[tuple[str, str]] = set()
    groups = kube.request("GET", "/apis")["groups"]
    for api_version in ("v1", *(version["groupVersion"] for group in groups for version in group["versions"])):
        group = api_version.rpartition("/")[0]
        if group.endswith("metrics.k8s.io"):  # These store nothing, and their servers are often down.
            continue
        served = None
        with _unless_no_longer_served():
            served = kube.request("GET", f"/{'apis' if group else 'api'}/{api_version}")["resources"]
        for each in served or ():
            wanted = each["namespaced"] and "list" in (each["verbs"] or ()) and each["kind"] not in _DERIVED_KINDS
            if wanted and (group, each["name"]) not in seen:
                seen.add((group, each["name"]))
                yield Resource(api_version, each["name"], each["kind"])


def _is_independent(resource: Resource, item: Object) -> bool:
    metadata = item["metadata"]
    return not (
        metadata.get("deletionTimestamp")
        or metadata.get("ownerReferences")
        or metadata["name"] in _IN_EVERY_NAMESPACE.get(resource.kind, ())
        or not _SIGNS_OF_A_COPY.isdisjoint([*(metadata.get("labels") or ()), *(metadata.get("annotations") or ())])
    )
