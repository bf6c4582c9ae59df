"""A connection that has left HTTP, as a route sees it."""

import asyncio
from collections.abc import Awaitable, Callable

from registry.client.tunnel.byte_streams import READ_BYTES
from registry.server.paced_transport import PacedTransport


class Upgraded:
    def __init__(self, socket: asyncio.Transport, paced: PacedTransport, drain: Callable[[], Awaitable[None]]) -> None:
        self.incoming = asyncio.StreamReader(READ_BYTES)
        self.incoming.set_transport(socket)  # It pauses the socket while the route is behind.
        self._paced = paced
        self._drain = drain

    async def read(self) -> bytes:
        return await self.incoming.read(READ_BYTES)

    async def write(self, data: bytes) -> None:
        await self._drain()
        if self._paced.is_closing():
            raise ConnectionError("the connection was closed")
        self._paced.write(data)

    def close(self) -> None:
        self._paced.close()
