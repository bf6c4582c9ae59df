"""The caller that a use acts as, and the list of uses."""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson

from benchmarks.simulator import Link, for_each
from testbed.registry import RegistryProcess

Load = Coroutine[Any, Any, object]

NOISY = "/v1/namespaces/noisy"


@dataclass
class NoisyCaller:
    registry: RegistryProcess
    link: Link
    token: str
    clusters: list[str]
    statuses: Counter[int] = field(default_factory=Counter)
    last_refusal: bytes = b""
    made: set[str] = field(default_factory=set)
    """Paths to delete afterwards, so that the next use meets the same fleet."""

    async def send(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> None:
        data = body if body is None or isinstance(body, bytes) else orjson.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        if method == "PUT":
            self.made.add(path.partition("?")[0])
        with suppress(aiohttp.ClientConnectionError):  # A large body that is refused early may be cut off.
            async with self.link.session.request(method, path, data=data, headers=headers) as response:
                content = await response.read()
            self.statuses[response.status] += 1
            if response.status >= 400 and response.status not in (401, 429):
                self.last_refusal = content[:300]

    async def flood(self, method: str, requests: Iterable[tuple[str, object]], at_once: int = 80) -> None:
        await for_each(requests, lambda request: self.send(method, *request), at_once)

    async def leave_unread(self, paths: Iterable[str]) -> None:
        """Ask for each on a connection of its own, and read only the status line."""
        tls, opened = ssl.create_default_context(cafile=self.registry.ca_file), []

        async def ask(path: str) -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.registry.port, ssl=tls)
            opened.append(writer)
            # Or the kernel would take megabytes of each reply off the registry's hands.
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * 1024)
            writer.write(f"GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {self.token}\r\n\r\n".encode())
            with suppress(ConnectionError):  # Past the limit for one address, the oldest are closed.
                if line := await reader.readline():
                    self.statuses[int(line.split()[1])] += 1

        try:
            await asyncio.gather(*map(ask, paths))
            await asyncio.Event().wait()
        finally:
            for writer in opened:
                writer.transport.abort()

    async def make(self, path: str, body: dict[str, Any]) -> Any:
        self.made.add(path)
        return await self.link.as_admin("PUT", path, body)

    async def clean_up(self) -> None:
        async def delete(path: str) -> None:
            headers = {"Authorization": f"Bearer {self.link.admin_token}"}
            params = {"orphan": "true"} if "/works/" in path else {}
            async with self.link.session.delete(path, params=params, headers=headers):
                pass

        await for_each((path for path in self.made if "/works/" in path), delete)
        await for_each(self.made, delete)


@dataclass(frozen=True)
class Use:
    name: str
    role: str
    prepare: Callable[[NoisyCaller], Awaitable[Load]]
    status: int
    """That at least one reply must have."""
    target: str
    cluster_sets: tuple[str, ...] | None
    """That its token is limited to."""
    seconds: float


USES: list[Use] = []


def use(
    name: str, role: str, status: int = 200, target: str = "about 1", *, every_set: bool = False, seconds: float = 5
) -> Callable[[Callable[[NoisyCaller], Awaitable[Load]]], None]:
    return lambda prepare: USES.append(
        Use(name, role, prepare, status, target, None if every_set else ("default",), seconds)
    )
