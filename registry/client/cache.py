"""An informer for one kind: it lists, watches, resumes after a disconnect, and lists again after a 410."""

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
"""Called with one change for each watch event, and with all the differences at once after a list."""

OnStale = Callable[[RegistryError | None], None]
"""Called with the error each time the list or watch fails, and with None once a watch is open again."""

_Update = list[Change[ResourceT]] | RegistryError | None
"""A list of changes, an error, or None when a watch has opened."""

_FIRST_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 10.0


class AsyncCache(Generic[ResourceT]):
    """Entering the context lists, and raises if that fails. The cache then watches until the context exits.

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
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._notify(await self._list())
        self._watch_task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watch_task.cancel()
        await asyncio.wait([self._watch_task])
        self._store.error = self._store.error or RuntimeError("the cache is closed")
        if not self._watch_task.cancelled():
            self._watch_task.result()

    def snapshot(self) -> Snapshot[ResourceT]:
        return self._store.snapshot()

    async def wait_until(
        self, holds: Callable[[Snapshot[ResourceT]], object], timeout: float | None = None
    ) -> Snapshot[ResourceT]:
        """The first snapshot for which the condition holds. Raises TimeoutError."""
        async with asyncio.timeout(timeout):
            while not holds(snapshot := self.snapshot()):
                if self._watch_task.done():
                    self._watch_task.result()
                self._changed.clear()
                await self._changed.wait()
            return snapshot

    async def _run(self) -> None:
        # Callbacks run out here, so that their errors are not retried as if they were the registry's.
        try:
            async with aclosing(self._updates()) as updates:
                async for update in updates:
                    self._notify(update)
        except Exception as error:
            self._store.error = error
            raise
        finally:
            self._changed.set()

    def _notify(self, update: _Update[ResourceT]) -> None:
        self._changed.set()
        if isinstance(update, list):
            if update:
                self._on_changes(update)
        elif update or self._store.error:
            self._store.error = update
            self._on_stale(update)

    async def _updates(self) -> AsyncGenerator[_Update[ResourceT], None]:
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
                await asyncio.sleep(_backoff(failures, error.retry_after))

    async def _list(self) -> list[Change[ResourceT]]:
        return self._store.load(await self._client.collect(self._collection.listing))


def _backoff(failures: int, retry_after: float | None) -> float:
    """Doubles with each failure, and is jittered so that a registry's watchers do not all return at once."""
    ceiling = min(_FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 16), _MAX_BACKOFF_SECONDS)
    return random.uniform(ceiling / 2, ceiling) + min(retry_after or 0, 60)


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
