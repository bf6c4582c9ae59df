"""The routes that kubectl and informers call."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import Query, Response

from registry.schema.base import Model, quote
from registry.schema.documents import load_json
from registry.schema.errors import Forbidden, Invalid, NotFound
from registry.schema.multicluster import API_VERSION, API_VERSIONS, GROUP, Object
from registry.web.context import Context, RequestContext
from registry.web.guard import guarded_router
from registry.web.kubernetes import discovery, protobuf, reviews, schemas
from registry.web.kubernetes.decisions import Decisions
from registry.web.kubernetes.namespaces import Namespaces, namespace_of_placements
from registry.web.kubernetes.negotiation import form_for
from registry.web.kubernetes.options import GetOptions, ListOptions
from registry.web.kubernetes.profiles import Profiles
from registry.web.kubernetes.reading import find_object, list_objects, require_version
from registry.web.kubernetes.source import Address, Source
from registry.web.kubernetes.status import (
    MAX_REVIEW_BYTES,
    KubernetesRoute,
    MethodNotAllowed,
    read_operation,
    review_operation,
)
from registry.web.kubernetes.watching import watch_objects
from registry.web.openapi.operations import operation
from registry.web.requests import read_body, validate
from registry.web.responses import reply

router = guarded_router("Kubernetes API", KubernetesRoute)

Getting = Annotated[GetOptions, Query()]
Listing = Annotated[ListOptions, Query()]

SpecT = TypeVar("SpecT", bound=Model)

_WHO: Object = {"apiVersion": f"{reviews.AUTHENTICATION}/v1", "kind": "SelfSubjectReview"}
_ACCESS: Object = {"apiVersion": f"{reviews.AUTHORIZATION}/v1", "kind": "SelfSubjectAccessReview"}
_RULES: Object = _ACCESS | {"kind": "SelfSubjectRulesReview"}
_CORE_RESOURCES = discovery.resource_list("v1", Namespaces)


def _list_operation(api_version: str, source: type[Source[Any]]) -> dict[str, Any]:
    kind, metadata = f"{source.kind}List", {"resourceVersion": "4199999"}
    return read_operation({"apiVersion": api_version, "kind": kind, "items": [], "metadata": metadata}, 410)


def _get_operation(api_version: str, source: type[Source[Any]], name: str) -> dict[str, Any]:
    return read_operation({"apiVersion": api_version, "kind": source.kind, "metadata": {"name": name}}, 404, 410)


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


@router.get("/api/v1/namespaces", **_list_operation("v1", Namespaces))
async def list_kubernetes_namespaces(context: Context, options: Listing) -> Response:
    """List or watch the cluster sets, as namespaces."""
    return await _list(context, "v1", Namespaces, None, options)


@router.get("/api/v1/namespaces/{name}", **_get_operation("v1", Namespaces, "default"))
async def get_kubernetes_namespace(context: Context, name: str, options: Getting) -> Response:
    """A cluster set, or a namespace that holds placements."""
    return await _get(context, "v1", Namespaces, ("", name), options)


def _serve_version(api_version: str) -> None:
    root, resources = f"/apis/{api_version}", discovery.resource_list(api_version, Profiles, Decisions)
    # Operation ids are unique, and those of the first version keep their names.
    suffix = "" if api_version == API_VERSION else "_" + api_version.partition("/")[2]

    def get(path: str, declared: dict[str, Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        return lambda endpoint: router.get(root + path, name=endpoint.__name__ + suffix, **declared)(endpoint)

    @router.get(f"{root}/", include_in_schema=False, **operation("viewer"))
    @get("", read_operation(resources))
    async def discover_multicluster_resources(context: Context) -> Object:
        """Discovery: ClusterProfile and PlacementDecision, both read-only."""
        return resources

    @get("/clusterprofiles", _list_operation(api_version, Profiles))
    async def list_cluster_profiles(context: Context, options: Listing) -> Response:
        """List or watch every member that the caller may see."""
        return await _list(context, api_version, Profiles, None, options)

    @get("/namespaces/{namespace}/clusterprofiles", _list_operation(api_version, Profiles))
    async def list_namespaced_cluster_profiles(context: Context, namespace: str, options: Listing) -> Response:
        """List or watch the members of one cluster set."""
        return await _list(context, api_version, Profiles, namespace, options)

    @get("/namespaces/{namespace}/clusterprofiles/{name}", _get_operation(api_version, Profiles, "geneva-1"))
    async def get_cluster_profile(context: Context, namespace: str, name: str, options: Getting) -> Response:
        """One member. The namespace is its cluster set."""
        return await _get(context, api_version, Profiles, (namespace, name), options)

    @get("/placementdecisions", _list_operation(api_version, Decisions))
    async def list_placement_decisions(context: Context, options: Listing) -> Response:
        """List or watch the decisions of every standing placement that the caller may see."""
        return await _list(context, api_version, Decisions, None, options)

    @get("/namespaces/{namespace}/placementdecisions", _list_operation(api_version, Decisions))
    async def list_namespaced_placement_decisions(context: Context, namespace: str, options: Listing) -> Response:
        """List or watch the decisions of one namespace's standing placements."""
        return await _list(context, api_version, Decisions, namespace, options)

    @get("/namespaces/{namespace}/placementdecisions/{name}", _get_operation(api_version, Decisions, "web-0"))
    async def get_placement_decision(context: Context, namespace: str, name: str, options: Getting) -> Response:
        """One slice of a decision, named after the placement and the slice's index."""
        return await _get(context, api_version, Decisions, (namespace, name), options)


for _api_version in sorted(API_VERSIONS):
    _serve_version(_api_version)


@router.get("/openapi/v3", **read_operation(schemas.INDEX))
async def list_kubernetes_schemas(context: Context) -> Object:
    """Where the OpenAPI document of each group and version is, for `kubectl explain`."""
    return schemas.INDEX


@router.get("/openapi/v3/{root:path}", include_in_schema=False, **operation("viewer"))
async def get_kubernetes_schemas(context: Context, root: str) -> Response:
    if root not in schemas.SOURCES_AT:
        raise NotFound(f"{quote(root)} is not served")
    return reply(orjson.dumps(schemas.document_at(root)))


@router.post(f"/apis/{_WHO['apiVersion']}/selfsubjectreviews", **review_operation(_WHO, {}))
async def review_kubernetes_user(context: Context) -> Object:
    """Who the caller is, for `kubectl auth whoami`."""
    await _question(context, Model, {})
    return _WHO | {"status": reviews.user_info(context.user)}


@router.post(
    f"/apis/{_ACCESS['apiVersion']}/selfsubjectaccessreviews",
    **review_operation(_ACCESS, {"resourceAttributes": {"verb": "list", "resource": "namespaces"}}),
)
async def review_kubernetes_access(context: Context) -> Object:
    """Whether the caller may make a request of these routes, for `kubectl auth can-i`."""
    question = await _question(context, reviews.AccessQuestion, protobuf.ACCESS_SPEC)
    return _ACCESS | {
        "spec": question.model_dump(exclude_unset=True),
        "status": reviews.access_of(context.user, question),
    }


@router.post(f"/apis/{_RULES['apiVersion']}/selfsubjectrulesreviews", **review_operation(_RULES, {"namespace": "shop"}))
async def review_kubernetes_rules(context: Context) -> Object:
    """What the caller may do with these routes in one namespace, for `kubectl auth can-i --list`."""
    question = await _question(context, reviews.RulesQuestion, protobuf.RULES_SPEC)
    return _RULES | {"spec": question.model_dump(), "status": reviews.rules_of(context.user, question)}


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
}.items():
    router.add_api_route(_path, _endpoint, include_in_schema=False, **operation("viewer"))

for _path in ("/api/v1/namespaces{rest:path}", "/apis/{rest:path}"):
    for _method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        router.add_api_route(_path, refuse_the_rest, methods=[_method], include_in_schema=False, **operation("viewer"))


async def _list(
    context: RequestContext, api_version: str, kind: type[Source[Any]], namespace: str | None, options: ListOptions
) -> Response:
    source = kind(context.core)
    source.api_version = api_version
    if namespace:
        source.require_namespace(context.user, namespace)
    return await (watch_objects if options.watch else list_objects)(
        context, source, options.selection(namespace), options
    )


async def _get(
    context: RequestContext, api_version: str, kind: type[Source[Any]], address: Address, options: GetOptions
) -> Response:
    source, (namespace, name) = kind(context.core), address
    source.api_version = api_version
    if namespace:
        source.require_namespace(context.user, namespace)
    await require_version(context, options.resource_version)
    found = find_object(context, source, address)
    if found is None and kind is Namespaces:
        found = namespace_of_placements(context, name)
    if found is None:
        raise NotFound(f'{source.plural} "{quote(name)[1:-1]}" not found')
    return reply(orjson.dumps(form_for(context, source, options).single(found)))


async def _question(context: RequestContext, spec: type[SpecT], fields: protobuf.Fields) -> SpecT:
    if context.header(b"impersonate-user"):
        raise Forbidden("the registry does not impersonate; ask with the other caller's own token")
    body = await read_body(context, MAX_REVIEW_BYTES)
    is_protobuf = context.header(b"content-type").startswith(protobuf.MEDIA_TYPE)
    review = protobuf.read_object(body, fields) if is_protobuf else load_json(body)
    if not isinstance(review, dict):
        raise Invalid("the body must be an object")
    return validate(spec, review.get("spec", {}))
