"""How a route takes its connection out of HTTP. ASGI can do that only for WebSockets, and only by decoding them."""

from collections.abc import Callable
from typing import Protocol

from starlette.types import Scope

from registry.client.tunnel.byte_streams import ByteStream
from registry.schema.errors import Invalid
from registry.schema.gateway import Headers

SWITCH_PROTOCOLS = "switch_protocols"
"""The key of a `Switch` in the ASGI state of a request that offers an upgrade."""
HANG_UP = "hang_up"
"""The key, in any request's state, of a function that closes the connection. Only returning would log an error."""


class UpgradedConnection(ByteStream, Protocol):
    def close(self) -> None:
        """What was written is still sent."""


Switch = Callable[[Headers], UpgradedConnection]
"""Answers 101 with these headers, in place of any ASGI response."""


def switch_of(scope: Scope) -> Switch:
    switch: Switch | None = scope["state"].get(SWITCH_PROTOCOLS)
    if switch is None:
        raise Invalid("this needs the headers Connection and Upgrade, which a proxy on the way must pass on")
    return switch
