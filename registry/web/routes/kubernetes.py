"""The routes that kubectl and informers call."""

from typing import Annotated, Any

import orjson
from fastapi import Query, Response

from registry.schema.base import quote
from registry.schema.errors import NotFound
from registry.schema.multicluster import API_VERSION, GROUP, Object
from registry.web.context import Context, RequestContext
from registry.web.guard import guarded_router
from registry.web.kubernetes import discovery
from registry.web.kubernetes.decisions import Decisions
from registry.web.kubernetes.namespaces import Namespaces, namespace_of_placements
from registry.web.kubernetes.negotiation import form_for
from registry.web.kubernetes.options import GetOptions, ListOptions
from registry.web.kubernetes.profiles import Profiles
from registry.web.kubernetes.reading import find_object, list_objects, require_version
from registry.web.kubernetes.source import Address, Source
from registry.web.kubernetes.status import KubernetesRoute, MethodNotAllowed, read_operation
from registry.web.kubernetes.watching import watch_objects
from registry.web.openapi.operations import operation
from registry.web.responses import reply

router = guarded_router("Kubernetes API", KubernetesRoute)

Getting = Annotated[GetOptions, Query()]
Listing = Annotated[ListOptions, Query()]

_ROOT = f"/apis/{API_VERSION}"
_CORE_RESOURCES = discovery.resource_list(Namespaces)
_RESOURCES = discovery.resource_list(Profiles, Decisions)


def _list_operation(source: type[Source[Any]]) -> dict[str, Any]:
    kind, metadata = f"{source.kind}List", {"resourceVersion": "4199999"}
    return read_operation({"apiVersion": source.api_version, "kind": kind, "items": [], "metadata": metadata}, 410)


def _get_operation(source: type[Source[Any]], name: str) -> dict[str, Any]:
    return read_operation({"apiVersion": source.api_version, "kind": source.kind, "metadata": {"name": name}}, 404, 410)


@router.get("/version", **read_operation(discovery.SERVER_VERSION))
async def get_kubernetes_version(context: Context) -> Object:
    """The Kubernetes release whose API conventions these routes follow."""
    return discovery.SERVER_VERSION


@router.get("/api", **read_operation(discovery.CORE_VERSIONS))
async def discover_core_versions(context: Context) -> Object:
    """Discovery: the versions of the core group."""
    return discovery.CORE_VERSIONS


@router.get("/api/v1", **read_operation(_CORE_RESOURCES))
async def discover_core_resources(context: Context) -> Object:
    """Discovery: of the core group, only namespaces are served."""
    return _CORE_RESOURCES


@router.get("/apis", **read_operation(discovery.GROUP_LIST))
async def discover_groups(context: Context) -> Object:
    """Discovery: the API groups."""
    return discovery.GROUP_LIST


@router.get(f"/apis/{GROUP}", **read_operation(discovery.API_GROUP))
async def discover_multicluster_versions(context: Context) -> Object:
    """Discovery: the versions of the SIG Multicluster group."""
    return discovery.API_GROUP


@router.get(_ROOT, **read_operation(_RESOURCES))
async def discover_multicluster_resources(context: Context) -> Object:
    """Discovery: ClusterProfile and PlacementDecision, both read-only."""
    return _RESOURCES


@router.get("/api/v1/namespaces", **_list_operation(Namespaces))
async def list_kubernetes_namespaces(context: Context, options: Listing) -> Response:
    """List or watch the cluster sets, as namespaces."""
    return await _list(context, Namespaces, None, options)


@router.get("/api/v1/namespaces/{name}", **_get_operation(Namespaces, "default"))
async def get_kubernetes_namespace(context: Context, name: str, options: Getting) -> Response:
    """A cluster set, or a namespace that holds placements."""
    return await _get(context, Namespaces, ("", name), options)


@router.get(f"{_ROOT}/clusterprofiles", **_list_operation(Profiles))
async def list_cluster_profiles(context: Context, options: Listing) -> Response:
    """List or watch every member that the caller may see."""
    return await _list(context, Profiles, None, options)


@router.get(f"{_ROOT}/namespaces/{{namespace}}/clusterprofiles", **_list_operation(Profiles))
async def list_namespaced_cluster_profiles(context: Context, namespace: str, options: Listing) -> Response:
    """List or watch the members of one cluster set."""
    return await _list(context, Profiles, namespace, options)


@router.get(f"{_ROOT}/namespaces/{{namespace}}/clusterprofiles/{{name}}", **_get_operation(Profiles, "geneva-1"))
async def get_cluster_profile(context: Context, namespace: str, name: str, options: Getting) -> Response:
    """One member. The namespace is its cluster set."""
    return await _get(context, Profiles, (namespace, name), options)


@router.get(f"{_ROOT}/placementdecisions", **_list_operation(Decisions))
async def list_placement_decisions(context: Context, options: Listing) -> Response:
    """List or watch the decisions of every standing placement that the caller may see."""
    return await _list(context, Decisions, None, options)


@router.get(f"{_ROOT}/namespaces/{{namespace}}/placementdecisions", **_list_operation(Decisions))
async def list_namespaced_placement_decisions(context: Context, namespace: str, options: Listing) -> Response:
    """List or watch the decisions of one namespace's standing placements."""
    return await _list(context, Decisions, namespace, options)


@router.get(f"{_ROOT}/namespaces/{{namespace}}/placementdecisions/{{name}}", **_get_operation(Decisions, "web-0"))
async def get_placement_decision(context: Context, namespace: str, name: str, options: Getting) -> Response:
    """One slice of a decision, named after the placement and the slice's index."""
    return await _get(context, Decisions, (namespace, name), options)


async def refuse_the_rest(context: Context) -> None:
    """Anything else under these prefixes is refused with a `Status`, which kubectl can show."""
    if context.request.method != "GET":
        raise MethodNotAllowed("this API is read-only; make the change with the cluster-registry command or under /v1")
    raise NotFound(f"{quote(context.request.scope['path'])} is not served")


# The official Python client ends these paths with a slash.
for _path, _endpoint in {
    "/version/": get_kubernetes_version,
    "/api/": discover_core_versions,
    "/api/v1/": discover_core_resources,
    "/apis/": discover_groups,
    f"/apis/{GROUP}/": discover_multicluster_versions,
    f"{_ROOT}/": discover_multicluster_resources,
}.items():
    router.add_api_route(_path, _endpoint, include_in_schema=False, **operation("viewer"))

for _path in ("/api/v1/namespaces{rest:path}", "/apis/{rest:path}"):
    for _method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        router.add_api_route(_path, refuse_the_rest, methods=[_method], include_in_schema=False, **operation("viewer"))


async def _list(
    context: RequestContext, kind: type[Source[Any]], namespace: str | None, options: ListOptions
) -> Response:
    source = kind(context.core)
    if namespace:
        source.require_namespace(context.user, namespace)
    return await (watch_objects if options.watch else list_objects)(
        context, source, options.selection(namespace), options
    )


async def _get(context: RequestContext, kind: type[Source[Any]], address: Address, options: GetOptions) -> Response:
    source, (namespace, name) = kind(context.core), address
    if namespace:
        source.require_namespace(context.user, namespace)
    await require_version(context, options.resource_version)
    found = find_object(context, source, address)
    if found is None and kind is Namespaces:
        found = namespace_of_placements(context, name)
    if found is None:
        raise NotFound(f'{source.plural} "{quote(name)[1:-1]}" not found')
    return reply(orjson.dumps(form_for(context, source, options).single(found)))
