"""Many streams over one connection. The `h2` library keeps HTTP/2's state; this gives it I/O and tasks.

The other end is not trusted. What it can make this end hold is one window for each stream that this end agreed to.

No other module imports `h2`. This one sets attributes of its connection, so pyproject.toml has an upper bound on it.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

import hpack
import structlog
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error, NoAvailableStreamIDError, TooManyStreamsError
from h2.settings import SettingCodes, Settings

from registry.client.tunnel.byte_streams import READ_BYTES, ByteStream, until_first_ends
from registry.schema.errors import Refusal, TooManyRequests
from registry.schema.gateway import MAX_REPLY_HEAD_BYTES, Headers, failure_reply
from registry.schema.limits import KIB, MIB

WINDOW_BYTES = 256 * KIB
PING_SECONDS = 15
"""Shorter than the idle timeout of any usual load balancer. A connection that is silent for two pings is closed."""
STALL_SECONDS = 300

_CONNECTION_WINDOW_BYTES = 2**31 - 2**16  # So large that only streams' own windows ever hold data back.
_MAX_REQUEST_HEAD_BYTES = 256 * KIB  # The server's limit on a head, and a token's 1,024 namespaces.
_HIGH_WATER_BYTES = 256 * KIB
_MAX_UNSENT_BYTES = MIB

Handler = Callable[["Stream"], Coroutine[Any, Any, None]]

log = structlog.get_logger()


class _Connection(H2Connection):
    MAX_CLOSED_STREAMS = 1024  # The default would come to megabytes for each cluster.


class _PlainEncoder(hpack.Encoder):
    """The library's Huffman coding takes time with the square of a header's length."""

    def encode(self, headers: Any, huffman: bool = False) -> bytes:
        return super().encode(headers, huffman=False)


class Stream:
    """One request and its reply. It is a `ByteStream` of the bodies."""

    def __init__(self, multiplexer: "Multiplexer", number: int) -> None:
        self._multiplexer = multiplexer
        self._h2 = multiplexer.h2
        self.number = number
        self.head: Headers = []
        self.buffer = bytearray()
        self.ended = False
        """Whether the other end has sent all that it has."""
        self.broken = False
        self.changed = asyncio.Event()
        self.handler: asyncio.Task[None] | None = None

    @property
    def is_exhausted(self) -> bool:
        return self.ended and not self.buffer

    async def read_head(self) -> Headers:
        await self._wait_for(lambda: self.head)
        return self.head

    async def read(self) -> bytes:
        await self._wait_for(lambda: self.buffer or self.ended)
        data = bytes(self.buffer[:READ_BYTES])
        self._consume(len(data))
        return data

    async def write_head(self, head: Headers) -> None:
        await self._send(lambda: self._h2.send_headers(self.number, head))

    async def write(self, data: bytes) -> None:
        """Once the other end has answered in full and closed the stream, what is written is dropped."""
        rest = memoryview(data)

        def send_some() -> None:
            nonlocal rest
            if size := min(len(rest), self._room(), self._h2.max_outbound_frame_size, READ_BYTES):
                self._h2.send_data(self.number, bytes(rest[:size]))
                rest = rest[size:]

        while rest and not (self.broken and self.ended):
            if self.broken or not self._room():
                async with asyncio.timeout(STALL_SECONDS):
                    await self._wait_for(lambda: self.ended if self.broken else self._room())
            await self._send(send_some)

    async def write_end(self) -> None:
        await self._send(lambda: self._h2.end_stream(self.number))

    async def refuse(self, refusal: Refusal) -> None:
        head, body = failure_reply(refusal.status, refusal.code, refusal.detail)
        await self.write_head(head)
        if (b":method", b"HEAD") not in self.head:  # The other end would close the whole connection over such a body.
            await self.write(body)
        await self.write_end()

    def close(self) -> None:
        """Unless both ends have finished, the other learns that the stream broke."""
        if self._multiplexer.streams.pop(self.number, None):
            self.broken = True
            with suppress(H2Error):
                self._h2.reset_stream(self.number, ErrorCodes.CANCEL)
            self._consume(len(self.buffer))

    def break_off(self) -> None:
        self.broken = True
        self.changed.set()
        if self.handler:
            self.handler.cancel()

    def _room(self) -> int:
        try:
            return max(0, self._h2.local_flow_control_window(self.number))
        except H2Error as error:
            raise ConnectionError("the stream was closed") from error

    async def _wait_for(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self.broken:
                raise ConnectionError("the stream was broken off")
            self.changed.clear()
            await self.changed.wait()

    async def _send(self, step: Callable[[], None]) -> None:
        await self._multiplexer.drain()
        if self.broken and self.ended:
            return
        try:
            step()
        except H2Error as error:
            raise ConnectionError("the stream was closed") from error
        self._multiplexer.flush()

    def _consume(self, size: int) -> None:
        """Only now may the other end send as much again, which is the back-pressure."""
        del self.buffer[:size]
        with suppress(H2Error):
            self._h2.acknowledge_received_data(size, self.number)
        self._multiplexer.flush()


class Multiplexer:
    """With a `handler` it is the server, and runs that for each stream that the other end opens."""

    def __init__(self, max_streams: int, handler: Handler | None = None) -> None:
        # Headers are checked above this layer, where a bad one fails its own request and not the whole connection.
        config = H2Configuration(
            client_side=not handler,
            validate_inbound_headers=False,
            validate_outbound_headers=False,
            normalize_inbound_headers=False,
            normalize_outbound_headers=False,
        )
        self.h2 = _Connection(config)
        settings = {
            SettingCodes.ENABLE_PUSH: 0,
            SettingCodes.INITIAL_WINDOW_SIZE: WINDOW_BYTES,
            SettingCodes.MAX_CONCURRENT_STREAMS: max_streams if handler else 0,
        }
        self.h2.local_settings = Settings(client=not handler, initial_values=settings)
        self.h2.encoder = _PlainEncoder()
        self.h2.decoder.max_header_list_size = _MAX_REQUEST_HEAD_BYTES if handler else MAX_REPLY_HEAD_BYTES
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(_CONNECTION_WINDOW_BYTES)
        self.streams: dict[int, Stream] = {}
        self.closed = False
        self._max_streams = max_streams
        self._handler = handler
        self._unsent = bytearray()
        self._has_unsent, self._drained = asyncio.Event(), asyncio.Event()
        self._silent_pings = 0
        self.flush()

    async def open(self, head: Headers, *, end: bool) -> Stream:
        """Start a request; with `end`, one that has no body. The caller must close the stream."""
        await self.drain()
        try:
            if self.closed:
                raise ConnectionError("the tunnel was closed")
            if len(self.streams) >= self._max_streams:
                raise TooManyStreamsError
            stream = Stream(self, self.h2.get_next_available_stream_id())
            self.h2.send_headers(stream.number, head, end_stream=end)
        except TooManyStreamsError:
            raise TooManyRequests(f"{len(self.streams)} requests to this cluster are already open") from None
        except NoAvailableStreamIDError:
            self.close()
            raise ConnectionError("the tunnel has carried as many requests as one can") from None
        self.streams[stream.number] = stream
        self.flush()
        return stream

    async def run(
        self,
        connection: ByteStream,
        pace: Callable[[Coroutine[Any, Any, None]], Any] = lambda reading: reading,
    ) -> None:
        """Until the connection ends, however it does. `pace` wraps the reading, to limit its share of the CPU."""

        async def read() -> None:
            await pace(self._read(connection))

        try:
            await until_first_ends(read(), self._write(connection), self._ping())
        except (OSError, H2Error) as error:
            log.info("a gateway connection broke", cause=str(error) or type(error).__name__)
        finally:
            self.close()

    def close(self) -> None:
        self.closed = True
        self._has_unsent.set()
        self._drained.set()
        for stream in self.streams.values():
            stream.break_off()

    def flush(self) -> None:
        if (data := self.h2.data_to_send()) and not self.closed:
            self._unsent += data
            self._has_unsent.set()
            if len(self._unsent) > _MAX_UNSENT_BYTES:  # The other end asks for answers, and reads none.
                self.close()

    async def drain(self) -> None:
        while len(self._unsent) >= _HIGH_WATER_BYTES and not self.closed:
            self._drained.clear()
            await self._drained.wait()

    async def _write(self, connection: ByteStream) -> None:
        while await self._has_unsent.wait() and not self.closed:
            self._has_unsent.clear()
            data, self._unsent = bytes(self._unsent), bytearray()
            self._drained.set()
            await connection.write(data)

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS)
            if self._silent_pings == 2:
                raise TimeoutError(f"no answer to pings for {2 * PING_SECONDS} s")
            self._silent_pings += 1
            self.h2.ping(bytes(8))
            self.flush()

    async def _read(self, connection: ByteStream) -> None:
        while not self.closed and (data := await connection.read()):
            self._silent_pings = 0
            self._dispatch(self.h2.receive_data(data))
            self.flush()
            await asyncio.sleep(0)  # A connection that always has more must not keep the loop to itself.

    def _dispatch(self, received: Iterable[events.Event]) -> None:
        has_more_room = False
        for event in received:
            if isinstance(event, events.RequestReceived):
                self._accept(event.stream_id, _pairs(event.headers))
            elif isinstance(event, events.ConnectionTerminated):
                self.close()
            elif stream := self.streams.get(getattr(event, "stream_id", 0)):
                self._update(stream, event)
            elif isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
                has_more_room = True
        if has_more_room:
            for stream in self.streams.values():
                stream.changed.set()

    def _update(self, stream: Stream, event: events.Event) -> None:
        if isinstance(event, events.ResponseReceived):
            stream.head = _pairs(event.headers)
        elif isinstance(event, events.DataReceived):
            stream.buffer += event.data
            if padding := event.flow_controlled_length - len(event.data):
                self.h2.acknowledge_received_data(padding, stream.number)
        elif isinstance(event, events.StreamEnded):
            stream.ended = True
        elif isinstance(event, events.StreamReset):
            stream.break_off()
        stream.changed.set()

    def _accept(self, number: int, head: Headers) -> None:
        if not self._handler:
            raise ConnectionError("the server tried to open a stream")
        stream = self.streams[number] = Stream(self, number)

        def finished(task: asyncio.Task[None]) -> None:
            stream.close()
            stream.handler = None
            if not task.cancelled() and not isinstance(task.exception(), OSError | None):
                log.error("a gateway request failed", exc_info=task.exception())

        stream.head, stream.handler = head, asyncio.create_task(self._handler(stream))
        stream.handler.add_done_callback(finished)


def _pairs(headers: Iterable[Any]) -> Headers:
    return [(name, value) for name, value in headers]
