"""Creates missing namespaces and CRDs, where permitted. Existing ones are never changed."""

from importlib.resources.abc import Traversable

import structlog

from claims_agent.errors import KubeError
from claims_agent.kube.api import NAMESPACES, KubeApi, Object, Resource
from claims_agent.workers import StopSignal
from registry.schema.documents import load_yaml

CRDS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions", "CustomResourceDefinition", namespaced=False)
_SERVED_WITHIN_SECONDS = 10
_POLL_SECONDS = 0.1

log = structlog.get_logger()


def ensure_namespace(api: KubeApi, name: str) -> None:
    _create_if_permitted(api, NAMESPACES, NAMESPACES.new(name))


def ensure_crd(api: KubeApi, manifest: Traversable, stop: StopSignal) -> bool:
    """Create the CRD in this YAML file if it is missing. Returns whether its kind is served, in any version."""
    crd = load_yaml(manifest.read_bytes())
    spec = crd["spec"]

    def is_served() -> bool:
        return any(api.discover(f"{spec['group']}/{each['name']}", spec["names"]["kind"]) for each in spec["versions"])

    if is_served():
        return True
    if _create_if_permitted(api, CRDS, crd):
        for _ in range(int(_SERVED_WITHIN_SECONDS / _POLL_SECONDS)):
            if is_served():
                return True
            stop.sleep(_POLL_SECONDS)
    return False


def _create_if_permitted(api: KubeApi, resource: Resource, body: Object) -> bool:
    """Whether the object is now known to exist."""
    try:
        api.create(resource, body)
    except KubeError as error:
        if error.status not in (403, 409):
            raise
        return error.status == 409
    log.info("created", kind=resource.kind, name=body["metadata"]["name"])
    return True
