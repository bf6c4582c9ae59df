"""Clusters' room. It is apart from the clusters themselves, whose lists and watches must stay small."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Query, Response

from registry.scheduling.room import room_of
from registry.schema.base import Page
from registry.schema.room import ClusterRoom
from registry.web.context import Context
from registry.web.guard import guarded_router
from registry.web.openapi import examples
from registry.web.openapi.operations import operation
from registry.web.pagination import fair_page
from registry.web.responses import reply
from registry.web.routes.clusters import ClusterFilter

router = guarded_router("Clusters")

_HOLDERS = [{"placement": "shop/web", "running": {"cpu": "2"}, "reserved": {"cpu": "1"}}]
_AMOUNTS = {"allocatable": {"cpu": "16"}, "reserved": {"cpu": "1"}, "free": {"cpu": "10500m"}, "holders": _HOLDERS}
_POOL = {"labels": {"kubernetes.io/arch": "amd64"}, "varyingLabels": {}, "moreLabels": False, "taints": [], "nodes": 4}
_ROOM = {
    "name": "geneva-1",
    **_AMOUNTS,
    "elastic": {"cpu": "40"},
    "pools": [_POOL | _AMOUNTS],
    "elasticPools": [{"labels": {}, "taints": [], "allocatable": {"cpu": "4"}, "maxNodes": 10}],
    "quotaRoom": {"shop": {"cpu": "8"}},
}


class RoomFilter(ClusterFilter):
    totals_only: bool = False
    """Leave out the holders, the pools and the quotas."""


@router.get("/v1/rooms", response_model=Page[ClusterRoom], **operation("viewer", example=examples.page_of(_ROOM)))
async def list_rooms(context: Context, wanted: Annotated[RoomFilter, Query()]) -> Response:
    """The room of each cluster that the caller may see and that passes every filter, sorted by name."""
    clusters, reservations = context.core.cluster_index.clusters, context.registry.reservations

    def documents() -> Iterator[tuple[str, bytes]]:
        for name in wanted.names(context):
            yield name, room_of(clusters[name], reservations, context.user, totals_only=wanted.totals_only).encode()

    return await fair_page(context, wanted, documents)


@router.get("/v1/clusters/{name}/room", response_model=ClusterRoom, **operation("viewer", example=_ROOM, errors=(404,)))
async def get_room(context: Context, name: str) -> Response:
    """Free, reserved and elastic room by pool. Holders and quotas are named only in the caller's namespaces."""
    cluster = context.core.administration.get(name, context.user)
    return reply(room_of(cluster, context.registry.reservations, context.user))
