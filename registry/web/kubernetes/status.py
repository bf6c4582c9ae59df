"""Errors as Kubernetes `Status` objects, the only format whose message kubectl shows."""

from typing import Any

import orjson
from fastapi import Response

from registry.schema.errors import Refusal
from registry.schema.limits import KIB
from registry.schema.multicluster import Object
from registry.web.guard import GuardedRoute
from registry.web.openapi.operations import operation, with_errors
from registry.web.responses import JSON, refusal_headers

MAX_REVIEW_BYTES = 4 * KIB

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    410: "Expired",
    413: "RequestEntityTooLarge",
    429: "TooManyRequests",
    503: "ServiceUnavailable",
}
_SCHEMA = {"title": "Status", "type": "object", "required": ["kind", "status", "message", "reason", "code"]}


class MethodNotAllowed(Refusal):
    status = 405


def status_of(refusal: Refusal) -> Object:
    # Kubernetes keeps 422 for objects; a bad parameter is a 400.
    code = 400 if refusal.status == 422 else refusal.status
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "message": refusal.detail,
        "reason": _REASONS.get(code, refusal.code),
        "code": code,
    }


class KubernetesRoute(GuardedRoute):
    strict_query = False

    def refuse(self, refusal: Refusal) -> Response:
        status = status_of(refusal)
        headers = {"Allow": "GET"} if isinstance(refusal, MethodNotAllowed) else refusal_headers(refusal.status)
        return Response(orjson.dumps(status), status["code"], headers, JSON)


def read_operation(example: Object, *errors: int) -> dict[str, Any]:
    declared = operation("viewer", example=example, errors=errors)
    return with_errors(declared, _SCHEMA, {400: "Bad Request"}) | {"response_model": dict[str, Any]}


def review_operation(type_: Object, spec: Object) -> dict[str, Any]:
    """The route reads the body itself, since it may be protobuf."""
    body = type_ | {"spec": spec}
    declared = operation("viewer", body=body, example=body | {"status": {}}, status=201, max_body=MAX_REVIEW_BYTES)
    declared["openapi_extra"]["requestBody"]["content"][JSON]["schema"] = {"type": "object"}
    return with_errors(declared, _SCHEMA, {400: "Bad Request"}) | {"response_model": dict[str, Any]}
