"""Reading clusters' room, as calls. Each is also a method of both clients."""

from registry.client.call import Call, get, path
from registry.schema.base import Page
from registry.schema.clusters import Health, Membership
from registry.schema.room import ClusterRoom


def get_room(cluster: str, *, min_revision: int | None = None) -> Call[ClusterRoom]:
    return get(path("/v1/clusters/{}/room", cluster), ClusterRoom, min_revision=min_revision)


def list_rooms(
    *,
    label_selector: str | None = None,
    claim_selector: str | None = None,
    cluster_set: str | None = None,
    membership: Membership | None = None,
    health: Health | None = None,
    totals_only: bool = False,
    min_revision: int | None = None,
) -> Call[Page[ClusterRoom]]:
    return get("/v1/rooms", Page[ClusterRoom], min_revision=min_revision).where(
        label_selector=label_selector,
        claim_selector=claim_selector,
        cluster_set=cluster_set,
        membership=membership,
        health=health,
        totals_only="true" if totals_only else None,
    )
