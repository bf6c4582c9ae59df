"""Cluster sets."""

from typing import Annotated

from fastapi import Query, Response

from registry.schema.base import Page
from registry.schema.clusters import ClusterSet, ClusterSetSpec
from registry.schema.names import DnsLabel
from registry.web.context import Context, IfMatch
from registry.web.guard import guarded_router
from registry.web.openapi.examples import page_of
from registry.web.openapi.operations import operation
from registry.web.responses import Paging, page, reply

router = guarded_router("Cluster sets")

_SPEC = {"description": "Shops and warehouses", "labels": {"owner": "retail"}}
_SET = {"name": "edge", **_SPEC, "revision": 41}


@router.get("/v1/clustersets", response_model=Page[ClusterSet], **operation("viewer", example=page_of(_SET)))
async def list_cluster_sets(context: Context, paging: Annotated[Paging, Query()]) -> Response:
    """The cluster sets that the caller may see."""
    sets = context.core.cluster_sets.sets.scan(after=paging.continue_)
    visible = ((name, each.to_wire()) for name, each in sets if context.user.sees_set(name))
    return page(visible, paging, context.core.fleet.revision)


@router.get("/v1/clustersets/{name}", response_model=ClusterSet, **operation("viewer", example=_SET, errors=(404,)))
async def get_cluster_set(context: Context, name: str) -> Response:
    """One cluster set. `default` always exists."""
    found = context.core.cluster_sets.get(name, context.user)
    return reply(found.to_wire(), edited=found.revision)


@router.put(
    "/v1/clustersets/{name}", response_model=ClusterSet, **operation("admin", body=_SPEC, example=_SET, errors=(412,))
)
async def put_cluster_set(context: Context, name: DnsLabel, spec: ClusterSetSpec, if_match: IfMatch = None) -> Response:
    """Create or replace a cluster set."""
    stored = await context.core.cluster_sets.put(name, spec, context.user, if_match)
    return reply(stored.to_wire(), edited=stored.revision)


@router.delete("/v1/clustersets/{name}", **operation("admin", status=204, errors=(404, 409, 412)))
async def delete_cluster_set(context: Context, name: str, if_match: IfMatch = None) -> None:
    """Delete a set that holds no cluster, and its join tokens."""
    await context.core.cluster_sets.delete(name, context.user, if_match)
