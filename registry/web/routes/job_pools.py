"""Job pools."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import Query, Response

from registry.delivery.job_pools.records import PoolRecord, State, pool_key
from registry.delivery.job_pools.serializers import in_full, with_health
from registry.schema.base import Input, Page
from registry.schema.job_pools import MAX_POOL_BYTES, JobPool, JobPoolSpec
from registry.schema.names import DnsLabel
from registry.web.context import Context, IfMatch, RequestContext
from registry.web.guard import guarded_router
from registry.web.openapi.examples import TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.pagination import fair_page
from registry.web.responses import Paging, reply

router = guarded_router("Job pools")

_IN_NAMESPACE = "/v1/namespaces/{namespace}/job-pools"
_ONE = _IN_NAMESPACE + "/{name}"
_CONTAINER = {"name": "render", "image": "renderer:1.4", "resources": {"requests": {"cpu": "2"}}}
_JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [_CONTAINER]}}},
}
_SPEC = {"placement": "batch", "count": 5000, "retries": 1, "template": _JOB}
_COUNTS = {"running": 40, "succeeded": 960, "failed": 0}
_POOL = {
    "name": "frames",
    "namespace": "studio",
    "uid": "3f9c2a71d0",
    "rights": "Team",
    "spec": _SPEC,
    "status": {"phase": "Running", "pending": 4000, **_COUNTS, "clusters": [{"cluster": "geneva-1", **_COUNTS}]},
    "createdAt": TIME,
    "revision": 41,
}
_CHANGES_STATE: dict[str, Any] = {"example": _POOL, "errors": (404, 409, 412)}


class PoolView(Input):
    brief: bool = False
    """Leave out `spec.template` and `status.clusters`, as watch events do."""


class PoolListing(Paging, PoolView):
    pass


@router.get("/v1/job-pools", response_model=Page[JobPool], **operation("viewer", example=page_of(_POOL)))
async def list_all_job_pools(context: Context, listing: Annotated[PoolListing, Query()]) -> Response:
    """The job pools of every namespace that the caller may see, by namespace and name."""
    return await _list(context, "", listing)


@router.get(_IN_NAMESPACE, response_model=Page[JobPool], **operation("viewer", example=page_of(_POOL)))
async def list_job_pools(context: Context, namespace: DnsLabel, listing: Annotated[PoolListing, Query()]) -> Response:
    """The job pools of one namespace."""
    context.user.require_namespace(namespace)
    return await _list(context, pool_key(namespace, ""), listing)


@router.get(_ONE, response_model=JobPool, **operation("viewer", example=_POOL, errors=(404,)))
async def get_job_pool(context: Context, namespace: str, name: str, view: Annotated[PoolView, Query()]) -> Response:
    """One job pool, with its counts on each cluster."""
    pool = context.registry.job_pools.get(namespace, name, context.user)
    return reply(_document(context, pool, view), edited=pool.edited)


@router.put(
    _ONE,
    response_model=JobPool,
    **operation("scheduler", body=_SPEC, example=_POOL, errors=(404, 409, 412), max_body=MAX_POOL_BYTES),
)
async def put_job_pool(
    context: Context, namespace: DnsLabel, name: DnsLabel, spec: JobPoolSpec, if_match: IfMatch = None
) -> Response:
    """Start a job pool, or change anything of one but its template. Its placement need not exist yet."""
    await context.registry.job_pools.put(namespace, name, spec, context.user, if_match)
    return await get_job_pool(context, namespace, name, PoolView())


@router.post(f"{_ONE}:pause", response_model=JobPool, **operation("scheduler", **_CHANGES_STATE))
async def pause_job_pool(context: Context, namespace: str, name: str, if_match: IfMatch = None) -> Response:
    """Start no more jobs. Those that are running go on."""
    return await _set_state(context, namespace, name, "Paused", if_match)


@router.post(f"{_ONE}:resume", response_model=JobPool, **operation("scheduler", **_CHANGES_STATE))
async def resume_job_pool(context: Context, namespace: str, name: str, if_match: IfMatch = None) -> Response:
    """Resume a paused job pool."""
    return await _set_state(context, namespace, name, "Active", if_match)


@router.post(f"{_ONE}:cancel", response_model=JobPool, **operation("scheduler", **_CHANGES_STATE))
async def cancel_job_pool(context: Context, namespace: str, name: str, if_match: IfMatch = None) -> Response:
    """Start no more jobs and delete those that are running, for good. The counts stay."""
    return await _set_state(context, namespace, name, "Cancelled", if_match)


@router.delete(_ONE, **operation("scheduler", status=204, errors=(404, 412)))
async def delete_job_pool(context: Context, namespace: str, name: str, if_match: IfMatch = None) -> None:
    """Delete a job pool. Each cluster deletes its Jobs when it next syncs, however much later that is."""
    await context.registry.job_pools.delete(namespace, name, context.user, if_match)


async def _set_state(
    context: RequestContext, namespace: str, name: str, state: State, if_match: str | None
) -> Response:
    await context.registry.job_pools.set_state(namespace, name, state, context.user, if_match)
    return await get_job_pool(context, namespace, name, PoolView())


def _document(context: RequestContext, pool: PoolRecord, view: PoolView) -> bytes:
    indexes = context.registry.pool_indexes
    if view.brief:
        return with_health(indexes, pool, context.user).encode()
    return in_full(context.registry.job_pools, indexes, pool, context.user).encode()


async def _list(context: RequestContext, prefix: str, listing: PoolListing) -> Response:
    def documents() -> Iterator[tuple[str, bytes]]:
        pools = context.registry.pool_indexes.pools.scan(prefix=prefix, after=listing.continue_)
        return ((key, _document(context, pool, listing)) for key, pool in pools if pool.visible_to(context.user))

    return await fair_page(context, listing, documents)
