"""Publishes committed changes to watches and controllers.

Controllers subscribe with a callback, like an informer's event handler. A watch keeps only a revision as its cursor,
and reads recent changes from memory and older ones from the SQL log. Nothing is buffered for it, so a slow one costs no
memory.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import structlog
from sqlalchemy import Connection

from registry.fleet.patches import History
from registry.fleet.view import Change, View
from registry.schema.errors import Gone
from registry.schema.limits import KIB, MIB
from registry.store.database import Database
from registry.store.log import read_entries, read_position, read_sizes

_RECENT_BYTES = 8 * MIB
_BATCH = 100
_BATCH_BYTES = 256 * KIB

log = structlog.get_logger()


class Feed:
    def __init__(self, view: View, database: Database) -> None:
        self._view = view
        self._database = database
        self._history = History(view)
        self._recent: list[Change[Any]] = []
        self._recent_bytes = 0
        self._recent_floor = 0
        self._subscribers: list[Callable[[Sequence[Change[Any]]], None]] = []
        self._reload_subscribers: list[Callable[[], None]] = []
        self._moved = asyncio.Event()
        self.floor = 0
        """The oldest revision that a watch can resume from."""
        self.published_bytes = 0
        """Of all changes that this process has followed."""
        self.closed = False
        """Set at shutdown: streams and long polls should end."""

    def subscribe(self, callback: Callable[[Sequence[Change[Any]]], None]) -> None:
        """Call back with each replica's commits once they are in the view, and with every record at the first load."""
        self._subscribers.append(callback)

    def on_reload(self, callback: Callable[[], None]) -> None:
        """Call back after a full load of the view, as at start-up or after a restore, ahead of the subscribers."""
        self._reload_subscribers.append(callback)

    def publish(self, changes: Sequence[Change[Any]], *, reloaded: bool = False) -> None:
        self._history.forget_if_unused()
        if reloaded:
            self._recent, self._recent_bytes, self._recent_floor = [], 0, self._view.revision
            for on_reload in self._reload_subscribers:
                on_reload()
        else:
            self._remember(changes)
        for callback in self._subscribers:
            try:
                callback(changes)
            except Exception:  # The changes are committed, so the writer and the other subscribers must still get them.
                log.exception("a subscriber failed")
        self._wake()

    def close(self) -> None:
        self.closed = True
        self._wake()

    async def wait_past(self, revision: int, seconds: float) -> None:
        """Wait until the view is past this revision, the time is up, or the feed closes."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._view.revision <= revision and not self.closed:
                    await self._moved.wait()

    def check_resumable(self, since: int) -> None:
        if not self.floor <= since <= self._view.revision:
            raise _expired(since)

    def is_in_memory(self, since: int) -> bool:
        """Whether `read` would return changes that are in memory anyway, shared by all who read them."""
        return since >= self._recent_floor

    async def read(self, since: int, kinds: Collection[str]) -> tuple[list[Change[Any]], int]:
        """Return the next changes of these kinds, possibly none, and the revision to continue from."""
        self.check_resumable(since)
        head = self._view.revision
        if self.is_in_memory(since):
            start = bisect_right(self._recent, since, key=lambda change: change.revision)
            batch = self._recent[start : start + _BATCH]
            if len(batch) > 1:
                del batch[_batch_length(change.size for change in batch) :]
            more = start + len(batch) < len(self._recent)
        else:
            batch, more = await self._database.read(lambda connection: self._read_log(connection, since, kinds))
        reached = min(batch[-1].revision, head) if more and batch else head
        return [change for change in batch if change.kind.name in kinds and change.revision <= head], reached

    def _read_log(self, connection: Connection, since: int, kinds: Collection[str]) -> tuple[list[Change[Any]], bool]:
        """A batch, and whether more may follow."""
        if since < read_position(connection).floor:
            raise _expired(since)
        sizes = read_sizes(connection, since, kinds=kinds, limit=_BATCH + 1)
        entries = read_entries(connection, since, kinds=kinds, limit=_batch_length(sizes[:_BATCH]))
        batch, size = [], 0
        for change in self._history.decode(connection, entries):
            batch.append(change)
            if (size := size + change.size) > _BATCH_BYTES:  # A patch is small, but the version that it gives is not.
                break
        return batch, len(batch) < len(sizes)

    def _remember(self, changes: Sequence[Change[Any]]) -> None:
        self._recent += changes
        size = sum(change.size for change in changes)
        self._recent_bytes += size
        self.published_bytes += size
        dropped = 0
        while self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= self._recent[dropped].size
            self._recent_floor = self._recent[dropped].revision
            dropped += 1
        del self._recent[:dropped]

    def _wake(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()


def _batch_length(sizes: Iterable[int]) -> int:
    """How many of these changes make a batch. One that is larger than a batch goes alone."""
    return max(1, bisect_right(list(accumulate(sizes)), _BATCH_BYTES))


def _expired(since: int) -> Gone:
    return Gone(f"since: revision {since} was compacted or is from before a restore; list again", code="Expired")
