"""Cluster sets."""

from typing import Annotated

from fastapi import Query, Response

from registry.fleet.records import CLUSTER_SET, ClusterSetRecord
from registry.membership.core import Core
from registry.schema.base import Page
from registry.schema.clusters import ClusterSet, ClusterSetSpec
from registry.schema.names import DnsLabel
from registry.web.examples import page_of
from registry.web.guard import guarded_router
from registry.web.operations import operation
from registry.web.replies import Paging, page, reply
from registry.web.visit import IfMatch, Visiting
from registry.web.watchable import Watchable, Watchables

router = guarded_router("Cluster sets")

_SPEC = {"description": "Shops and warehouses", "labels": {"owner": "retail"}}
_SET = {"name": "edge", **_SPEC, "revision": 41}


def install(core: Core) -> None:
    core.feature(Watchables).add(
        Watchable(
            CLUSTER_SET,
            encode=lambda each: _to_wire(each).encode(),
            visible=lambda each, user: user.sees_set(each.name),
            labels=lambda each: each.labels,
        )
    )


@router.get("/v1/clustersets", response_model=Page[ClusterSet], **operation("viewer", example=page_of(_SET)))
async def list_cluster_sets(visit: Visiting, paging: Annotated[Paging, Query()]) -> Response:
    """The cluster sets that the caller may see."""
    sets = visit.core.cluster_sets.sets.scan(after=paging.continue_)
    visible = ((name, _to_wire(each)) for name, each in sets if visit.user.sees_set(name))
    return page(visible, paging, visit.core.fleet.revision)


@router.get("/v1/clustersets/{name}", response_model=ClusterSet, **operation("viewer", example=_SET, errors=(404,)))
async def get_cluster_set(visit: Visiting, name: str) -> Response:
    """One cluster set. `default` always exists."""
    found = visit.core.cluster_sets.get(name, visit.user)
    return reply(_to_wire(found), edited=found.revision)


@router.put(
    "/v1/clustersets/{name}", response_model=ClusterSet, **operation("admin", body=_SPEC, example=_SET, errors=(412,))
)
async def put_cluster_set(visit: Visiting, name: DnsLabel, spec: ClusterSetSpec, if_match: IfMatch = None) -> Response:
    """Create or replace a cluster set."""
    stored = await visit.core.cluster_sets.put(name, spec, visit.user, if_match)
    return reply(_to_wire(stored), edited=stored.revision)


@router.delete("/v1/clustersets/{name}", **operation("admin", status=204, errors=(404, 409, 412)))
async def delete_cluster_set(visit: Visiting, name: str, if_match: IfMatch = None) -> None:
    """Delete a set that holds no cluster, and its join tokens."""
    await visit.core.cluster_sets.delete(name, visit.user, if_match)


def _to_wire(record: ClusterSetRecord) -> ClusterSet:
    return ClusterSet.model_validate(record, from_attributes=True)
