"""Serves the busiest routes without FastAPI, whose routing and dependency injection cost more than their own work.

A route opts in by being a `FastPathRoute`, as heartbeats, reports, queries and the cluster list do. This middleware
finds it by method and exact path in a dict, runs the same guard as for any route, and calls the endpoint directly. All
other requests go on to FastAPI.

The route is still declared to FastAPI, so it is in the OpenAPI document. But it can have no path parameters or
dependencies: its endpoint takes the context and at most one model, and returns a `Response`.
"""

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from registry.web.app import guarded_routes, internal_error
from registry.web.context import RequestContext
from registry.web.guard import FastPathRoute


class FastPathMiddleware:
    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._routes = {
            (method, route.path): route
            for route in guarded_routes()
            if isinstance(route, FastPathRoute)
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get((scope.get("method", ""), scope.get("path", "")))
        if route is None:
            await self._app(scope, receive, send)
            return

        async def call(context: RequestContext, query: BaseModel | None, body: BaseModel | None) -> Response:
            given = query or body
            response: Response = await (route.endpoint(context, given) if given else route.endpoint(context))
            return response

        request = Request(scope, receive)
        try:
            response = await route.run(RequestContext(self._app.state.registry, request), call)
        except Exception as error:
            await (await internal_error(request, error))(scope, receive, send)
            raise
        await response(scope, receive, send)
