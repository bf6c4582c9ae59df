"""A WebSocket as a stream of bytes. The `websockets` library does the handshake and the framing, but no I/O."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from websockets import datastructures, http11
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidHandshake
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.server import ServerProtocol
from websockets.uri import parse_uri

from registry.client.errors import RegistryUnreachable, raise_for_problem
from registry.client.tunnel.byte_streams import ByteStream, UpgradedResponse
from registry.schema.errors import Invalid
from registry.schema.gateway import Headers
from registry.schema.limits import KIB

MAX_MESSAGE_BYTES = 64 * KIB


class WebSocket:
    def __init__(self, connection: ByteStream, side: Side) -> None:
        self._connection = connection
        self._protocol = Protocol(side, max_size=MAX_MESSAGE_BYTES)
        self._writing = asyncio.Lock()

    async def read(self) -> bytes:
        """One message, or all that arrived together. It may be one that a proxy has split."""
        while self._protocol.state is State.OPEN and (received := await self._connection.read()):
            self._protocol.receive_data(received)
            frames = [event for event in self._protocol.events_received() if isinstance(event, Frame)]
            if any(frame.opcode is Opcode.PING for frame in frames):
                await self._flush()
            if data := b"".join(frame.data for frame in frames if frame.opcode in (Opcode.BINARY, Opcode.CONT)):
                return data
            await asyncio.sleep(0)
        return b""

    async def write(self, data: bytes) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionError("the WebSocket was closed")
        for start in range(0, len(data), MAX_MESSAGE_BYTES):
            self._protocol.send_binary(data[start : start + MAX_MESSAGE_BYTES])
        await self._flush()

    async def _flush(self) -> None:
        async with self._writing:
            await self._connection.write(b"".join(self._protocol.data_to_send()))


def accept(headers: Headers) -> Headers:
    """The server's side of the handshake: the headers of the 101 that answers a request with these."""
    try:
        offered = datastructures.Headers((name.decode("latin-1"), value.decode("latin-1")) for name, value in headers)
        key, _, _ = ServerProtocol().process_request(http11.Request("/", offered))
    except InvalidHandshake as error:
        raise Invalid(f"this route needs a WebSocket, which a proxy on the way must pass on: {error}") from None
    return [(b"upgrade", b"websocket"), (b"sec-websocket-accept", key.encode())]


@asynccontextmanager
async def connect(http: httpx.AsyncClient, path: str) -> AsyncIterator[WebSocket]:
    """Dial with this client, and so with its proxy, trust and credential. Raises `RegistryError`."""
    handshake = ClientProtocol(parse_uri("ws://registry/"))
    headers = [(name, value) for name, value in handshake.connect().headers.raw_items() if name != "Host"]
    try:
        async with http.stream("GET", path, headers=headers) as response:
            if response.status_code != httpx.codes.SWITCHING_PROTOCOLS:
                await response.aread()
                raise_for_problem(response)
            answered = datastructures.Headers(response.headers.multi_items())
            handshake.process_response(http11.Response(response.status_code, response.reason_phrase, answered))
            yield WebSocket(UpgradedResponse(response), Side.CLIENT)
    except httpx.RequestError as error:
        raise RegistryUnreachable.because(error) from None
    except InvalidHandshake as error:
        raise RegistryUnreachable(f"{path} did not open a WebSocket: {error}") from None
