"""Multi-cluster services: who exports what."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Query, Response

from registry.schema.base import Page
from registry.schema.names import DnsLabel
from registry.schema.services import MultiClusterService
from registry.services.records import ServiceRecord
from registry.web.context import Context
from registry.web.guard import guarded_router
from registry.web.openapi.examples import CLUSTER_ID, TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.pagination import fair_page
from registry.web.responses import Paging, reply

router = guarded_router("Services")

_SERVICE = {
    "name": "checkout",
    "namespace": "shop",
    "clusterSet": "default",
    "type": "ClusterSetIP",
    "ports": [{"name": "http", "protocol": "TCP", "port": 80}],
    "exports": [{"cluster": "geneva-1", "clusterId": CLUSTER_ID, "since": TIME, "endpoints": 3, "readyEndpoints": 2}],
    "conflicts": [],
    "revision": 41,
}


class ServiceFilter(Paging):
    cluster_set: DnsLabel | None = None
    namespace: DnsLabel | None = None
    cluster: DnsLabel | None = None
    """Only the services that this cluster exports."""
    conflicted: bool | None = None

    def shows(self, service: ServiceRecord) -> bool:
        return service.matches(self.cluster_set, self.namespace, self.cluster, self.conflicted)


@router.get("/v1/services", response_model=Page[MultiClusterService], **operation("viewer", example=page_of(_SERVICE)))
async def list_services(context: Context, wanted: Annotated[ServiceFilter, Query()]) -> Response:
    """Exported services with their exporters and conflicts, by cluster set, namespace and name."""
    indexes = context.registry.service_indexes

    def documents() -> Iterator[tuple[str, bytes]]:
        visible = indexes.visible(
            context.user, f"{wanted.cluster_set}/" if wanted.cluster_set else "", wanted.continue_
        )
        return ((key, indexes.with_counts(each).encode()) for key, each in visible if wanted.shows(each))

    return await fair_page(context, wanted, documents)


@router.get(
    "/v1/clustersets/{cluster_set}/namespaces/{namespace}/services/{name}",
    response_model=MultiClusterService,
    **operation("viewer", example=_SERVICE, errors=(404,)),
)
async def get_service(context: Context, cluster_set: str, namespace: str, name: str) -> Response:
    """One exported service."""
    indexes = context.registry.service_indexes
    service = indexes.get(f"{cluster_set}/{namespace}/{name}", context.user)
    return reply(indexes.with_counts(service), edited=service.revision)
