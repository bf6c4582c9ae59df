"""What each layer of the tunnel is to the next, and how two of them are joined."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Protocol

import httpcore
import httpx

from registry.schema.limits import KIB

READ_BYTES = 64 * KIB


class ByteStream(Protocol):
    """Both methods raise `OSError` once it is broken."""

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""

    async def write(self, data: bytes) -> None:
        """Waits while the other end is behind."""


class UpgradedResponse:
    """The connection of a response with status 101. Closing the response closes it."""

    def __init__(self, response: httpx.Response) -> None:
        self._network: httpcore.AsyncNetworkStream = response.extensions["network_stream"]

    async def read(self) -> bytes:
        try:
            return await self._network.read(READ_BYTES)
        except httpcore.NetworkError as error:
            raise ConnectionError(str(error)) from None

    async def write(self, data: bytes) -> None:
        try:
            await self._network.write(data)
        except httpcore.NetworkError as error:
            raise ConnectionError(str(error)) from None


async def copy(source: ByteStream, sink: ByteStream) -> None:
    while data := await source.read():
        await sink.write(data)


async def in_background(work: Coroutine[Any, Any, None]) -> None:
    """For `until_first_ends`: an upload that ends or breaks must not cut short the reply that is on its way."""
    with suppress(OSError):
        await work
    await asyncio.Future()


async def until_first_ends(*works: Coroutine[Any, Any, None]) -> None:
    """Run them side by side. When one returns or raises, cancel the others and do as it did."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()
