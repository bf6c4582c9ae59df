"""Builds the FastAPI app from every module in `routes`, with the API docs and the handlers for unrouted errors."""

import importlib
import pkgutil
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import cache
from http import HTTPStatus
from types import ModuleType
from typing import cast

import orjson
from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.routing import Route

from registry.schema.base import quote
from registry.web import routes
from registry.web.fastapi_internals import matches_path
from registry.web.guard import GuardedRoute
from registry.web.openapi.build import DESCRIPTION, build_spec
from registry.web.responses import JSON, PROBLEM_JSON, problem_of

API_VERSION = "1"

_MAKING_SPEC = threading.Lock()


@cache
def _route_modules() -> list[ModuleType]:
    return [importlib.import_module(f"{routes.__name__}.{each.name}") for each in pkgutil.iter_modules(routes.__path__)]


def guarded_routes() -> list[GuardedRoute]:
    found = [route for module in _route_modules() for route in module.router.routes]
    if unguarded := [route for route in found if not isinstance(route, GuardedRoute)]:
        raise TypeError(f"routes must come from guarded_router: {unguarded}")
    return found


def create_app(lifespan: Callable[[FastAPI], AbstractAsyncContextManager[None]] | None = None) -> FastAPI:
    """Whoever runs the app puts an open `Registry` in `app.state.registry`."""
    app: FastAPI = FastAPIOffline(
        title="cluster-registry",
        version=API_VERSION,
        description=DESCRIPTION,
        routes=guarded_routes(),
        lifespan=lifespan,
        redoc_url=None,
        static_url="/docs/assets",
        # Highlighting a long reply, such as an explanation for every cluster, freezes the page.
        swagger_ui_parameters={"validatorUrl": None, "syntaxHighlight": False},
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_route, Exception: internal_error},
    )
    app.router.routes.insert(0, Route("/openapi.json", _serve_spec, include_in_schema=False))  # Ahead of FastAPI's.
    return app


@cache
def spec_document() -> bytes:
    return orjson.dumps(build_spec(create_app()))


def _serve_spec(_: Request) -> Response:
    """The route needs no authentication, so the document is built only once, and on a thread."""
    with _MAKING_SPEC:
        return Response(spec_document(), media_type=JSON)


async def _no_route(request: Request, error: Exception) -> Response:
    status, path = cast(HTTPException, error).status_code, request.scope["path"]
    code = HTTPStatus(status).phrase.replace(" ", "")
    headers = {}
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        allowed = {each for route in guarded_routes() if matches_path(route, path) for each in route.methods or ()}
        headers["Allow"] = ", ".join(sorted(allowed or ["GET"]))
    problem = problem_of(status, code, f"there is no route {request.method} {quote(path)}; /docs lists them")
    return Response(problem.encode(), status, headers, PROBLEM_JSON)


async def internal_error(_: Request, __: Exception) -> Response:
    problem = problem_of(500, "Internal", "the registry failed; its log has the cause")
    return Response(problem.encode(), 500, media_type=PROBLEM_JSON)
