"""A short cut past FastAPI's routing and dependency solving, which cost more than the busiest routes' own work.

Such a route is declared, documented and guarded like any other. Only the way to it differs.
"""

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from registry.web.app import guarded_routes, internal_error
from registry.web.guard import ExpressRoute
from registry.web.visit import Visit


class ExpressLane:
    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._routes = {
            (method, route.path): route
            for route in guarded_routes()
            if isinstance(route, ExpressRoute)
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get((scope.get("method", ""), scope.get("path", "")))
        if route is None:
            await self._app(scope, receive, send)
            return

        async def call(visit: Visit, query: BaseModel | None, body: BaseModel | None) -> Response:
            given = query or body
            response: Response = await (route.endpoint(visit, given) if given else route.endpoint(visit))
            return response

        request = Request(scope, receive)
        try:
            response = await route.run(Visit(self._app.state.core, request), call)
        except Exception as error:
            await (await internal_error(request, error))(scope, receive, send)
            raise
        await response(scope, receive, send)
