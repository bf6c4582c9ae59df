"""The two clients. They only send calls, paginate and read streams; calls.py says what the operations are."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager, contextmanager
from typing import Self, TypeVar, Unpack

import httpx
from httpx_sse import EventSource, aconnect_sse, connect_sse

from registry.client.call import Call, Reply
from registry.client.errors import RegistryError, raise_for_problem, unexpected_reply
from registry.client.methods import Methods
from registry.client.transport import (
    STALL_SECONDS,
    TIMEOUT_SECONDS,
    Authority,
    Target,
    TokenSource,
    WatchFilters,
    is_event_stream,
    registry_errors,
)
from registry.schema.base import Page
from registry.schema.events import WatchEvent

T = TypeVar("T")


class _Base(Methods):
    def __init__(
        self,
        url: str,
        token: TokenSource | None = None,
        *,
        ca: Authority | None = None,
        timeout: float = TIMEOUT_SECONDS,
        stall_seconds: float = STALL_SECONDS,
    ) -> None:
        """`stall_seconds` is how long a watch may be silent, keep-alives included, before it counts as lost."""
        self._target = Target(url, token, ca, timeout, stall_seconds)
        self._open()

    def _open(self) -> None:
        raise NotImplementedError

    @property
    def url(self) -> str:
        return self._target.url


class Client(_Base):
    """Safe to share between threads. It never retries a call."""

    def _open(self) -> None:
        self._http = httpx.Client(**self._target.http_options())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def to_async(self) -> AsyncClient:
        """A new client with the same settings, to be closed on its own."""
        return AsyncClient(**vars(self._target))

    def exchange(self, call: Call[T]) -> Reply[T]:
        """The result, with its ETag and revision."""
        with registry_errors():
            return call.read(self._http.send(call.request(self._http)))

    def send(self, call: Call[T]) -> T:
        return self.exchange(call).value

    def pages(self, listing: Call[Page[T]]) -> Iterator[Page[T]]:
        yield (page := self.send(listing))
        while page.continue_:
            yield (page := self.send(listing.after(page)))

    def iterate(self, listing: Call[Page[T]]) -> Iterator[T]:
        """Every item, fetching each page when it is reached."""
        for page in self.pages(listing):
            yield from page.items

    def collect(self, listing: Call[Page[T]]) -> Page[T]:
        """Every item, with the revision to watch from."""
        return _joined(list(self.pages(listing)))

    @contextmanager
    def watch(self, since: int, **filters: Unpack[WatchFilters]) -> Iterator[Iterator[WatchEvent]]:
        """One stream of the changes after a revision. It can end or raise at any time; a `Cache` carries on."""
        with ExitStack() as stack:
            with registry_errors():
                source = stack.enter_context(connect_sse(self._http, **self._target.watch_options(since, filters)))
                if not is_event_stream(source.response):
                    source.response.read()
                    _refuse_stream(source.response)
            yield _events(source)


class AsyncClient(_Base):
    """`Client` for asyncio."""

    def _open(self) -> None:
        self._http = httpx.AsyncClient(**self._target.http_options())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def exchange(self, call: Call[T]) -> Reply[T]:
        with registry_errors():
            return call.read(await self._http.send(call.request(self._http)))

    async def send(self, call: Call[T]) -> T:
        return (await self.exchange(call)).value

    async def send_bounded(self, call: Call[T], max_bytes: int) -> T:
        """For a reply from a member, which may never end. What counts is its size after decompression."""
        body = bytearray()
        with registry_errors():
            async with aclosing(await self._http.send(call.request(self._http), stream=True)) as response:
                async for data in response.aiter_bytes():
                    body += data
                    if len(body) > max_bytes:
                        raise RegistryError(502, "ReplyTooLarge", f"the reply has more than {max_bytes:,} bytes")
            whole = httpx.Response(response.status_code, content=bytes(body), request=response.request)
            whole.headers = response.headers  # Set afterwards, or the body would be decompressed again.
            return call.read(whole).value

    async def pages(self, listing: Call[Page[T]]) -> AsyncIterator[Page[T]]:
        yield (page := await self.send(listing))
        while page.continue_:
            yield (page := await self.send(listing.after(page)))

    async def iterate(self, listing: Call[Page[T]]) -> AsyncIterator[T]:
        async for page in self.pages(listing):
            for item in page.items:
                yield item

    async def collect(self, listing: Call[Page[T]]) -> Page[T]:
        return _joined([page async for page in self.pages(listing)])

    @asynccontextmanager
    async def watch(self, since: int, **filters: Unpack[WatchFilters]) -> AsyncIterator[AsyncIterator[WatchEvent]]:
        async with AsyncExitStack() as stack:
            with registry_errors():
                connecting = aconnect_sse(self._http, **self._target.watch_options(since, filters))
                source = await stack.enter_async_context(connecting)
                if not is_event_stream(source.response):
                    await source.response.aread()
                    _refuse_stream(source.response)
            yield await stack.enter_async_context(aclosing(_async_events(source)))


def _joined(pages: list[Page[T]]) -> Page[T]:
    return pages[0].replace(items=[item for page in pages for item in page.items], continue_=None)


def _refuse_stream(response: httpx.Response) -> None:
    raise_for_problem(response)
    raise unexpected_reply(response)


def _events(source: EventSource) -> Iterator[WatchEvent]:
    with registry_errors():
        for message in source.iter_sse():
            if message.data:  # A keep-alive has none.
                yield WatchEvent.model_validate_json(message.data)


async def _async_events(source: EventSource) -> AsyncGenerator[WatchEvent, None]:
    with registry_errors():
        async with aclosing(source.aiter_sse()) as messages:
            async for message in messages:
                if message.data:
                    yield WatchEvent.model_validate_json(message.data)
