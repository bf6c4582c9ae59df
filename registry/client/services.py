"""The operations on multi-cluster services, as calls. Each is also a method of both clients."""

from registry.client.call import Call, Collection, get, path
from registry.schema.base import Page
from registry.schema.services import SERVICE_KIND, MultiClusterService


def list_services(
    *,
    cluster_set: str | None = None,
    namespace: str | None = None,
    cluster: str | None = None,
    conflicted: bool | None = None,
) -> Call[Page[MultiClusterService]]:
    listing = get("/v1/services", Page[MultiClusterService])
    return listing.where(cluster_set=cluster_set, namespace=namespace, cluster=cluster, conflicted=conflicted)


def get_service(cluster_set: str, namespace: str, name: str) -> Call[MultiClusterService]:
    return get(path("/v1/clustersets/{}/namespaces/{}/services/{}", cluster_set, namespace, name), MultiClusterService)


def services(
    *,
    cluster_set: str | None = None,
    namespace: str | None = None,
    cluster: str | None = None,
    conflicted: bool | None = None,
) -> Collection[MultiClusterService]:
    """A collection for `Cache`. It does not follow the counts of endpoints."""
    return Collection(
        SERVICE_KIND,
        MultiClusterService.model_validate,
        list_services(cluster_set=cluster_set, namespace=namespace, cluster=cluster, conflicted=conflicted),
        keeps=lambda service: service.matches(cluster_set, namespace, cluster, conflicted),
    )
