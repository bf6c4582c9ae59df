"""Long responses, as pages or as streamed JSON arrays. Both are encoded through the fair queue."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import nullcontext

from fastapi import Response
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from registry.schema.errors import TooManyRequests
from registry.schema.limits import KIB
from registry.schema.pages import within_page
from registry.web.context import RequestContext
from registry.web.responses import Paging, page_of_encoded

_PAGE_SECONDS = 0.25
_SLICE_SECONDS = 0.01
_SLICE_BYTES = 256 * KIB
_QUEUE_FULL_SECONDS = 0.25


async def fair_page(
    context: RequestContext, paging: Paging, documents: Callable[[], Iterator[tuple[str, bytes]]]
) -> Response:
    """One page, limited in items, bytes and time. `documents` yields (key, JSON) pairs, starting after `continue`."""

    def read() -> Response:
        deadline = time.thread_time() + _PAGE_SECONDS
        items, continue_ = within_page(documents(), paging.limit, lambda: time.thread_time() > deadline)
        return page_of_encoded(items, context.core.fleet.revision, continue_)

    return await context.core.fair_queue.run(context.user.actor, read)


async def in_time_slices(
    context: RequestContext, pieces: Iterator[bytes], *, has_room: bool = False
) -> AsyncGenerator[list[bytes]]:
    """Consume `pieces` a few milliseconds at a time, so that other requests are served in between.

    The view may change between slices, so `pieces` must read from a snapshot. An empty piece marks work with no output.
    Each slice waits for room in the caller's budget, unless it `has_room` already, as a batch from `follow` does.
    """

    def take_slice() -> list[bytes]:
        taken, size, deadline = [], 0, time.monotonic() + _SLICE_SECONDS
        for piece in pieces:
            taken.append(piece)
            if (size := size + len(piece)) > _SLICE_BYTES or time.monotonic() > deadline:
                break
        return taken

    # A reply that has begun cannot become a 429, so it retries for as long as the queue is full.
    retrying = AsyncRetrying(retry=retry_if_exception_type(TooManyRequests), wait=wait_fixed(_QUEUE_FULL_SECONDS))
    budget, actor = context.registry.request_budgets.replies, context.user.actor
    while True:
        async with nullcontext() if has_room else budget.turn(actor):
            taken: list[bytes] = await retrying(context.core.fair_queue.run, actor, take_slice)
        if not taken:
            return
        if taken := [piece for piece in taken if piece]:
            with budget.holding(actor, 2 * sum(map(len, taken))):  # The pieces, and the consumer's join of them.
                yield taken
            taken.clear()
        await asyncio.sleep(0)


async def json_array(
    context: RequestContext, items: Iterator[bytes], before: bytes = b"", after: Callable[[], bytes] = bytes
) -> AsyncGenerator[bytes]:
    """Stream a JSON array. A failure leaves it unclosed, so that no reader mistakes a part for the whole."""
    yield before + b"["
    separator = b""
    async for encoded in in_time_slices(context, items):
        yield separator + b",".join(encoded)
        separator = b","
    yield b"]" + after()
