"""What every request passes, in this order: a current view, a known caller, the route's rule, a budget, valid input.

The body is read last, so a stranger cannot make the registry parse anything large.
"""

from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, ClassVar

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.datastructures import Headers

from registry.identity.callers import Access, Agent, Caller
from registry.identity.rates import Budgets
from registry.membership.core import Core
from registry.schema.base import describe_faults
from registry.schema.errors import Forbidden, Invalid, Refusal, Unauthenticated
from registry.schema.limits import KIB, MAX_BODY_BYTES
from registry.web import inputs
from registry.web.metrics import Metrics
from registry.web.operations import ACCESS, BODY_LIMIT
from registry.web.replies import JSON, problem_response
from registry.web.visit import Visit

_BYTES_PER_REQUEST = 16 * KIB
_STRANGERS = "anyone"
_NEEDS: dict[Access, str] = {
    "agent": "a cluster's access token",
    "member": "the access token of an approved cluster",
    "owner": "an admin token that is not limited to cluster sets or namespaces",
}


class RequestBudgets:
    """A body counts as one more request for each 16 KiB."""

    def __init__(self, _: Core) -> None:
        self.agents = Budgets(per_second=100, burst=2000)
        self.team_writes = Budgets(per_second=200, burst=4000)


class GuardedRoute(APIRoute):
    strict_query: ClassVar[bool] = True
    """Off for other people's protocols, whose clients send parameters that mean nothing here."""
    needs_current_view: ClassVar[bool] = True

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        declared = options.get("openapi_extra") or {}
        if not declared.get(ACCESS):
            raise TypeError(f"route {path} has no access rule: declare it with operation(...)")
        self.access: list[Access] = declared[ACCESS]
        self.body_limit: int = declared.get(BODY_LIMIT, MAX_BODY_BYTES)
        super().__init__(path, endpoint, **options)
        # A colon in the last segment names a verb, as in /v1/placements:query.
        self.is_read = "GET" in (self.methods or ()) or path.endswith((":query", ".execute"))

    def refuse(self, refusal: Refusal) -> Response:
        """Other people's protocols override this with their own form of error."""
        return problem_response(refusal)

    @cached_property
    def body_model(self) -> Any:
        return self.body_field.field_info.annotation if self.body_field else None

    @cached_property
    def query_model(self) -> Any:
        """A route takes its query string as one model."""
        return self.dependant.query_params[0].field_info.annotation if self.dependant.query_params else None

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        through_fastapi = super().get_route_handler()

        async def call(visit: Visit, _: BaseModel | None, body: BaseModel | None) -> Response:
            visit.request.scope["visit"] = visit
            try:
                return await through_fastapi(_ParsedRequest(visit.request, body) if body else visit.request)
            except RequestValidationError as error:
                faults = [{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]
                raise Invalid(describe_faults(faults)) from None

        async def handle(request: Request) -> Response:
            return await self.run(Visit(request.app.state.core, request), call)

        return handle

    async def run(
        self, visit: Visit, call: Callable[[Visit, BaseModel | None, BaseModel | None], Coroutine[Any, Any, Response]]
    ) -> Response:
        try:
            await self._admit(visit)
            response = await call(visit, await self._query(visit), await self._body(visit) if self.body_model else None)
        except Refusal as refusal:
            visit.core.feature(Metrics).refusals.labels(refusal.code).inc()
            return self.refuse(refusal)
        if not self.is_read and not isinstance(visit.caller, Agent | None):
            response.raw_headers.append((b"x-revision", b"%d" % visit.core.fleet.revision))
        return response

    async def _admit(self, visit: Visit) -> None:
        core = visit.core
        if self.needs_current_view:
            await core.fleet.follower.require_current()
        if "anyone" in self.access:
            return
        scheme, _, bearer = visit.header(b"authorization").partition(" ")
        visit.bearer = bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        if not bearer:
            raise Unauthenticated("send a token in the header 'Authorization: Bearer <token>'")
        caller = visit.caller = await core.authenticator.attempt(
            visit.address, lambda: core.authenticator.identify(bearer)
        )
        if not any(map(caller.has, self.access)):
            raise Forbidden("this needs " + " or ".join(_NEEDS.get(each, f"the role {each}") for each in self.access))
        self._spend(core, caller, 1)

    def _spend(self, core: Core, caller: Caller | None, requests: float) -> None:
        if isinstance(caller, Agent):
            core.feature(RequestBudgets).agents.spend(caller.name, "requests from this cluster", requests)
        elif caller and not self.is_read and not caller.is_owner:
            core.feature(RequestBudgets).team_writes.spend(caller.actor, "writes with this token", requests)

    async def _query(self, visit: Visit) -> BaseModel | None:
        query_string = visit.request.scope["query_string"]
        if not self.strict_query or not (query_string or self.query_model):
            return None
        query = inputs.parse_query(self.query_model, query_string)
        if query.min_revision:
            await visit.core.fleet.reach(query.min_revision)
        visit.request.scope["query_string"] = query.remainder
        return query.model

    async def _body(self, visit: Visit) -> BaseModel:
        if inputs.is_heavy(visit, self.body_limit):
            actor = visit.caller.actor if visit.caller else _STRANGERS
            return await visit.core.pacer.singly(actor, lambda: self._read_body(visit))
        return await self._read_body(visit)

    async def _read_body(self, visit: Visit) -> BaseModel:
        raw = await inputs.read_body(visit.request.receive, int(visit.header(b"content-length") or 0), self.body_limit)
        if len(raw) > _BYTES_PER_REQUEST:
            self._spend(visit.core, visit.caller, len(raw) / _BYTES_PER_REQUEST)
        body: BaseModel = await inputs.parse_body(self.body_model, raw, visit.header(b"content-type"))
        if visit.caller and not self.is_read:
            # The credential may have been ended while the body was on its way.
            await visit.core.authenticator.identify(visit.bearer)
        return body


class ExpressRoute(GuardedRoute):
    """One that `ExpressLane` serves. Its path is fixed, and its endpoint takes the visit and at most one model."""


class _ParsedRequest(Request):
    """Hands FastAPI a body that is already a model, whether it came as JSON or YAML."""

    def __init__(self, request: Request, body: BaseModel) -> None:
        super().__init__(request.scope, request.receive)
        self._model = body

    @cached_property
    def headers(self) -> Headers:
        return Headers(raw=[(b"content-type", JSON.encode()), *self.scope["headers"]])

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Any:
        return self._model


def guarded_router(tag: str, route_class: type[GuardedRoute] = GuardedRoute) -> APIRouter:
    return APIRouter(tags=[tag], route_class=route_class)


def as_route(router: APIRouter, route_class: type[GuardedRoute]) -> APIRouter:
    """A router whose routes are of another class but belong to this one."""
    other = APIRouter(tags=router.tags, route_class=route_class)
    other.routes = router.routes
    return other
