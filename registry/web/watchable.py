"""The kinds that /v1/watch offers, and how each is shown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from registry.core import Core
from registry.fleet.view import Kind, RecordT
from registry.identity.callers import User


def _nothing(_: object) -> Mapping[str, str]:
    return {}


@dataclass(frozen=True, eq=False)
class Watchable(Generic[RecordT]):
    kind: Kind[RecordT]
    encode: Callable[[RecordT], bytes]
    """The same for every watcher, so it must hold nothing that only some may see, unless `within` cuts that out."""
    visible: Callable[[RecordT, User], bool]
    labels: Callable[[RecordT], Mapping[str, str]] = _nothing
    claims: Callable[[RecordT], Mapping[str, str]] = _nothing
    namespace: Callable[[RecordT], str | None] = lambda _: None
    within: Callable[[RecordT, frozenset[str] | None], RecordT] | None = None
    """For a kind that can lie partly in a caller's cluster sets: the part in these."""


class Watchables:
    def __init__(self, _: Core) -> None:
        self.by_kind: dict[str, Watchable[Any]] = {}

    def add(self, watchable: Watchable[Any]) -> None:
        self.by_kind[watchable.kind.name] = watchable
