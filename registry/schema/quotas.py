"""Namespace quotas: how much of the fleet one namespace may reserve."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from registry.schema.base import Input, Model
from registry.schema.placement import Names
from registry.schema.quantities import ResourceList

QUOTA_EXCEEDED = "QuotaExceeded"


def resource_of(key: str) -> str:
    """As in a ResourceQuota, `requests.cpu` and `cpu` mean the same."""
    return key.removeprefix("requests.")


def _check_resources(hard: dict[str, str]) -> dict[str, str]:
    for key in hard:
        if key.startswith(("limits.", "count/")):
            raise ValueError(f"{key} is never reserved; a quota bounds only requests, such as cpu, memory and pods")
        if key != resource_of(key) and resource_of(key) in hard:
            raise ValueError(f"{key} and {resource_of(key)} are the same resource; give one of them")
    return hard


class QuotaSpec(Input):
    hard: Annotated[ResourceList, AfterValidator(_check_resources)]
    """The most that the namespace's placements and job pools may reserve together. Each replica takes one of `pods`."""
    cluster_sets: Annotated[Names, Field(min_length=1)] | None = None
    """The quota counts and bounds only what is reserved in these sets. Default: the whole fleet."""


class QuotaStatus(Model):
    used: dict[str, str]
    """What is reserved now, for each resource of `hard`."""


class Quota(Model):
    namespace: str
    spec: dict[str, Any]
    """The body that was PUT."""
    status: QuotaStatus
    revision: int
