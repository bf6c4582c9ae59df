"""Streaming responses, which last until the caller disconnects, stops reading or loses its permissions."""

import asyncio
import time
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing, suppress
from typing import Any

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from registry.fleet.feed import Feed
from registry.fleet.view import Change
from registry.schema.errors import Refusal, TooManyRequests
from registry.schema.events import KEEP_ALIVE_SECONDS
from registry.schema.limits import KIB
from registry.web.context import RequestContext

MAX_WATCHERS = 10_000
MAX_WATCHERS_PER_CALLER = 2_000
SLOW_READER_SECONDS = 30

_RECHECK_SECONDS = 2
_SMALL_BATCH_BYTES = 16 * KIB
_MEMORY_FOR_EACH_BYTE = 4
"""A change is decoded, and then encoded for the watcher."""


class Stream(StreamingResponse):
    """A response with backpressure: the next chunk is produced only when the client has taken the last."""

    def __init__(self, context: RequestContext, chunks: AsyncGenerator[bytes], media_type: str) -> None:
        self._open = context.registry.open_watches
        self._actor = context.user.actor
        if self._open[self._actor] >= MAX_WATCHERS_PER_CALLER or self._open.total() >= MAX_WATCHERS:
            raise TooManyRequests(
                f"too many watches: the limits are {MAX_WATCHERS_PER_CALLER} a caller and {MAX_WATCHERS} a process"
            )
        self._chunks = chunks
        super().__init__(chunks, 200, {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}, media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._open[self._actor] += 1
        sending, listening = asyncio.create_task(self._send(send)), asyncio.create_task(_disconnection(receive))
        try:
            await asyncio.wait((sending, listening), return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
        finally:
            sending.cancel()
            listening.cancel()
            self._open[self._actor] -= 1
            if not self._open[self._actor]:
                del self._open[self._actor]

    async def _send(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.headers.raw})
        # Returning with the response unfinished makes the server close the connection.
        with suppress(TimeoutError, Refusal):
            async with aclosing(self._chunks) as chunks:
                async for chunk in chunks:
                    async with asyncio.timeout(SLOW_READER_SECONDS):
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    del chunk  # The next may be long in coming.
            async with asyncio.timeout(SLOW_READER_SECONDS):
                await send({"type": "http.response.body"})


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def follow(
    context: RequestContext, since: int, kinds: Collection[str]
) -> AsyncGenerator[tuple[list[Change[Any]], int]]:
    """Each batch of changes after `since`, with the revision reached; and an empty batch every few seconds.

    Ends at shutdown, when the view goes stale or the credential ends. Raises `Gone` if the log no longer reaches back.
    """
    fleet, budget, actor = context.core.fleet, context.registry.request_budgets.replies, context.user.actor
    while await context.still_authorized():
        small = await _small_batch(fleet.feed, since, kinds)
        if small:
            yield small
            since = small[1]
        else:
            async with budget.turn(actor):
                changes, since = await fleet.feed.read(since, kinds)
            with budget.holding(actor, _MEMORY_FOR_EACH_BYTE * sum(change.size for change in changes)):
                if not await context.still_authorized():  # The wait for room may have been long.
                    return
                yield changes, since
            changes.clear()  # The consumer still has the list while it waits for the next.
        if since < fleet.revision:
            await asyncio.sleep(0)
        else:
            await fleet.feed.wait_past(since, _RECHECK_SECONDS)


async def _small_batch(feed: Feed, since: int, kinds: Collection[str]) -> tuple[list[Change[Any]], int] | None:
    """The next batch, if it is too small to count against a budget. So a watcher that keeps up never waits for room."""
    if not feed.is_in_memory(since):
        return None
    changes, reached = await feed.read(since, kinds)
    return (changes, reached) if sum(change.size for change in changes) <= _SMALL_BATCH_BYTES else None


class KeepAlive:
    def __init__(self) -> None:
        self._sent_at = float("-inf")

    def due(self, sending: bool) -> bool:
        """Whether the stream has been idle for long enough to need a keep-alive message."""
        now = time.monotonic()
        quiet = not sending and now - self._sent_at > KEEP_ALIVE_SECONDS - _RECHECK_SECONDS
        if sending or quiet:
            self._sent_at = now
        return quiet
