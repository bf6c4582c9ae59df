"""The state of a cache, with no I/O: lists and events go in, changes and snapshots come out.

An object leaves only by an event or by being absent from a whole list. An error only marks the state as stale.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Generic

from registry.client.call import Collection, Resource, ResourceT
from registry.schema.base import Page
from registry.schema.events import EventType, WatchEvent


@dataclass(frozen=True)
class Change(Generic[ResourceT]):
    type: EventType
    object: ResourceT


@dataclass(frozen=True)
class Snapshot(Generic[ResourceT]):
    """The cache at one moment. Later changes leave it as it is."""

    items: Mapping[str, ResourceT]
    """By name, or by `namespace/name` for a kind that has namespaces."""
    revision: int
    error: Exception | None
    """Why the cache is not following the registry, while it is not."""

    @property
    def stale(self) -> bool:
        return self.error is not None


class Store(Generic[ResourceT]):
    """The objects that a cache holds, like the store of a client-go informer."""

    def __init__(self, collection: Collection[ResourceT]) -> None:
        self._collection = collection
        self._items: dict[str, ResourceT] = {}
        self._frozen: Mapping[str, ResourceT] | None = None
        self._lock = threading.Lock()
        self.revision: int | None = None
        self.error: Exception | None = None

    def snapshot(self) -> Snapshot[ResourceT]:
        with self._lock:
            if self.revision is None:  # Never return an empty snapshot here: consumers delete what is missing.
                raise RuntimeError("the cache has not been started: use it in a `with` statement")
            if self._frozen is None:
                self._frozen = MappingProxyType(self._items.copy())
            return Snapshot(self._frozen, self.revision, self.error)

    def load(self, listing: Page[ResourceT]) -> list[Change[ResourceT]]:
        old, new = self._items, {_key(item): item for item in listing.items}
        with self._lock:
            self._items, self._frozen, self.revision = new, None, listing.revision
        return [
            *(Change("DELETED", item) for key, item in old.items() if key not in new),
            *(Change("ADDED", item) for key, item in new.items() if key not in old),
            *(
                Change("MODIFIED", item)
                for key, item in new.items()
                if key in old and old[key].revision != item.revision
            ),
        ]

    def apply(self, event: WatchEvent) -> list[Change[ResourceT]]:
        item = self._collection.parse(event.object)
        key = _key(item)
        with self._lock:
            self.revision = event.revision
            held = self._items.get(key)
            if held is not None and held.revision >= event.revision:  # The list already had this change.
                return []
            self._frozen = None
            if event.type != "DELETED" and self._collection.keeps(item):
                self._items[key] = item
                return [Change("ADDED" if held is None else "MODIFIED", item)]
            return [] if self._items.pop(key, None) is None else [Change("DELETED", item)]


def _key(item: Resource) -> str:
    if key := getattr(item, "key", None):  # A service's name is unique only within its cluster set.
        return str(key)
    namespace = getattr(item, "namespace", None)
    return f"{namespace}/{item.name}" if namespace else item.name
