"""The gateway's routes. Neither is in the OpenAPI document: one is a WebSocket, and the other a member's whole API."""

import re

from fastapi import Response

from registry.gateway.proxy import kubernetes_name
from registry.schema.errors import NotFound, Refusal
from registry.schema.gateway import METHODS, TUNNEL_PATH, ProxiedRequest, proxy_path
from registry.web.context import Context, RequestContext
from registry.web.fastapi_internals import as_route
from registry.web.guard import GuardedRoute, guarded_router
from registry.web.kubernetes.status import KubernetesRoute
from registry.web.openapi.operations import operation
from registry.web.proxying import ProxyResponse, TunnelResponse, refusal_for_kubectl

_MEMBERS_PATH = re.compile(proxy_path("[^/]+").encode() + b"(/.*)")


class _TunnelRoute(GuardedRoute):
    always_writes = True


class _ProxyRoute(KubernetesRoute):
    always_writes = True

    def refuse(self, refusal: Refusal) -> Response:
        return refusal_for_kubectl(refusal)

    def gateway_of(self, context: RequestContext) -> str:
        return str(context.request.path_params["name"])


router = guarded_router("Gateway", _ProxyRoute)


@as_route(router, _TunnelRoute).get(TUNNEL_PATH, include_in_schema=False, **operation("member"))
async def open_tunnel(context: Context) -> Response:
    return TunnelResponse(context)


@router.api_route(
    proxy_path("{name}") + "/{path:path}", methods=list(METHODS), include_in_schema=False, **operation("viewer")
)
async def proxy_to_member(context: Context, name: str) -> Response:
    scope, user = context.request.scope, context.user
    cluster = context.registry.proxy.reachable_cluster(name, user)
    # From the path as it was sent, since decoding and encoding it again could change what it means to the member.
    if not (found := _MEMBERS_PATH.fullmatch(scope["raw_path"])):
        raise NotFound(f"the path must start with {proxy_path(name)}/, with none of that escaped")
    request = ProxiedRequest(
        method=scope["method"],
        target=found[1] + (b"?" + scope["query_string"] if scope["query_string"] else b""),
        headers=scope["headers"],
        upgrade=context.header(b"upgrade").encode("latin-1"),
        user=kubernetes_name(user),
        role=user.role,
        namespaces=tuple(sorted(user.namespaces or ())),
    )
    return ProxyResponse(context, cluster, request)
