"""Everything that relies on undocumented parts of FastAPI or Starlette.

pyproject.toml has an upper bound on both. Check this module against their source before raising either.
"""

from functools import cached_property
from typing import Any

from fastapi import APIRouter, Request
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.datastructures import Headers

from registry.web.responses import JSON


def body_model_of(route: APIRoute) -> Any:
    """The type of the endpoint's body parameter, or None."""
    return route.body_field.field_info.annotation if route.body_field else None


def query_model_of(route: APIRoute) -> Any:
    """The type of the endpoint's query parameter, or None. Our routes take their whole query string as one model."""
    parameters = route.dependant.query_params
    return parameters[0].field_info.annotation if parameters else None


def matches_path(route: APIRoute, path: str) -> bool:
    return route.path_regex.match(path) is not None


def openapi_path_of(route: APIRoute) -> str:
    """The route's key under `paths` in the OpenAPI document."""
    return route.path_format


def as_route(router: APIRouter, route_class: type[APIRoute]) -> APIRouter:
    """A router that adds routes of another class to `router`, by sharing its list of routes."""
    other = APIRouter(tags=router.tags, route_class=route_class)
    other.routes = router.routes
    return other


class ParsedRequest(Request):
    """Hands FastAPI a body that is already a model, whether it came as JSON or YAML.

    FastAPI calls `json()` for a non-empty body whose content type is JSON, and accepts a model instance from it.
    """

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
