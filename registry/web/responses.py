"""Builds responses: JSON documents, pages of them, and errors as RFC 9457 problem documents."""

from collections.abc import Iterable
from http import HTTPStatus
from itertools import islice
from typing import Annotated, TypeVar

import orjson
from fastapi import Response
from pydantic import Field

from registry.fleet.preconditions import entity_tag
from registry.schema.base import Input, Model
from registry.schema.errors import Problem, Refusal
from registry.schema.limits import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE

JSON = "application/json"
PROBLEM_JSON = "application/problem+json"

T = TypeVar("T")


class Paging(Input):
    limit: int = Field(default=DEFAULT_PAGE_SIZE, ge=1, le=MAX_PAGE_SIZE)
    continue_: Annotated[str, Field(max_length=512)] | None = Field(default=None, alias="continue")
    """From the previous page."""

    def cut(self, keyed: Iterable[tuple[str, T]]) -> tuple[list[T], str | None]:
        """One page of items that come in key order after `continue`, and the `continue` for the next.

        That is simply the last key, so paging needs no snapshot and works across replicas and restarts.
        """
        taken = list(islice(keyed, self.limit + 1))
        return [item for _, item in taken[: self.limit]], taken[-2][0] if len(taken) > self.limit else None


def reply(document: Model | bytes, *, status: int = 200, edited: int | None = None) -> Response:
    body = document if isinstance(document, bytes) else document.encode()
    return Response(body, status, None if edited is None else {"ETag": entity_tag(edited)}, JSON)


def page_of_encoded(items: list[bytes], revision: int, continue_: str | None) -> Response:
    parts = items.copy() or [b""]  # Joined in one pass, since copying is most of a page's cost.
    parts[0] = b'{"items":[' + parts[0]
    parts[-1] += b'],"revision":%d,"continue":%b}' % (revision, orjson.dumps(continue_))
    return reply(b",".join(parts))


def page(keyed: Iterable[tuple[str, Model]], paging: Paging, revision: int) -> Response:
    items, continue_ = paging.cut(keyed)
    return page_of_encoded([item.encode() for item in items], revision, continue_)


def problem_of(status: int, code: str, detail: str) -> Problem:
    return Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)


def refusal_headers(status: int) -> dict[str, str]:
    if status == HTTPStatus.UNAUTHORIZED:
        return {"WWW-Authenticate": 'Bearer realm="cluster-registry"'}
    return {"Retry-After": "1"} if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE) else {}


def problem_response(refusal: Refusal) -> Response:
    problem = problem_of(refusal.status, refusal.code, refusal.detail)
    return Response(problem.encode(), refusal.status, refusal_headers(refusal.status), PROBLEM_JSON)
