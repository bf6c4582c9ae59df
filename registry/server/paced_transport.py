"""Writes responses to a connection in as few pieces as it can take at once."""

import asyncio
from collections import deque
from collections.abc import Callable

from registry.fleet.rate_limits import ByteBudget
from registry.schema.limits import KIB

PIECE_BYTES = 64 * KIB
LARGE_PIECE_BYTES = 512 * KIB
"""Most pages go in one, which is a fifth faster. But the connection then keeps TLS buffers of that size."""
_HIGH_WATER_BYTES = 64 * KIB


class PacedTransport:
    """Joins a small response's headers and body into one write, and feeds a large one as the client takes it.

    Joining halves the TLS records and system calls, which cost more than handling a heartbeat. Feeding keeps a large
    body from being copied whole into TLS buffers, which never shrink. What is unsent is charged to the caller.
    """

    def __init__(
        self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop, on_drained: Callable[[], None]
    ) -> None:
        transport.set_write_buffer_limits(_HIGH_WATER_BYTES)
        self._transport = transport
        self._loop = loop
        self._on_drained: Callable[[], None] | None = on_drained
        self._backlog: deque[bytes] = deque()
        self._size = 0
        """Of the backlog. A body counts in full until its last piece has gone, since all of it stays in memory."""
        self._sent_of_first = 0
        self._account: tuple[str, ByteBudget] | None = None
        self._charged = 0
        self._closing = False
        self.piece_bytes = PIECE_BYTES
        self.paused = False
        self.awaited = False
        """Set it to have `on_drained` called, once all is written and the connection can take more."""

    @property
    def is_behind(self) -> bool:
        return self.paused or self.awaited or bool(self._backlog)

    def charge_to(self, actor: str, budget: ByteBudget) -> None:
        if self._account and self._charged:
            budget.add(self._account[0], -self._charged)
        self._account, self._charged = (actor, budget), 0

    def is_closing(self) -> bool:
        return self._closing or self._transport.is_closing()

    def write(self, data: bytes) -> None:
        if not self._backlog:
            self._loop.call_soon(self._feed)
        self._backlog.append(data)
        self._size += len(data)
        if self._size > _HIGH_WATER_BYTES:
            self._settle()

    def close(self) -> None:
        self._closing = True
        self._feed()

    def resume(self) -> None:
        self.paused = False
        self._loop.call_soon(self._feed)  # The transport is in the middle of a write of its own.

    def discard(self) -> None:
        self._backlog.clear()
        self._size = 0
        self._on_drained = None
        self._settle()

    def _feed(self) -> None:
        while self._backlog and not self.paused and not self._transport.is_closing():
            self._transport.write(self._next_piece())
        if self._charged:
            self._settle()
        if self._closing and not self._backlog and not self._transport.is_closing():
            self._transport.close()
        if self.awaited and not self.paused and self._on_drained:
            self.awaited = False
            self._on_drained()

    def _next_piece(self) -> bytes:
        """A copy, since a view that waits in the transport would keep the whole body in memory."""
        if self._size <= self.piece_bytes and not self._sent_of_first:
            piece, self._size = b"".join(self._backlog), 0
            self._backlog.clear()
            return piece
        parts, room = [], self.piece_bytes
        while self._backlog and room:
            first = self._backlog[0]
            parts.append(part := memoryview(first)[self._sent_of_first : self._sent_of_first + room])
            room -= len(part)
            self._sent_of_first += len(part)
            if self._sent_of_first == len(first):
                self._size -= len(self._backlog.popleft())
                self._sent_of_first = 0
        return b"".join(parts)

    def _settle(self) -> None:
        if self._account and self._size != self._charged:
            actor, budget = self._account
            budget.add(actor, self._size - self._charged)
            self._charged = self._size
