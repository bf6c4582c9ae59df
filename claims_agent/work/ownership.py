"""The label and annotations that record which work owns an object."""

from claims_agent.kube.api import Object
from registry.schema.names import RESERVED_PREFIX
from registry.schema.work_manifests import dig

MANAGED_LABEL = RESERVED_PREFIX + "managed"
WORK_ANNOTATION = RESERVED_PREFIX + "work"
ORPHAN_ANNOTATION = RESERVED_PREFIX + "orphan"

DISOWN_PATCH = {
    "metadata": {"labels": {MANAGED_LABEL: None}, "annotations": {WORK_ANNOTATION: None, ORPHAN_ANNOTATION: None}}
}


def owner_metadata(work: str, *, orphan: bool) -> Object:
    annotations = {WORK_ANNOTATION: work} | ({ORPHAN_ANNOTATION: "true"} if orphan else {})
    return {"labels": {MANAGED_LABEL: "true"}, "annotations": annotations}


def owner_of(live: Object) -> str | None:
    """Return the owning work as `namespace/name`, or None."""
    work: str | None = dig(live, "metadata", "annotations", WORK_ANNOTATION)
    return work


def is_to_be_orphaned(live: Object) -> bool:
    return bool(dig(live, "metadata", "annotations", ORPHAN_ANNOTATION) == "true")
