"""Validates a pool's Job template, and computes the resource requests of one job."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic.alias_generators import to_camel

from registry.schema.base import Count, Flag, describe_invalid
from registry.schema.limits import MAX_RESOURCE_NAMES
from registry.schema.names import DnsLabel, Labels
from registry.schema.node_rules import PodRules, node_rules_of_pod
from registry.schema.pod_requests import pod_requests
from registry.schema.quantities import MAX_MILLI, ResourceList, parse_resources
from registry.schema.work_manifests import DEFAULT_AGENT_NAMESPACE, Manifest, check_team_manifest, check_team_namespace


class _Part(BaseModel, alias_generator=to_camel, hide_input_in_errors=True):
    """Only the parts that the registry or the agent reads. The cluster validates the rest."""


class _Resources(_Part):
    requests: ResourceList | None = None
    limits: ResourceList | None = None


class _Container(_Part):
    name: str = ""
    restart_policy: str | None = None
    resources: _Resources | None = None
    env: list[dict[str, Any]] | None = None


class _PodSpec(_Part):
    containers: list[_Container] = Field(min_length=1)
    init_containers: list[_Container] | None = None
    resources: _Resources | None = None
    overhead: ResourceList | None = None


class _Metadata(_Part):
    namespace: DnsLabel | None = None
    labels: Labels | None = None
    annotations: dict[str, str] | None = None


class _Pod(_Part):
    metadata: _Metadata | None = None
    spec: _PodSpec


class _JobSpec(_Part):
    template: _Pod
    parallelism: Count | None = None
    completion_mode: str | None = None
    suspend: Flag | None = None
    manual_selector: Flag | None = None
    ttl_seconds_after_finished: Count | None = None


class _Job(_Part):
    metadata: _Metadata | None = None
    spec: _JobSpec


def check_template(template: Manifest) -> Manifest:
    if (template.get("apiVersion", "batch/v1"), template.get("kind", "Job")) != ("batch/v1", "Job"):
        raise ValueError("must be a Job: apiVersion batch/v1, kind Job")
    try:
        spec = _Job.model_validate(template).spec
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None
    if spec.parallelism not in (None, 1):
        raise ValueError("spec.parallelism must be 1: each job is one pod, and the pool has a parallelism of its own")
    if spec.completion_mode == "Indexed":
        raise ValueError("spec.completionMode must not be Indexed: give the pool a count, and read JOB_INDEX")
    if spec.suspend:
        raise ValueError("spec.suspend must not be set: pause the pool instead")
    if spec.manual_selector:
        raise ValueError("spec.manualSelector must not be set: the pool's Jobs would claim each other's pods")
    job_node_rules(template)
    requests = job_requests(template)
    if len(requests) > MAX_RESOURCE_NAMES or max(requests.values(), default=0) > MAX_MILLI:
        raise ValueError("its containers together request more than any cluster can report")
    return template


def check_team_job(
    pool: str, job_namespace: str, namespace: str, agent_namespace: str = DEFAULT_AGENT_NAMESPACE
) -> None:
    """Raises unless a team in `namespace` may have its Jobs there."""
    check_team_namespace(namespace, agent_namespace)
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": pool, "namespace": job_namespace}}
    check_team_manifest(job, namespace)


def job_requests(template: Manifest) -> dict[str, int]:
    """In milli, as kube-scheduler will count its pod. Amounts of zero are left out."""
    spec = _Job.model_validate(template).spec.template.spec.model_dump(by_alias=True, exclude_none=True)
    # The API server takes a limit on the whole pod as its request, where nothing else requests that resource.
    requests = parse_resources(spec.get("resources", {}).get("limits", {})) | pod_requests({"spec": spec})
    return {name: amount for name, amount in requests.items() if amount}


def job_node_rules(template: Manifest) -> PodRules | None:
    """Its pod's node selector, node affinity and tolerations, if it has any."""
    try:
        return node_rules_of_pod(template["spec"]["template"]["spec"])
    except ValidationError as error:
        raise ValueError(f"spec.template.spec has a node rule that is not valid: {describe_invalid(error)}") from None
