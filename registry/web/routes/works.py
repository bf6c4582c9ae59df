"""Works."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

from fastapi import Query, Response

from registry.delivery.strays import list_strays
from registry.schema.base import Input, Page
from registry.schema.names import DnsLabel
from registry.schema.works import (
    MAX_WORK_BYTES,
    ClusterWork,
    ClusterWorkStatus,
    RemovalConfirmation,
    Stray,
    Work,
    WorkClusterFilter,
    WorkPreview,
    WorkSpec,
)
from registry.web.context import Context, IfMatch, RequestContext
from registry.web.dry_run import Options, WriteOptions, delete_or_preview
from registry.web.guard import guarded_router
from registry.web.openapi.examples import TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.pagination import fair_page
from registry.web.responses import Paging, reply

router = guarded_router("Works")

_ONE = "/v1/namespaces/{namespace}/works/{name}"
_MANIFEST = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"language": "en"}}
_PATCH = [{"op": "replace", "path": "/data/language", "value": "fr"}]
_SPEC = {
    "placement": "web",
    "manifests": [_MANIFEST],
    "overrides": [{"labelSelector": "country=fr", "target": {"kind": "ConfigMap", "name": "web"}, "patch": _PATCH}],
}
_APPLIED = [{"type": "Applied", "status": "True", "reason": "AppliedWorkComplete", "lastTransitionTime": TIME}]
_CLUSTER = {"cluster": "geneva-1", "generation": 40, "conditions": _APPLIED, "manifestConditions": []}
EXAMPLE_WORK = {
    "name": "web",
    "namespace": "shop",
    "generation": 40,
    "rights": "Team",
    "createdAt": TIME,
    "revision": 41,
    "spec": _SPEC,
    "status": {"conditions": _APPLIED, "summary": {"clusters": 1, "applied": 1}, "clusters": [_CLUSTER]},
}
_STRAY = {"cluster": "geneva-1", "namespace": "shop", "name": "web", "reason": "UnknownWork", "message": "it stays"}


class WorkView(Input):
    clusters: bool = True
    """False leaves `status.clusters` empty, which is much less to read."""


class WorkListing(Paging, WorkView):
    pass


class ClusterListing(Paging, WorkClusterFilter):
    pass


class Deletion(WriteOptions):
    orphan: bool = False
    """Leave the objects on the clusters, and wait for none. It also ends a deletion that is under way."""


@router.get("/v1/works", response_model=Page[Work], **operation("viewer", example=page_of(EXAMPLE_WORK)))
async def list_all_works(context: Context, listing: Annotated[WorkListing, Query()]) -> Response:
    """The works of every namespace that the caller may see, by namespace and name."""
    return await _list(context, "", listing)


@router.get("/v1/works/strays", response_model=Page[Stray], **operation("viewer", example=page_of(_STRAY)))
async def list_stray_works(context: Context, paging: Annotated[Paging, Query()]) -> Response:
    """What clusters hold from changes that a restore lost, by cluster."""
    indexes = context.registry.work_indexes
    return await fair_page(context, paging, partial(list_strays, indexes, context.user, paging.continue_))


@router.get(
    "/v1/namespaces/{namespace}/works", response_model=Page[Work], **operation("viewer", example=page_of(EXAMPLE_WORK))
)
async def list_works(context: Context, namespace: DnsLabel, listing: Annotated[WorkListing, Query()]) -> Response:
    """The works of one namespace."""
    context.user.require_namespace(namespace)
    return await _list(context, f"{namespace}/", listing)


@router.get(_ONE, response_model=Work, **operation("viewer", example=EXAMPLE_WORK, errors=(404,)))
async def get_work(context: Context, namespace: str, name: str, view: Annotated[WorkView, Query()]) -> Response:
    """One work. Secrets' values are redacted unless the caller may write it."""
    work = context.registry.works.get(namespace, name, context.user)
    document = context.registry.work_serializer.for_user(work, context.user, with_clusters=view.clusters)
    return reply(document, edited=work.edited)


@router.get(
    f"{_ONE}/clusters",
    response_model=Page[ClusterWorkStatus],
    **operation("viewer", example=page_of(_CLUSTER), errors=(404,)),
)
async def list_work_clusters(
    context: Context, namespace: str, name: str, listing: Annotated[ClusterListing, Query()]
) -> Response:
    """A work's `status.clusters`, a page at a time."""

    def documents() -> Iterator[tuple[str, bytes]]:
        work = context.registry.works.get(namespace, name, context.user)
        return context.registry.work_serializer.clusters(work, context.user, listing, listing.continue_)

    return await fair_page(context, listing, documents)


@router.get(
    "/v1/clusters/{name}/works",
    response_model=Page[ClusterWork],
    **operation("viewer", example=page_of({"namespace": "shop", "name": "web", "status": _CLUSTER}), errors=(404,)),
)
async def list_cluster_works(context: Context, name: str, paging: Annotated[Paging, Query()]) -> Response:
    """The works on one cluster that the caller may see, each with its status there, by namespace and name."""

    def documents() -> Iterator[tuple[str, bytes]]:
        cluster = context.core.administration.get(name, context.user)
        return context.registry.work_serializer.on_cluster(cluster, context.user, paging.continue_)

    return await fair_page(context, paging, documents)


@router.put(
    _ONE,
    response_model=Work,
    **operation("scheduler", body=_SPEC, example=EXAMPLE_WORK, errors=(404, 409, 412), max_body=MAX_WORK_BYTES),
)
async def put_work(
    context: Context, namespace: DnsLabel, name: DnsLabel, spec: WorkSpec, options: Options, if_match: IfMatch = None
) -> Response:
    """Create or replace a work. Its placement need not exist yet."""
    write = partial(context.registry.works.put, namespace, name, spec, context.user, if_match)
    if options.dry_run:
        return reply(await context.registry.previews.of_write(context.user, write))
    await write()
    return await get_work(context, namespace, name, WorkView())


@router.post(
    f"{_ONE}:preview",
    response_model=WorkPreview,
    **operation(
        "scheduler",
        body=_SPEC,
        example={"items": [{"clusters": ["geneva-1"], "manifests": [_MANIFEST]}]},
        errors=(404,),
        max_body=MAX_WORK_BYTES,
    ),
)
async def preview_work(context: Context, namespace: DnsLabel, name: DnsLabel, spec: WorkSpec) -> Response:
    """What each of the placement's clusters would get if this were put. It stores nothing."""
    return reply(await context.registry.works.preview(namespace, name, spec, context.user))


@router.post(
    f"{_ONE}:confirm-removals",
    response_model=Work,
    **operation("scheduler", body={}, example=EXAMPLE_WORK, errors=(404, 409, 412), max_body=MAX_WORK_BYTES),
)
async def confirm_work_removals(
    context: Context,
    namespace: str,
    name: str,
    confirmation: RemovalConfirmation,
    if_match: IfMatch = None,
) -> Response:
    """Let a protected work leave the clusters that it is to leave now. Later removals need their own confirmation."""
    await context.registry.works.confirm_removals(namespace, name, confirmation.clusters, context.user, if_match)
    return await get_work(context, namespace, name, WorkView())


@router.delete(_ONE, **operation("scheduler", status=204, errors=(404, 412)))
async def delete_work(
    context: Context, namespace: str, name: str, how: Annotated[Deletion, Query()], if_match: IfMatch = None
) -> Response:
    """Delete a work. It stays, with `deletedAt`, until every cluster has removed its objects."""
    write = partial(context.registry.works.delete, namespace, name, context.user, if_match, orphan=how.orphan)
    return await delete_or_preview(context, how, write)


async def _list(context: RequestContext, prefix: str, listing: WorkListing) -> Response:
    user = context.user

    def documents() -> Iterator[tuple[str, bytes]]:
        for key, work in context.registry.work_indexes.works.scan(prefix=prefix, after=listing.continue_):
            if work.visible_to(user):
                yield key, context.registry.work_serializer.for_user(work, user, with_clusters=listing.clusters)

    return await fair_page(context, listing, documents)
