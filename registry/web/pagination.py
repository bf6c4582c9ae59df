"""JSON arrays too long to encode in one go: a few milliseconds of work at a time, so heartbeats get in between."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator

from fastapi import Response
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from registry.schema.errors import TooManyRequests
from registry.schema.pages import within_page
from registry.web.context import RequestContext
from registry.web.responses import Paging, page_of_encoded

_TURN_SECONDS = 0.01
_QUEUE_FULL_SECONDS = 0.25


async def fair_page(
    context: RequestContext, paging: Paging, documents: Callable[[], Iterator[tuple[str, bytes]]]
) -> Response:
    """`documents` is called once it is the caller's turn, and gives each with its key, from after `continue`."""

    def read() -> Response:
        items, continue_ = within_page(documents(), paging.limit)
        return page_of_encoded(items, context.core.fleet.revision, continue_)

    return await context.core.fair_queue.run(context.user.actor, read)


async def in_turns(context: RequestContext, pieces: Iterator[bytes]) -> AsyncGenerator[list[bytes]]:
    """The event loop runs between turns, so `pieces` must draw on a snapshot. An empty piece is work with no output."""

    def take_turn() -> list[bytes]:
        taken, deadline = [], time.monotonic() + _TURN_SECONDS
        for piece in pieces:
            taken.append(piece)
            if time.monotonic() > deadline:
                break
        return taken

    # A reply that has begun cannot become a 429, so it waits for its turn however long the queue is.
    patiently = AsyncRetrying(retry=retry_if_exception_type(TooManyRequests), wait=wait_fixed(_QUEUE_FULL_SECONDS))
    taken: list[bytes]
    while taken := await patiently(context.core.fair_queue.run, context.user.actor, take_turn):
        if output := [piece for piece in taken if piece]:
            yield output
        await asyncio.sleep(0)


async def json_array(
    context: RequestContext, items: Iterator[bytes], before: bytes = b"", after: Callable[[], bytes] = bytes
) -> AsyncGenerator[bytes]:
    """A failure leaves the array unclosed, so no reader can take part of it for the whole."""
    yield before + b"["
    separator = b""
    async for encoded in in_turns(context, items):
        yield separator + b",".join(encoded)
        separator = b","
    yield b"]" + after()
