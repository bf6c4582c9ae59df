"""Uvicorn's HTTP connection, with two changes to how it uses the socket."""

import asyncio
from typing import cast

from registry.server.http_protocol import TimeoutProtocol

_LINGER_SECONDS = 1


class Connection(TimeoutProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Corked(transport, self.loop))

    def shutdown(self) -> None:
        super().shutdown()
        self._abort_once_sent()

    def _abort_once_sent(self) -> None:
        """Closing TLS waits for the client's goodbye, which an idle one never sends."""

        def check() -> None:
            if self in self.connections:
                if self._socket.is_closing() and not self._socket.get_write_buffer_size():
                    self.loop.call_later(_LINGER_SECONDS, self._socket.abort)
                else:
                    self.loop.call_later(_LINGER_SECONDS / 10, check)

        check()


class _Corked:
    """Sends a response's head and body as one write, after this turn of the loop has made all its responses.

    That halves the TLS records and system calls, which cost more than a heartbeat's own work.
    """

    __slots__ = ("_held", "_loop", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._held: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self._flush)
        self._held.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        held, self._held = self._held, []
        if held and not self._transport.is_closing():
            self._transport.write(b"".join(held))
