"""The operations on job pools, as calls. Each is also a method of both clients."""

from registry.client.call import Call, Collection, delete, get, path, write
from registry.schema.base import Page
from registry.schema.job_pools import JobPool, JobPoolSpec

_ONE = "/v1/namespaces/{}/job-pools/{}"


def list_job_pools(namespace: str | None = None, *, brief: bool = False) -> Call[Page[JobPool]]:
    """Of every namespace, unless one is named. `brief` leaves out templates and the counts by cluster."""
    route = "/v1/job-pools" if namespace is None else path("/v1/namespaces/{}/job-pools", namespace)
    return get(route, Page[JobPool], brief=brief)


def job_pools(namespace: str | None = None) -> Collection[JobPool]:
    """A collection for `Cache`. As in watch events, the pools are brief."""
    return Collection(
        "JobPool", JobPool.model_validate, list_job_pools(namespace, brief=True), {"namespace": namespace}
    )


def get_job_pool(namespace: str, name: str, *, brief: bool = False) -> Call[JobPool]:
    return get(path(_ONE, namespace, name), JobPool, brief=brief)


def put_job_pool(namespace: str, name: str, spec: JobPoolSpec, *, if_match: str | None = None) -> Call[JobPool]:
    return write("PUT", path(_ONE, namespace, name), JobPool, spec).if_match(if_match)


def pause_job_pool(namespace: str, name: str, *, if_match: str | None = None) -> Call[JobPool]:
    return write("POST", path(f"{_ONE}:pause", namespace, name), JobPool).if_match(if_match)


def resume_job_pool(namespace: str, name: str, *, if_match: str | None = None) -> Call[JobPool]:
    return write("POST", path(f"{_ONE}:resume", namespace, name), JobPool).if_match(if_match)


def cancel_job_pool(namespace: str, name: str, *, if_match: str | None = None) -> Call[JobPool]:
    return write("POST", path(f"{_ONE}:cancel", namespace, name), JobPool).if_match(if_match)


def delete_job_pool(namespace: str, name: str, *, if_match: str | None = None) -> Call[None]:
    return delete(path(_ONE, namespace, name)).if_match(if_match)
