"""The operations on standing placements, as calls. Each is also a method of both clients."""

from typing import Any

from pydantic import RootModel

from registry.client.call import Call, Collection, delete, get, path, write
from registry.schema.base import Page
from registry.schema.standing import DrainPreview, Move, Placement, PlacementSpec, RebalanceRequest

_ONE = "/v1/namespaces/{}/placements/{}"


def list_placements(namespace: str | None = None, *, min_revision: int | None = None) -> Call[Page[Placement]]:
    """With no namespace, those of all that the caller may see."""
    route = "/v1/placements" if namespace is None else path("/v1/namespaces/{}/placements", namespace)
    return get(route, Page[Placement], min_revision=min_revision)


def placements(namespace: str | None = None) -> Collection[Placement]:
    """A collection for `Cache`."""
    return Collection("Placement", Placement.model_validate, list_placements(namespace), {"namespace": namespace})


def get_placement(namespace: str, name: str, *, min_revision: int | None = None) -> Call[Placement]:
    return get(path(_ONE, namespace, name), Placement, min_revision=min_revision)


def put_placement(
    namespace: str,
    name: str,
    spec: PlacementSpec | dict[str, Any],
    *,
    if_match: str | None = None,
    create_only: bool = False,
) -> Call[Placement]:
    """A dict, such as another placement's `spec`, is sent as it is."""
    body = spec if isinstance(spec, PlacementSpec) else RootModel[dict[str, Any]](spec)
    call = write("PUT", path(_ONE, namespace, name), Placement, body).if_match(if_match)
    return call.where(create_only=create_only or None)


def delete_placement(namespace: str, name: str, *, if_match: str | None = None) -> Call[None]:
    return delete(path(_ONE, namespace, name)).if_match(if_match)


def rebalance_placement(namespace: str, name: str, *, dry_run: bool = False, if_match: str | None = None) -> Call[Move]:
    request = RebalanceRequest(dry_run=dry_run)
    return write("POST", path(_ONE + ":rebalance", namespace, name), Move, request).if_match(if_match)


def preview_drain(cluster: str, *, min_revision: int | None = None) -> Call[DrainPreview]:
    return get(path("/v1/clusters/{}/drain-preview", cluster), DrainPreview, min_revision=min_revision)
