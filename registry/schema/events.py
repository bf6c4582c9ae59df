"""Events of `GET /v1/watch`."""

from typing import Any, Literal

from registry.schema.base import Model

EventType = Literal["ADDED", "MODIFIED", "DELETED"]

KEEP_ALIVE_SECONDS = 15


class WatchEvent(Model):
    type: EventType
    kind: str
    revision: int
    object: dict[str, Any]
