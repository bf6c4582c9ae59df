"""The label and annotations that record which work owns an object, and what the agent must remember about it."""

from claims_agent.kube.api import Object
from registry.schema.names import RESERVED_PREFIX
from registry.schema.work_manifests import dig

MANAGED_LABEL = RESERVED_PREFIX + "managed"
WORK_ANNOTATION = RESERVED_PREFIX + "work"
ORPHAN_ANNOTATION = RESERVED_PREFIX + "orphan"
KEPT_BY_ANNOTATION = RESERVED_PREFIX + "kept-by"
SHARE_ANNOTATION = RESERVED_PREFIX + "share"
GROWING_ANNOTATION = RESERVED_PREFIX + "growing"
AUTOSCALER_ANNOTATION = RESERVED_PREFIX + "autoscaler"
HOOK_RUN_ANNOTATION = RESERVED_PREFIX + "hook-run"
PULL_SECRETS_ANNOTATION = RESERVED_PREFIX + "pull-secrets"

_WHILE_OWNED = (WORK_ANNOTATION, ORPHAN_ANNOTATION, SHARE_ANNOTATION, GROWING_ANNOTATION, AUTOSCALER_ANNOTATION)


def disown_patch(kept_by: str | None = None) -> Object:
    """`kept_by` is the work that may take the object back without the option adopt."""
    annotations = dict.fromkeys(_WHILE_OWNED) | {KEPT_BY_ANNOTATION: kept_by}
    return {"metadata": {"labels": {MANAGED_LABEL: None}, "annotations": annotations}}


def owner_metadata(work: str, *, orphan: bool) -> Object:
    annotations = {WORK_ANNOTATION: work} | ({ORPHAN_ANNOTATION: "true"} if orphan else {})
    return {"labels": {MANAGED_LABEL: "true"}, "annotations": annotations}


def owner_of(live: Object) -> str | None:
    """Return the owning work as `namespace/name`, or None."""
    work: str | None = dig(live, "metadata", "annotations", WORK_ANNOTATION)
    return work


def was_kept_by(live: Object, work: str) -> bool:
    return bool(dig(live, "metadata", "annotations", KEPT_BY_ANNOTATION) == work)


def has_keep_policy(live: Object) -> bool:
    return str(dig(live, "metadata", "annotations", "helm.sh/resource-policy")).strip().lower() == "keep"


def is_to_be_orphaned(live: Object) -> bool:
    return bool(dig(live, "metadata", "annotations", ORPHAN_ANNOTATION) == "true")
