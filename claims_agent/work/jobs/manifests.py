"""Builds a pool's Jobs and their patches from the template, and parses them back. No I/O."""

from contextlib import suppress
from typing import Literal, NamedTuple

from claims_agent.kube.api import Object, Resource
from registry.schema.job_protocol import PoolOrder
from registry.schema.job_sets import JobId
from registry.schema.names import PLACEMENT_LABEL, PLACEMENT_NAMESPACE_LABEL, RESERVED_PREFIX
from registry.schema.work_manifests import dig
from registry.schema.work_protocol import as_text

JOBS = Resource("batch/v1", "jobs", "Job")

POOL_LABEL = RESERVED_PREFIX + "job-pool"
UID_LABEL = RESERVED_PREFIX + "job-pool-uid"
INDEX_LABEL = RESERVED_PREFIX + "job-index"
ATTEMPT_LABEL = RESERVED_PREFIX + "job-attempt"
_HELD_ANNOTATION = RESERVED_PREFIX + "held"
_TTL_ANNOTATION = RESERVED_PREFIX + "ttl-seconds-after-finished"

# What the API server adds, and `kubectl get job -o yaml` therefore prints.
_GENERATED_LABELS = {"controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"}
_POOL_NAME_LENGTH = 38  # Leaves space in 63 characters for the uid, index and attempt.


class Job(NamedTuple):
    """What the informer keeps of a Job."""

    namespace: str
    name: str
    uid: str
    pool_uid: str
    id: JobId
    held: bool
    """True until the agent unsuspends it. False for a Job that someone else suspends later."""
    has_run: bool
    """Whether its status counts a pod that is ready or has succeeded."""
    result: Literal["Complete", "Failed"] | None
    reason: str
    message: str
    ttl_seconds: int | None


def job_name(pool: str, uid: str, job: JobId) -> str:
    return f"{pool[:_POOL_NAME_LENGTH].rstrip('-')}-{uid}-{job.number}-{job.attempt}"


def make_job(desired: PoolOrder, template: Object, job: JobId) -> Object:
    """Build a Job. It is suspended and its TTL is moved to an annotation, so it cannot run or expire unrecorded."""
    index, attempt = str(job.number), str(job.attempt)
    labels = {POOL_LABEL: desired.name, UID_LABEL: desired.uid, INDEX_LABEL: index, ATTEMPT_LABEL: attempt}
    spec = {field: value for field, value in template["spec"].items() if field != "selector"}
    annotations = {_HELD_ANNOTATION: "true"}
    if (ttl := spec.pop("ttlSecondsAfterFinished", None)) is not None:
        annotations[_TTL_ANNOTATION] = str(ttl)

    pod, variables = spec["template"], {"JOB_INDEX": index, "JOB_ATTEMPT": attempt}
    containers = {
        field: [_with_variables(container, variables) for container in pod["spec"].get(field) or ()]
        for field in ("initContainers", "containers")
    }
    placement_labels = {PLACEMENT_LABEL: desired.placement, PLACEMENT_NAMESPACE_LABEL: desired.namespace}
    spec["template"] = {"metadata": _metadata(pod, labels | placement_labels, {}), "spec": pod["spec"] | containers}
    made = JOBS.new(job_name(desired.name, desired.uid, job), desired.job_namespace, spec=spec | {"suspend": True})
    made["metadata"] |= _metadata(template, labels, annotations)
    return made


def unsuspend_patch(job: Job) -> Object:
    """The patch that lets a held Job run."""
    return {"metadata": {"uid": job.uid, "annotations": {_HELD_ANNOTATION: None}}, "spec": {"suspend": False}}


def expire_patch(job: Job) -> Object:
    """The patch that takes a finished Job out of its pool, and gives it the template's time to live."""
    return {
        "metadata": {"uid": job.uid, "labels": {UID_LABEL: None}},
        "spec": {"ttlSecondsAfterFinished": job.ttl_seconds},
    }


def summarize_job(live: Object) -> Job | None:
    """Parse a Job. Returns None for a user's copy of a pool's Job, and for an unfinished one that is being deleted."""
    metadata = live["metadata"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    conditions = dig(live, "status", "conditions") or ()
    final_conditions = (
        each for each in conditions if each["type"] in ("Complete", "Failed") and each["status"] == "True"
    )
    final_condition: Object = next(final_conditions, {})
    with suppress(KeyError, ValueError):
        job = JobId(int(labels[ATTEMPT_LABEL]), int(labels[INDEX_LABEL]))
        genuine = job.is_valid and metadata["name"] == job_name(labels[POOL_LABEL], labels[UID_LABEL], job)
        if genuine and (final_condition or "deletionTimestamp" not in metadata):
            ttl = annotations.get(_TTL_ANNOTATION, "")
            return Job(
                namespace=metadata["namespace"],
                name=metadata["name"],
                uid=metadata["uid"],
                pool_uid=labels[UID_LABEL],
                id=job,
                held=_HELD_ANNOTATION in annotations,
                has_run=bool(dig(live, "status", "ready") or dig(live, "status", "succeeded")),
                result=final_condition.get("type"),
                reason=as_text(final_condition.get("reason", ""), 63),
                message=as_text(final_condition.get("message", "")),
                ttl_seconds=int(ttl) if ttl.isdecimal() else None,
            )
    return None


def _metadata(template: Object, labels: dict[str, str], annotations: dict[str, str]) -> Object:
    given = dig(template, "metadata", "labels") or {}
    return {
        "labels": {key: value for key, value in given.items() if key not in _GENERATED_LABELS} | labels,
        "annotations": (dig(template, "metadata", "annotations") or {}) | annotations,
    }


def _with_variables(container: Object, variables: dict[str, str]) -> Object:
    """Add environment variables, before the container's own so that those can refer to them."""
    others = [each for each in container.get("env") or () if str(each.get("name")) not in variables]
    return container | {"env": [*({"name": name, "value": value} for name, value in variables.items()), *others]}
