"""Heartbeats over bare TLS streams: a general HTTP client costs more for each than the registry does."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from benchmarks.simulator import Member
from testbed.registry import RegistryProcess

_REQUEST = b"POST /v1/agent/heartbeat HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer %b\r\n\r\n"
_SUCCESS = re.compile(rb"HTTP/1.1 200 .*content-length: (\d+)", re.DOTALL)


@asynccontextmanager
async def heartbeat_pool(registry: RegistryProcess, size: int) -> AsyncIterator[Callable[[Member], Awaitable[None]]]:
    """Gives a function that sends a member's heartbeat on a free connection. At most `size` may run at once."""
    tls = ssl.create_default_context(cafile=registry.ca_file)
    free = [await asyncio.open_connection("127.0.0.1", registry.port, ssl=tls) for _ in range(size)]

    async def heartbeat(member: Member) -> None:
        reader, writer = free.pop(0)
        writer.write(_REQUEST % member.access_token.encode())
        head = await reader.readuntil(b"\r\n\r\n")
        if (success := _SUCCESS.match(head)) is None:
            raise RuntimeError(f"a heartbeat was refused: {head!r}")
        await reader.readexactly(int(success[1]))
        free.append((reader, writer))

    try:
        yield heartbeat
    finally:
        for _, writer in free:
            writer.close()
