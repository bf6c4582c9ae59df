"""Clusters."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

from fastapi import Query, Response

from registry.fleet.dry_run import DryRun
from registry.fleet.records import ClusterRecord
from registry.schema.base import Page
from registry.schema.clusters import Cluster, ClusterImport, ClusterPatch, Health, ImportResult, Membership
from registry.schema.limits import MAX_IMPORT_BODY_BYTES, MAX_PAGE_BYTES
from registry.schema.names import DnsLabel
from registry.schema.selectors import ClaimSelectorText, LabelSelectorText, requirements_of
from registry.web.context import Context, IfMatch, RequestContext
from registry.web.dry_run import Options, WriteOptions, delete_or_preview
from registry.web.fastapi_internals import as_route
from registry.web.guard import FastPathRoute, RevocationRoute, guarded_router
from registry.web.openapi import examples
from registry.web.openapi.operations import operation
from registry.web.responses import Paging, page_of_encoded, reply

router = guarded_router("Clusters")


class ClusterFilter(Paging):
    label_selector: LabelSelectorText | None = None
    """Such as `env=prod,tier in (gold,silver)`."""
    claim_selector: ClaimSelectorText | None = None
    cluster_set: DnsLabel | None = None
    membership: Membership | None = None
    health: Health | None = None

    def names(self, context: RequestContext) -> list[str]:
        """The clusters of this page, and one more if there is another page."""
        sets = context.user.cluster_sets
        if self.cluster_set:
            sets = frozenset([self.cluster_set] if context.user.sees_set(self.cluster_set) else [])
        return context.core.cluster_index.columns.select(
            labels=requirements_of(self.label_selector),
            claims=requirements_of(self.claim_selector),
            cluster_sets=sets,
            membership=self.membership,
            health=self.health,
            after=self.continue_,
            limit=self.limit + 1,
        )


@as_route(router, FastPathRoute).get(
    "/v1/clusters", response_model=Page[Cluster], **operation("viewer", example=examples.page_of(examples.CLUSTER))
)
async def list_clusters(context: Context, wanted: Annotated[ClusterFilter, Query()]) -> Response:
    """The clusters that the caller may see and that pass every filter, sorted by name."""
    core, user = context.core, context.user

    def read() -> Response:
        names = wanted.names(context)
        documents = core.cluster_index.encode_current(names[: wanted.limit], MAX_PAGE_BYTES)
        last = names[len(documents) - 1] if len(names) > len(documents) else None
        return page_of_encoded(documents, core.fleet.revision, last)

    return await core.fair_queue.run(user.actor, read)


@as_route(router, FastPathRoute).post(
    "/v1/clusters:import",
    response_model=ImportResult,
    **operation(
        "admin",
        body={"items": [{"name": "paris-1", "labels": {"env": "prod"}, "resources": {"available": {"cpu": "12"}}}]},
        example={"created": 1, "updated": 0, "unchanged": 0, "revision": 42},
        errors=(409,),
        max_body=MAX_IMPORT_BODY_BYTES,
    ),
)
async def import_clusters(context: Context, request: ClusterImport) -> Response:
    """Create or update declared clusters, which have no agent. All or nothing."""
    return reply(await context.core.importer.run(request, context.user))


@router.get(
    "/v1/clusters/{name}", response_model=Cluster, **operation("viewer", example=examples.CLUSTER, errors=(404,))
)
async def get_cluster(context: Context, name: str) -> Response:
    """One cluster. Its `ETag` changes with an admin's edits, not with heartbeats or reports."""
    return _cluster_reply(context, context.core.administration.get(name, context.user))


@router.patch(
    "/v1/clusters/{name}",
    response_model=Cluster,
    **operation("admin", body={"labels": {"env": "prod", "old": None}}, example=examples.CLUSTER, errors=(404, 412)),
)
async def patch_cluster(
    context: Context, name: str, patch: ClusterPatch, options: Options, if_match: IfMatch = None
) -> Response:
    """Change the admin's labels, annotations, taints, endpoint, elastic pools or cluster set, by JSON merge patch."""
    return await _edit(
        context, options, partial(context.core.administration.patch, name, patch, context.user, if_match)
    )


@as_route(router, RevocationRoute).delete("/v1/clusters/{name}", **operation("admin", status=204, errors=(404, 412)))
async def remove_cluster(context: Context, name: str, options: Options, if_match: IfMatch = None) -> Response:
    """Forget a cluster. Its key stops working at once, and its name and id become free."""
    write = partial(context.core.administration.remove, name, context.user, if_match)
    return await delete_or_preview(context, options, write)


@router.post(
    "/v1/clusters/{name}:approve",
    response_model=Cluster,
    **operation("admin", example=examples.CLUSTER, errors=(404, 409, 412)),
)
async def approve_cluster(context: Context, name: str, options: Options, if_match: IfMatch = None) -> Response:
    """Make a pending cluster a member."""
    return await _edit(context, options, partial(context.core.administration.approve, name, context.user, if_match))


@as_route(router, RevocationRoute).post(
    "/v1/clusters/{name}:revoke",
    response_model=Cluster,
    **operation("admin", example=examples.CLUSTER | {"membership": "Revoked"}, errors=(404, 412)),
)
async def revoke_cluster(context: Context, name: str, options: Options, if_match: IfMatch = None) -> Response:
    """Stop a cluster's credentials and placement at once. Its name and id stay taken; a rejoin token readmits it."""
    return await _edit(context, options, partial(context.core.administration.revoke, name, context.user, if_match))


async def _edit(
    context: RequestContext, options: WriteOptions, write: Callable[[DryRun | None], Awaitable[ClusterRecord]]
) -> Response:
    if options.dry_run:
        return reply(await context.registry.previews.of_write(context.user, write))
    return _cluster_reply(context, await write(None))


def _cluster_reply(context: RequestContext, cluster: ClusterRecord) -> Response:
    return reply(context.core.cluster_index.encode(cluster), edited=cluster.edited)
