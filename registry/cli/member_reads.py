"""Lists one resource on many members at once, through the gateway. A member that fails or lies fails alone."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, ValidationError

from registry.client.call import path
from registry.client.clients import AsyncClient
from registry.client.errors import RegistryError
from registry.client.gateway import call_member
from registry.schema.base import Model, quote
from registry.schema.clusters import Cluster
from registry.schema.limits import MIB

AT_ONCE = 32
_PAGE_SIZE = 500
_MAX_REPLY_BYTES = 256 * MIB
_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_DISCOVERY = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)

Object = dict[str, Any]


class Column(Model):
    name: str
    priority: int = 0
    """Above 0 for a column that only `-o wide` shows."""


class _Row(Model):
    cells: list[Any]
    object: Object


class _Continuation(Model):
    continue_: str | None = Field(default=None, alias="continue")


class _Page(Model):
    """A Table, or a list of whole objects."""

    metadata: _Continuation = _Continuation()
    column_definitions: list[Column] | None = None
    rows: list[_Row] | None = None
    items: list[Object] | None = None
    api_version: str = ""
    kind: str = ""


class _Kind(Model):
    kind: str = ""


class _Resource(Model):
    """An entry of either form of discovery: the core group's list, or the aggregated one of all other groups."""

    name: str = ""
    resource: str = ""
    singular_name: str = ""
    singular_resource: str = ""
    short_names: list[str] | None = None
    kind: str = ""
    response_kind: _Kind | None = None
    namespaced: bool = False
    scope: str = ""

    def is_called(self, word: str) -> bool:
        kind = self.response_kind.kind if self.response_kind else self.kind
        names = (self.name, self.resource, self.singular_name, self.singular_resource, kind.lower())
        return "/" not in self.name and word in (*names, *(self.short_names or ()))


class _Version(Model):
    version: str = ""
    resources: list[_Resource] | None = None


class _Name(Model):
    name: str


class _Group(Model):
    metadata: _Name
    versions: list[_Version] | None = None
    """The preferred one first."""


class _Groups(Model):
    items: list[_Group] = Field(default_factory=list)


@dataclass(frozen=True)
class Query:
    resource: str
    """As kubectl takes it: `pods`, `deploy.v1.apps` or `certificates.cert-manager.io`."""
    namespace: str | None
    params: dict[str, str | None]
    as_table: bool
    keeps: Callable[[Object], bool] | None


@dataclass(frozen=True)
class Row:
    cluster: str
    cells: dict[str, Any]
    object: Object


@dataclass
class Answer:
    cluster: str
    columns: list[Column] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    failure: str | None = None


def ask_all(client: AsyncClient, clusters: Sequence[Cluster], query: Query, seconds: float) -> list[Answer]:
    """Closes the client. Each member has this long, from when its turn comes."""
    turns = asyncio.Semaphore(AT_ONCE)

    async def ask(cluster: Cluster) -> Answer:
        if not cluster.gateway:
            return Answer(cluster.name, failure="the gateway is not enabled")
        try:
            async with turns, asyncio.timeout(seconds):
                return await _list(client, cluster.name, query)
        except TimeoutError:
            failure = f"no whole answer in {seconds:g} s"
        except RegistryError as error:
            failure = error.detail
        except (ValidationError, TypeError, AttributeError):  # The last two from a filter, on a malformed object.
            failure = "the reply is not one of a Kubernetes API server"
        return Answer(cluster.name, failure=failure)

    async def ask_each() -> list[Answer]:
        async with client:
            return await asyncio.gather(*map(ask, clusters))

    return asyncio.run(ask_each())


async def _list(client: AsyncClient, cluster: str, query: Query) -> Answer:
    collection, answer = await _find_collection(client, cluster, query), Answer(cluster)
    params = query.params | {"limit": str(_PAGE_SIZE)}
    if query.as_table:
        params["includeObject"] = "Object" if query.keeps else "Metadata"
    headers = {"Accept": _TABLE if query.as_table else "application/json"}
    while True:
        page = _Page.model_validate_json(await _read(client, cluster, collection, params=params, headers=headers))
        answer.columns = page.column_definitions or answer.columns
        answer.rows += (row for row in _rows(answer, page) if not query.keeps or query.keeps(row.object))
        if not page.metadata.continue_:
            return answer
        params["continue"] = page.metadata.continue_


async def _read(client: AsyncClient, cluster: str, api_path: str, **options: Any) -> bytes:
    return (await client.send_bounded(call_member(cluster, api_path, **options), _MAX_REPLY_BYTES)).content


def _rows(answer: Answer, page: _Page) -> Iterator[Row]:
    names = [column.name.upper() for column in answer.columns]
    for row in page.rows or ():
        yield Row(answer.cluster, dict(zip(names, row.cells, strict=False)), row.object)
    for item in page.items or ():  # The items of a built-in kind's list do not say what they are.
        yield Row(answer.cluster, {}, {"apiVersion": page.api_version, "kind": page.kind.removesuffix("List")} | item)


async def _find_collection(client: AsyncClient, cluster: str, query: Query) -> str:
    """Each member is asked, since members differ in their CRDs and in the versions that they prefer."""
    word, _, group = query.resource.lower().partition(".")

    def collection_in(root: str, version: _Version) -> str | None:
        for each in filter(lambda each: each.is_called(word), version.resources or ()):
            if query.namespace and (each.namespaced or each.scope == "Namespaced"):
                root += path("/namespaces/{}", query.namespace)
            return root + path("/{}", each.name or each.resource)
        return None

    if not group:
        core = _Version.model_validate_json(await _read(client, cluster, "/api/v1"))
        if found := collection_in("/api/v1", core):
            return found
    reply = await _read(client, cluster, "/apis", headers={"Accept": _DISCOVERY})
    for each in _Groups.model_validate_json(reply).items:
        for version in each.versions or ():
            is_meant = group in ("", each.metadata.name, f"{version.version}.{each.metadata.name}")
            if is_meant and (found := collection_in(path("/apis/{}/{}", each.metadata.name, version.version), version)):
                return found
    raise RegistryError(404, "NotFound", f"there is no resource type {quote(query.resource)}")
