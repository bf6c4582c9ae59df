"""Declares a route's access rule, limits and examples. They go into the OpenAPI spec, where the guard reads them."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from registry.identity.callers import Access
from registry.schema.errors import Problem
from registry.schema.limits import MAX_BODY_BYTES
from registry.web.responses import JSON, PROBLEM_JSON

ACCESS = "x-access"
BODY_LIMIT = "x-max-body-bytes"


def operation(
    *access: Access,
    example: object = None,
    body: object = None,
    status: int = 200,
    media_type: str = JSON,
    errors: tuple[int, ...] = (),
    max_body: int = MAX_BODY_BYTES,
) -> dict[str, Any]:
    """Keywords for a router's decorator. `example` is of the reply, `body` of the request."""
    extra: dict[str, Any] = {ACCESS: list(access), "security": [] if "anyone" in access else [{"bearer": []}]}
    statuses = {*errors, 422, 503} | (set() if "anyone" in access else {401, 403, 429})
    if body is not None:
        extra |= {BODY_LIMIT: max_body, "requestBody": {"content": {JSON: {"example": body}}}}
        statuses.add(413)
    problem = {"content": {PROBLEM_JSON: {"schema": {"$ref": f"#/components/schemas/{Problem.__name__}"}}}}
    responses = {each: {"description": _phrase(each), **problem} for each in sorted(statuses)}
    if example is not None:
        responses[status] = {"content": {media_type: {"example": example}}}
    return {"status_code": status, "responses": responses, "openapi_extra": extra}


def with_errors(declared: dict[str, Any], schema: Mapping[str, Any], statuses: Mapping[int, str]) -> dict[str, Any]:
    """Change an `operation` to a third-party protocol's error schema, and add `statuses` with their descriptions."""
    content = {"content": {JSON: {"schema": schema}}}
    responses = declared["responses"] | {status: {"description": meaning} for status, meaning in statuses.items()}
    return declared | {
        "responses": {status: each | content if status >= 400 else each for status, each in responses.items()}
    }


def _phrase(status: int) -> str:
    # Python 3.13 renamed these two, and the spec must not depend on the interpreter.
    return {413: "Content Too Large", 422: "Unprocessable Content"}.get(status) or HTTPStatus(status).phrase
