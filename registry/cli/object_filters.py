"""What `get` can ask of a Kubernetes object that no selector can."""

from collections.abc import Iterator
from typing import Any

_CONTAINERS = ("initContainers", "containers", "ephemeralContainers")
_STATUSES = ("initContainerStatuses", "containerStatuses")


def images_of(manifest: dict[str, Any]) -> list[str]:
    """Of a pod, or of any workload that has a pod's template somewhere in its spec."""
    return list(dict.fromkeys(_images_under(manifest.get("spec"))))


def runs_image(manifest: dict[str, Any], text: str) -> bool:
    """A pod also matches by the digest that its node resolved a tag to."""
    status = manifest.get("status") or {}
    digests = [each.get("imageID", "") for key in _STATUSES for each in status.get(key) or ()]
    return any(text in image for image in images_of(manifest) + digests)


def is_failing(pod: dict[str, Any]) -> bool:
    """Neither ready nor completed. The phase does not tell: a pod in a crash loop is Running."""
    status = pod.get("status") or {}
    ready = any(each.get("type") == "Ready" and each.get("status") == "True" for each in status.get("conditions") or ())
    return not ready and status.get("phase") != "Succeeded"


def _images_under(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, child in value.items():
            if key in _CONTAINERS and isinstance(child, list):
                yield from (str(each["image"]) for each in child if isinstance(each, dict) and "image" in each)
            else:
                yield from _images_under(child)
    elif isinstance(value, list):
        for child in value:
            yield from _images_under(child)
