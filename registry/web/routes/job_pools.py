"""Job pools."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import Query, Response

from registry.delivery.pools.dispatcher import PoolDispatcher
from registry.delivery.pools.documents import in_brief, in_full
from registry.delivery.pools.pools import JobPools
from registry.delivery.pools.records import POOL, PoolRecord, State, pool_key
from registry.delivery.pools.tables import PoolTables
from registry.membership.core import Core
from registry.schema.base import Input, Page
from registry.schema.job_pools import MAX_POOL_BYTES, JobPool, JobPoolSpec
from registry.schema.names import DnsLabel
from registry.web.examples import TIME, page_of
from registry.web.guard import guarded_router
from registry.web.operations import operation
from registry.web.paced_pages import paced_page
from registry.web.replies import Paging, reply
from registry.web.visit import IfMatch, Visit, Visiting
from registry.web.watchable import Watchable, Watchables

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


def install(core: Core) -> None:
    core.feature(JobPools)
    core.feature(PoolDispatcher)
    core.feature(Watchables).add(
        Watchable(
            POOL,
            encode=lambda pool: in_brief(pool).encode(),
            visible=lambda pool, user: pool.visible_to(user),
            namespace=lambda pool: pool.origin.namespace,
        )
    )


@router.get("/v1/job-pools", response_model=Page[JobPool], **operation("viewer", example=page_of(_POOL)))
async def list_all_job_pools(visit: Visiting, listing: Annotated[PoolListing, Query()]) -> Response:
    """The job pools of every namespace that the caller may see, by namespace and name."""
    return await _list(visit, "", listing)


@router.get(_IN_NAMESPACE, response_model=Page[JobPool], **operation("viewer", example=page_of(_POOL)))
async def list_job_pools(visit: Visiting, namespace: DnsLabel, listing: Annotated[PoolListing, Query()]) -> Response:
    """The job pools of one namespace."""
    visit.user.require_namespace(namespace)
    return await _list(visit, pool_key(namespace, ""), listing)


@router.get(_ONE, response_model=JobPool, **operation("viewer", example=_POOL, errors=(404,)))
async def get_job_pool(visit: Visiting, namespace: str, name: str, view: Annotated[PoolView, Query()]) -> Response:
    """One job pool, with its counts on each cluster."""
    pool = visit.core.feature(JobPools).get(namespace, name, visit.user)
    return reply(_document(visit, pool, view), edited=pool.edited)


@router.put(
    _ONE,
    response_model=JobPool,
    **operation("scheduler", body=_SPEC, example=_POOL, errors=(404, 409, 412), max_body=MAX_POOL_BYTES),
)
async def put_job_pool(
    visit: Visiting, namespace: DnsLabel, name: DnsLabel, spec: JobPoolSpec, if_match: IfMatch = None
) -> Response:
    """Start a job pool, or change anything of one but its template. Its placement need not exist yet."""
    await visit.core.feature(JobPools).put(namespace, name, spec, visit.user, if_match)
    return await get_job_pool(visit, namespace, name, PoolView())


@router.post(f"{_ONE}:pause", response_model=JobPool, **operation("scheduler", **_CHANGES_STATE))
async def pause_job_pool(visit: Visiting, namespace: str, name: str, if_match: IfMatch = None) -> Response:
    """Start no more jobs. Those that are running go on."""
    return await _set_state(visit, namespace, name, "Paused", if_match)


@router.post(f"{_ONE}:resume", response_model=JobPool, **operation("scheduler", **_CHANGES_STATE))
async def resume_job_pool(visit: Visiting, namespace: str, name: str, if_match: IfMatch = None) -> Response:
    """Go on after a pause."""
    return await _set_state(visit, namespace, name, "Active", if_match)


@router.post(f"{_ONE}:cancel", response_model=JobPool, **operation("scheduler", **_CHANGES_STATE))
async def cancel_job_pool(visit: Visiting, namespace: str, name: str, if_match: IfMatch = None) -> Response:
    """Start no more jobs and delete those that are running, for good. The counts stay."""
    return await _set_state(visit, namespace, name, "Cancelled", if_match)


@router.delete(_ONE, **operation("scheduler", status=204, errors=(404, 412)))
async def delete_job_pool(visit: Visiting, namespace: str, name: str, if_match: IfMatch = None) -> None:
    """Delete a job pool. Each cluster deletes its Jobs as soon as it hears, however much later that is."""
    await visit.core.feature(JobPools).delete(namespace, name, visit.user, if_match)


async def _set_state(visit: Visit, namespace: str, name: str, state: State, if_match: str | None) -> Response:
    await visit.core.feature(JobPools).set_state(namespace, name, state, visit.user, if_match)
    return await get_job_pool(visit, namespace, name, PoolView())


def _document(visit: Visit, pool: PoolRecord, view: PoolView) -> bytes:
    return (in_brief(pool) if view.brief else in_full(visit.core, pool, visit.user)).encode()


async def _list(visit: Visit, prefix: str, listing: PoolListing) -> Response:
    def documents() -> Iterator[tuple[str, bytes]]:
        pools = visit.core.feature(PoolTables).pools.scan(prefix=prefix, after=listing.continue_)
        return ((key, _document(visit, pool, listing)) for key, pool in pools if pool.visible_to(visit.user))

    return await paced_page(visit, listing, documents)
