"""The checks that every request passes before its endpoint runs, like kube-apiserver's filter chain.

1. The view is current (or 503).
2. The bearer token authenticates (401).
3. The caller meets the access rule that the route declared with `operation(...)` (403).
4. The caller is within its rate limit, and its count of open requests (429).
5. The query string and the body are within their limits and valid (413, 422).

The body and a large reply wait for room in the caller's budgets of memory, and its writes take turns with others'.

The body is read last, so an anonymous caller cannot make the registry parse anything large. The app refuses to start
with a route that is not a `GuardedRoute` or has no access rule. Permissions on particular cluster sets and namespaces
are checked later, by the code that knows the object.
"""

from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, ClassVar

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel

from registry.fleet.rate_limits import RequestBudgets
from registry.fleet.write_queue import Flow, current_flow
from registry.identity.callers import Access, Agent, Caller, User
from registry.schema.base import describe_errors
from registry.schema.errors import Forbidden, Invalid, Refusal, Unauthenticated, Unavailable
from registry.schema.limits import KIB, MAX_BODY_BYTES
from registry.web.context import RequestContext
from registry.web.fastapi_internals import ParsedRequest, body_model_of, query_model_of
from registry.web.flows import CallerFlow
from registry.web.openapi.operations import ACCESS, BODY_LIMIT
from registry.web.requests import body_size, is_heavy, parse_body, parse_query, read_body
from registry.web.responses import problem_response

ON_AUTHENTICATED = "on_authenticated"
"""The key, in a request's ASGI state, of a function that tells its connection whom it serves."""
LARGE_REPLY_BYTES = 64 * KIB

_Call = Callable[[RequestContext, BaseModel | None, BaseModel | None], Coroutine[Any, Any, Response]]

_SMALL_BODY_BYTES = 4 * KIB
_BYTES_PER_REQUEST = 16 * KIB
_ANONYMOUS = "anyone"
_NEEDS: dict[Access, str] = {
    "agent": "a cluster's access token",
    "member": "the access token of an approved cluster",
    "owner": "an admin token that is not limited to cluster sets or namespaces",
}


class GuardedRoute(APIRoute):
    strict_query: ClassVar[bool] = True
    """Reject unknown query parameters. Off for third-party protocols, whose clients send some that we do not use."""
    needs_current_view: ClassVar[bool] = True
    urgent: ClassVar[bool] = False
    always_writes: ClassVar[bool] = False
    """Even a GET stores something, such as an audit entry, and so counts against the caller's budgets for writes."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        declared = options.get("openapi_extra") or {}
        if not declared.get(ACCESS):
            raise TypeError(f"route {path} has no access rule: declare it with operation(...)")
        self.access: list[Access] = declared[ACCESS]
        self.body_limit: int = declared.get(BODY_LIMIT, MAX_BODY_BYTES)
        super().__init__(path, endpoint, **options)
        # A colon in the last segment names a verb, as in /v1/placements:query.
        reads = "GET" in (self.methods or ()) or path.endswith((":query", ":simulate", ".execute", "reviews"))
        self.is_read = reads and not self.always_writes

    def refuse(self, refusal: Refusal) -> Response:
        """Render an error. Routes of third-party protocols override this with their own format."""
        return problem_response(refusal)

    def gateway_of(self, context: RequestContext) -> str | None:
        """The cluster whose gateway the request is for. Only that cluster's gateway tokens are let in."""
        return None

    @cached_property
    def body_model(self) -> Any:
        return body_model_of(self)

    @cached_property
    def query_model(self) -> Any:
        return query_model_of(self)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        through_fastapi = super().get_route_handler()

        async def call(context: RequestContext, _: BaseModel | None, body: BaseModel | None) -> Response:
            context.request.scope["context"] = context
            handler = through_fastapi(ParsedRequest(context.request, body) if body else context.request)
            try:
                if context.caller and not self.urgent:
                    return await context.core.fair_queue.pace(context.caller.actor, handler)
                return await handler
            except RequestValidationError as error:
                errors = [{**each, "loc": each["loc"][1:]} for each in error.errors()]
                raise Invalid(describe_errors(errors)) from None
            finally:
                del context.request.scope["context"]  # A cycle, which would keep the request until a collection.

        async def handle(request: Request) -> Response:
            return await self.run(RequestContext(request.app.state.registry, request), call)

        return handle

    async def run(self, context: RequestContext, call: _Call) -> Response:
        try:
            await self._admit(context)
            response = await self._serve(context, call)
        except Refusal as refusal:
            context.registry.metrics.refusals.labels(refusal.code).inc()
            return self.refuse(refusal)
        if not self.is_read and isinstance(context.caller, User):
            response.headers.append("x-revision", str(context.core.fleet.revision))
        return response

    async def _serve(self, context: RequestContext, call: _Call) -> Response:
        budgets, caller = context.registry.request_budgets, context.caller
        actor = caller.actor if caller else _ANONYMOUS
        if caller:
            budgets.begin_request(actor, is_agent=isinstance(caller, Agent))
        if not self.is_read:
            current_flow.set(CallerFlow(actor, self.urgent, context) if caller else Flow(actor))
        try:
            has_query = self.strict_query and (self.query_model or context.request.scope["query_string"])
            query = await self._query(context) if has_query else None
            body = await self._body(context, actor) if self.body_model else None
            response = await call(context, query, body)
            if not _is_large(response) or not caller or budgets.replies.has_room(actor, times=1 if self.is_read else 2):
                return response
            del response  # Waiting with it would hold the very memory that is short.
            if not self.is_read:
                raise Unavailable(
                    "the request was carried out, but its reply was dropped, since too many are still unread",
                    code="ReplyDropped",
                )

            async def again() -> Response:
                async with budgets.replies.turn(actor):
                    await self._admit(context)
                    return await call(context, query, body)

            return await context.core.fair_queue.run_serially(f"replies to {actor}", again)
        finally:
            if caller:
                budgets.end_request(actor)
            if context.body_bytes:
                budgets.bodies.add(actor, -context.body_bytes)

    async def _admit(self, context: RequestContext) -> None:
        core = context.core
        if self.needs_current_view:
            await core.fleet.follower.require_current()
        if "anyone" in self.access:
            return
        scheme, _, bearer = context.header(b"authorization").partition(" ")
        context.bearer = bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        if not bearer:
            raise Unauthenticated("send a token in the header 'Authorization: Bearer <token>'")
        caller = context.caller = await core.authenticator.attempt(
            context.address, lambda: core.authenticator.identify(bearer)
        )
        if on_authenticated := context.request.scope["state"].get(ON_AUTHENTICATED):
            on_authenticated(caller.actor, context.registry.request_budgets.replies)
        if isinstance(caller, User) and caller.only_gateway_of not in (None, self.gateway_of(context)):
            raise Forbidden(f"this token is only for the gateway of cluster {caller.only_gateway_of}")
        if not any(map(caller.has, self.access)):
            raise Forbidden("this needs " + " or ".join(_NEEDS.get(each, f"the role {each}") for each in self.access))
        self._spend(context.registry.request_budgets, caller, 1)

    def _spend(self, budgets: RequestBudgets, caller: Caller | None, requests: float) -> None:
        if isinstance(caller, Agent):
            budgets.agents.spend(caller.name, "requests from this cluster", requests)
        elif caller and not self.is_read and not caller.is_owner:
            budgets.team_writes.spend(caller.actor, "writes with this token", requests)

    async def _query(self, context: RequestContext) -> BaseModel | None:
        query = parse_query(self.query_model, context.request.scope["query_string"])
        if query.min_revision:
            await context.core.fleet.reach(query.min_revision)
        context.request.scope["query_string"] = query.remainder
        return query.model

    async def _body(self, context: RequestContext, actor: str) -> BaseModel:
        budget, size = context.registry.request_budgets.bodies, body_size(context, self.body_limit)

        def read() -> Coroutine[Any, Any, BaseModel]:
            if size > _SMALL_BODY_BYTES and context.caller:
                budget.add(actor, size)
                context.body_bytes = size
            return self._read_body(context)

        async def read_in_turn() -> BaseModel:
            await budget.wait_for_room(actor)
            return await read()

        if is_heavy(context, size) or (size > _SMALL_BODY_BYTES and budget.held_by(actor) >= budget.per_caller):
            return await context.core.fair_queue.run_serially(actor, read_in_turn)
        return await read()

    async def _read_body(self, context: RequestContext) -> BaseModel:
        raw = await read_body(context, self.body_limit)
        if len(raw) > _BYTES_PER_REQUEST:
            self._spend(context.registry.request_budgets, context.caller, len(raw) / _BYTES_PER_REQUEST)
        body: BaseModel = await parse_body(self.body_model, raw, context.header(b"content-type"))
        if context.caller and not self.is_read:
            # The credential may have been revoked while the body was arriving.
            await context.core.authenticator.identify(context.bearer)
        return body


def _is_large(response: Response) -> bool:
    return len(getattr(response, "body", b"")) > LARGE_REPLY_BYTES  # A stream has no body, and paces itself.


class FastPathRoute(GuardedRoute):
    """Served by `FastPathMiddleware`. Its path is fixed; its endpoint takes the context and at most one model."""


class RevocationRoute(GuardedRoute):
    """It ends a credential, so its write goes ahead of all that wait, and is held to no budget of log."""

    urgent = True


def guarded_router(tag: str, route_class: type[GuardedRoute] = GuardedRoute) -> APIRouter:
    return APIRouter(tags=[tag], route_class=route_class)
