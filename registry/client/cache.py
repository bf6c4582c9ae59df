"""A local copy of one kind that heals itself: list, watch, resume after a break, and list again after a 410."""

import asyncio
import random
from collections.abc import Callable
from contextlib import ExitStack
from typing import Generic, NoReturn, Self

from anyio.from_thread import start_blocking_portal
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from registry.client.call import Collection, ResourceT
from registry.client.clients import AsyncClient, Client
from registry.client.errors import RegistryError, RegistryUnreachable
from registry.client.replica import Change, Replica, Snapshot
from registry.client.transport import registry_errors

OnChanges = Callable[[list[Change[ResourceT]]], None]
"""Given each event as a list of one, and the first list, or what a later one differs by, at once."""

OnStale = Callable[[RegistryError | None], None]
"""Given the error each time the registry cannot be followed, and None when it can again."""

_RECONNECT_SECONDS = 0.2
_backoff = wait_random_exponential(multiplier=0.1, max=15)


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
        self._replica = Replica(collection)
        self._expired = False
        self._moved = asyncio.Event()

    async def __aenter__(self) -> Self:
        await self._list()
        self._follower = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._follower.cancel()
        await asyncio.wait([self._follower])
        self._replica.error = self._replica.error or RuntimeError("the cache is closed")
        if not self._follower.cancelled():
            self._follower.result()

    def snapshot(self) -> Snapshot[ResourceT]:
        return self._replica.snapshot()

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

    async def _follow(self) -> NoReturn:
        try:
            while True:
                # A stream that opened and later broke starts the back-off anew.
                await AsyncRetrying(retry=retry_if_exception_type(RegistryError), wait=_pause)(self._connect)
                await asyncio.sleep(_RECONNECT_SECONDS * random.uniform(1, 2))
        except Exception as error:
            self._replica.error = error
            raise
        finally:
            self._moved.set()

    async def _connect(self) -> None:
        try:
            if self._expired:
                await self._list()
            await self._watch()
        except RegistryError as error:
            self._expired |= error.status == 410
            self._set_error(error)
            raise

    async def _list(self) -> None:
        listing = await self._client.collect(self._collection.listing)
        self._expired = False
        self._announce(self._replica.load(listing))

    async def _watch(self) -> None:
        since, filters = self._replica.revision or 0, self._collection.watch_filters
        async with self._client.watch(since, kind=self._collection.kind, **filters) as events:
            self._set_error(None)
            try:
                async for event in events:
                    with registry_errors():
                        changes = self._replica.apply(event)
                    self._announce(changes)
            except RegistryUnreachable as error:
                self._set_error(error)
            else:
                self._set_error(RegistryUnreachable("the registry closed the watch"))

    def _announce(self, changes: list[Change[ResourceT]]) -> None:
        self._moved.set()
        if changes:
            self._on_changes(changes)

    def _set_error(self, error: RegistryError | None) -> None:
        if error or self._replica.error:
            self._replica.error = error
            self._moved.set()
            self._on_stale(error)


def _pause(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None) or 0
    return _backoff(state) + min(asked, 60)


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
