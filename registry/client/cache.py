"""A local copy of one kind that heals itself: list, watch, resume after a break, and list again after a 410."""

import asyncio
import random
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing
from typing import Generic, Self

from anyio.from_thread import start_blocking_portal

from registry.client.cache_store import Change, Snapshot, Store
from registry.client.call import Collection, ResourceT
from registry.client.clients import AsyncClient, Client
from registry.client.errors import RegistryError, RegistryUnreachable
from registry.client.transport import registry_errors

OnChanges = Callable[[list[Change[ResourceT]]], None]
"""Given each event as a list of one, and the first list, or what a later one differs by, at once."""

OnStale = Callable[[RegistryError | None], None]
"""Given the error each time the registry cannot be followed, and None when it can again."""

_News = list[Change[ResourceT]] | RegistryError | None
"""Changes, a failure, or that a watch has opened."""

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10.0


class AsyncCache(Generic[ResourceT]):
    """Entering it lists, and raises if that fails. From then on it follows the registry until it is left.

    A callback that raises stops the cache: it stays stale, and waiting on it or leaving it raises that error.
    """

    def __init__(
        self,
        client: AsyncClient,
        collection: Collection[ResourceT],
        *,
        on_changes: OnChanges[ResourceT] = lambda _: None,
        on_stale: OnStale = lambda _: None,
    ) -> None:
        self._client = client
        self._collection = collection
        self._on_changes = on_changes
        self._on_stale = on_stale
        self._store = Store(collection)
        self._moved = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._announce(await self._list())
        self._follower = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._follower.cancel()
        await asyncio.wait([self._follower])
        self._store.error = self._store.error or RuntimeError("the cache is closed")
        if not self._follower.cancelled():
            self._follower.result()

    def snapshot(self) -> Snapshot[ResourceT]:
        return self._store.snapshot()

    async def wait_until(
        self, holds: Callable[[Snapshot[ResourceT]], object], timeout: float | None = None
    ) -> Snapshot[ResourceT]:
        """The first snapshot for which the condition holds. Raises TimeoutError."""
        async with asyncio.timeout(timeout):
            while not holds(snapshot := self.snapshot()):
                if self._follower.done():
                    self._follower.result()
                self._moved.clear()
                await self._moved.wait()
            return snapshot

    async def _follow(self) -> None:
        # Callbacks run out here, so that an error of theirs is never taken for the registry's and retried.
        try:
            async with aclosing(self._news()) as all_news:
                async for news in all_news:
                    self._announce(news)
        except Exception as error:
            self._store.error = error
            raise
        finally:
            self._moved.set()

    def _announce(self, news: _News[ResourceT]) -> None:
        self._moved.set()
        if isinstance(news, list):
            if news:
                self._on_changes(news)
        elif news or self._store.error:
            self._store.error = news
            self._on_stale(news)

    async def _news(self) -> AsyncGenerator[_News[ResourceT], None]:
        expired, failures = False, 0
        while True:
            try:
                if expired:
                    yield await self._list()
                    expired = False
                since, filters = self._store.revision or 0, self._collection.watch_filters
                async with self._client.watch(since, kind=self._collection.kind, **filters) as events:
                    failures = 0
                    yield None
                    async for event in events:
                        with registry_errors():
                            changes = self._store.apply(event)
                        yield changes
                raise RegistryUnreachable("the registry closed the watch")
            except RegistryError as error:
                yield error
                expired |= error.status == 410
                failures += 1
                await asyncio.sleep(_pause(failures, error.retry_after))

    async def _list(self) -> list[Change[ResourceT]]:
        return self._store.load(await self._client.collect(self._collection.listing))


def _pause(failures: int, asked: float | None) -> float:
    """Doubles with each failure, and is jittered so that a registry's watchers do not all return at once."""
    ceiling = min(_FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 16), _LONGEST_PAUSE_SECONDS)
    return random.uniform(ceiling / 2, ceiling) + min(asked or 0, 60)


class Cache(Generic[ResourceT]):
    """An `AsyncCache` on a thread of its own, for programs without asyncio. Callbacks run on that thread."""

    def __init__(
        self,
        client: Client,
        collection: Collection[ResourceT],
        *,
        on_changes: OnChanges[ResourceT] = lambda _: None,
        on_stale: OnStale = lambda _: None,
    ) -> None:
        self._client = client.to_async()
        self._cache = AsyncCache(self._client, collection, on_changes=on_changes, on_stale=on_stale)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self._client))
            stack.enter_context(self._portal.wrap_async_context_manager(self._cache))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def snapshot(self) -> Snapshot[ResourceT]:
        return self._cache.snapshot()

    def wait_until(
        self, holds: Callable[[Snapshot[ResourceT]], object], timeout: float | None = None
    ) -> Snapshot[ResourceT]:
        """The first snapshot for which the condition holds. Raises TimeoutError."""
        waiting = self._portal.start_task_soon(self._cache.wait_until, holds, timeout)
        try:
            return waiting.result()
        finally:
            waiting.cancel()  # After an interrupt, the wait must not hold up the thread's end.
