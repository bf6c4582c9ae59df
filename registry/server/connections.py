"""Counts connections by address until they authenticate, and by caller from then on.

So any number of members can share the address of one NAT. A proxy that is trusted to name its clients is not counted.
"""

import asyncio
from collections import Counter
from collections.abc import Callable

MAX_ANONYMOUS_PER_ADDRESS = 1024


class Connections:
    def __init__(self, is_proxy: Callable[[str], bool]) -> None:
        self._is_proxy = is_proxy
        self._anonymous: dict[str, dict[asyncio.Transport, None]] = {}
        """By address, oldest first."""
        self._address_of: dict[asyncio.Transport, str] = {}
        self._caller_of: dict[asyncio.Transport, str] = {}
        self._by_caller: Counter[str] = Counter()

    def opened(self, connection: asyncio.Transport, address: str) -> None:
        """Past the limit the oldest goes, not the newest, so that idle ones cannot lock out their neighbours."""
        if self._is_proxy(address):
            return
        self._address_of[connection] = address
        others = self._anonymous.setdefault(address, {})
        others[connection] = None
        if len(others) > MAX_ANONYMOUS_PER_ADDRESS:
            oldest = next(iter(others))
            self.closed(oldest)
            oldest.abort()

    def authenticated(self, connection: asyncio.Transport, actor: str) -> int:
        """Returns how many the caller has with this one."""
        self.closed(connection)
        self._caller_of[connection] = actor
        self._by_caller[actor] += 1
        return self._by_caller[actor]

    def closed(self, connection: asyncio.Transport) -> None:
        if (address := self._address_of.pop(connection, None)) is not None:
            del self._anonymous[address][connection]
            if not self._anonymous[address]:
                del self._anonymous[address]
        if (actor := self._caller_of.pop(connection, None)) is not None:
            self._by_caller[actor] -= 1
            if not self._by_caller[actor]:
                del self._by_caller[actor]
