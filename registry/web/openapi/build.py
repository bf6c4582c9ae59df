"""The OpenAPI document: what FastAPI derives, plus what holds for every route."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute

from registry.schema.base import Model
from registry.schema.errors import Problem
from registry.schema.previews import DRY_RUN, Preview
from registry.web.fastapi_internals import openapi_path_of, query_model_of
from registry.web.requests import MIN_REVISION
from registry.web.responses import JSON

DESCRIPTION = """\
The source of truth for a fleet of Kubernetes clusters: membership, identity and placement.

Press **Authorize** and paste a token; the first is in `admin.token` in the data directory. Each operation's
`x-access` says who may call it. Bodies are JSON or, with `Content-Type: application/yaml`, YAML. Errors are RFC 9457
problem documents with a permanent `code`.

Two routes are left out, since OpenAPI can describe neither a parameter of several path segments nor a WebSocket.
`/v1/clusters/{name}/proxy/` is that member's Kubernetes API, for any user's token that reaches the cluster; its
own spec is under it, at `openapi/v3`. `/v1/agent/gateway` is the tunnel that the member's agent dials for it.
"""

_MIN_REVISION = {
    "name": MIN_REVISION,
    "in": "query",
    "description": "Wait until this replica has reached this revision, such as a write's `X-Revision`.",
    "schema": {"type": "integer", "minimum": 0},
}

# `/docs` sends these unless they are changed. It shows a reply only once it has ended, and is slow to draw a long one.
_QUERY_EXAMPLES = {"limit": 10, "timeoutSeconds": 2}


def build_spec(app: FastAPI) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    components = spec["components"]
    components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    components["schemas"][Problem.__name__] = Problem.model_json_schema()
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            operation["operationId"] = operation["summary"].lower().replace(" ", "_")
            is_read = method == "get" or path.endswith((":query", ":simulate"))
            if is_read and path.startswith("/v1/") and operation["security"]:
                operation.setdefault("parameters", []).append(_MIN_REVISION)
            if JSON in (content := operation.get("requestBody", {}).get("content", {})):
                content["application/yaml"] = content[JSON]
            if any(parameter["name"] == DRY_RUN for parameter in operation.get("parameters", ())):
                _add_preview(operation["responses"])
    for route in app.routes:
        if isinstance(route, APIRoute) and route.include_in_schema:
            for method in route.methods or ():
                _describe_query(route, spec["paths"][openapi_path_of(route)][method.lower()])
    _add_query_examples(spec)
    return spec


def _add_query_examples(spec: dict[str, Any]) -> None:
    for operations in spec["paths"].values():
        for operation in operations.values():
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query" and parameter["name"] in _QUERY_EXAMPLES:
                    parameter["example"] = _QUERY_EXAMPLES[parameter["name"]]


def _add_preview(responses: dict[str, Any]) -> None:
    """A dry run answers with a preview. `x-only-with` says that a caller who does not ask never gets one."""
    preview = {"$ref": f"#/components/schemas/{Preview.__name__}", "x-only-with": DRY_RUN}
    if "200" in responses:
        content = responses["200"]["content"][JSON]
        content["schema"] = {"anyOf": [content["schema"], preview]}
    else:
        example = {"placements": [], "removals": [{"namespace": "shop", "work": "web", "cluster": "geneva-1"}]}
        responses["200"] = {"description": "A dry run", "content": {JSON: {"schema": preview, "example": example}}}


def _describe_query(route: APIRoute, operation: dict[str, Any]) -> None:
    """FastAPI takes a model of query parameters apart without asking it for its schema."""
    model = query_model_of(route)
    if isinstance(model, type) and issubclass(model, Model):
        descriptions = model.field_descriptions()
        for parameter in operation["parameters"]:
            if parameter["in"] == "query" and (text := descriptions.get(parameter["name"])):
                parameter["description"] = parameter["schema"]["description"] = text
