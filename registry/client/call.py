"""An operation as a value: what to send and how to read the reply. It does no I/O, so both clients can send it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, Self, TypeVar
from urllib.parse import quote as escape

import httpx
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from registry.client.errors import RegistryError, raise_for_problem
from registry.schema.base import Page, quote

T = TypeVar("T")
U = TypeVar("U")
ModelT = TypeVar("ModelT", bound=BaseModel)


def path(template: str, *segments: str) -> str:
    """Fill each `{}` with one escaped segment, so that no name can reach another route."""
    for segment in segments:
        # Servers and proxies undo the escaping of these before they route.
        if segment in ("", ".", "..") or "/" in segment:
            raise RegistryError(422, "Invalid", f"{quote(segment)} is not a name")
    return template.format(*(escape(segment, safe="") for segment in segments))


def parameters(**values: Any) -> dict[str, Any]:
    """Query parameters in camelCase, less those that are None."""
    return {to_camel(name): value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class Reply(Generic[T]):
    value: T
    etag: str | None
    """Of a single resource, for `if_match`."""
    revision: int | None
    """Of a write, for `min_revision`."""


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    parse: Callable[[bytes], T]
    params: Mapping[str, Any] = field(default_factory=dict)
    body: BaseModel | None = None
    """Only the fields that were set are sent, so a patch or an import keeps the rest."""
    etag: str | None = None
    form: Mapping[str, str] | None = field(default=None, repr=False)
    """In place of `body`, for a route that follows OAuth."""

    def where(self, **values: Any) -> Self:
        """With more query parameters, such as `limit` or `min_revision`."""
        return replace(self, params={**self.params, **parameters(**values)})

    def if_match(self, etag: str | None) -> Self:
        """Refused with 412 if the resource has changed since it had this ETag."""
        return replace(self, etag=etag)

    def then(self, convert: Callable[[T], U]) -> Call[U]:
        return Call(
            self.method, self.path, lambda data: convert(self.parse(data)), self.params, self.body, self.etag, self.form
        )

    def after(self, page: Page[Any]) -> Self:
        """The next page, from no older a revision, whichever replica answers."""
        return self.where(min_revision=page.revision, **{"continue": page.continue_})

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        headers = {"If-Match": self.etag} if self.etag else {}
        content = None
        if self.body is not None:
            headers["Content-Type"] = "application/json"
            content = self.body.model_dump_json(exclude_unset=True)
        return http.build_request(
            self.method, self.path, params=self.params, content=content, data=self.form, headers=headers
        )

    def read(self, response: httpx.Response) -> Reply[T]:
        raise_for_problem(response)
        value = self.parse(response.content)
        revision = response.headers.get("X-Revision", "")
        return Reply(value, response.headers.get("ETag"), int(revision) if revision.isdecimal() else None)


def get(route: str, model: type[ModelT], **params: Any) -> Call[ModelT]:
    return Call("GET", route, model.model_validate_json, parameters(**params))


def write(method: str, route: str, model: type[ModelT], body: BaseModel | None = None) -> Call[ModelT]:
    return Call(method, route, model.model_validate_json, body=body)


def delete(route: str) -> Call[None]:
    return Call("DELETE", route, lambda _: None)


class Resource(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def revision(self) -> int: ...


ResourceT = TypeVar("ResourceT", bound=Resource)


@dataclass(frozen=True)
class Collection(Generic[ResourceT]):
    """The objects of one kind that a cache follows: how to list them, and how to watch the same ones."""

    kind: str
    parse: Callable[[dict[str, Any]], ResourceT]
    listing: Call[Page[ResourceT]]
    watch_filters: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of `Client.watch`."""
    keeps: Callable[[ResourceT], bool] = lambda _: True
    """Applies, in the client, those of the list's filters that a watch does not support."""
