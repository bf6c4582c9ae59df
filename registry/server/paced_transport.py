"""Writes responses to a connection in as few pieces as it can take at once."""

import asyncio
from collections import deque
from collections.abc import Callable

from registry.fleet.rate_limits import ByteBudget
from registry.schema.limits import KIB

PIECE_BYTES = 128 * KIB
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
        self._small: list[bytes] = []
        self._backlog: deque[bytes] = deque()
        self._sent_of_first = 0
        self._account: tuple[str, ByteBudget] | None = None
        self._charged = 0
        self._closing = False
        self.paused = False

    def charge_to(self, actor: str, budget: ByteBudget) -> None:
        if not self._charged:
            self._account = actor, budget

    def is_closing(self) -> bool:
        return self._closing or self._transport.is_closing()

    def write(self, data: bytes) -> None:
        if len(data) > _HIGH_WATER_BYTES or self._backlog:
            self._backlog.append(data)
            self._feed()
        else:
            if not self._small:
                self._loop.call_soon(self._flush_small)
            self._small.append(data)

    def close(self) -> None:
        self._closing = True
        self._feed()

    def resume(self) -> None:
        self.paused = False
        self._loop.call_soon(self._feed_after_pause)  # The transport is in the middle of a write of its own.

    def discard(self) -> None:
        self._backlog.clear()
        self._on_drained = None
        self._settle()

    def _feed_after_pause(self) -> None:
        self._feed()
        if not self.paused and self._on_drained:
            self._on_drained()

    def _flush_small(self) -> None:
        pending, self._small = self._small, []
        if pending and not self._transport.is_closing():
            self._transport.write(b"".join(pending))

    def _feed(self) -> None:
        self._flush_small()
        while self._backlog and not self.paused and not self._transport.is_closing():
            first, start = self._backlog[0], self._sent_of_first
            self._sent_of_first += PIECE_BYTES
            if self._sent_of_first >= len(first):
                self._backlog.popleft()
                self._sent_of_first = 0
            self._transport.write(first[start : start + PIECE_BYTES])  # A view would keep all of it in memory.
        self._settle()
        if self._closing and not self._backlog and not self._transport.is_closing():
            self._transport.close()

    def _settle(self) -> None:
        """A body counts in full until its last piece has gone, since all of it stays in memory."""
        held = sum(map(len, self._backlog))
        if self._account and held != self._charged:
            actor, budget = self._account
            budget.add(actor, held - self._charged)
            self._charged = held
