"""Keeps the view at the log's head, and knows when it has fallen too far behind to answer."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog
from sqlalchemy import Connection

from registry.fleet.feed import Feed, decode_entries
from registry.fleet.view import Change, Record, View
from registry.schema.errors import Unavailable
from registry.store.database import Database, DatabaseUnavailable
from registry.store.log import Address, Position, read_entries, read_objects, read_position

MAX_LAG_SECONDS = 5
"""A process that has not reached its database for this long answers 503."""

_POLL_SECONDS = 0.2
_LAST_TRY_SECONDS = 2

log = structlog.get_logger()


@dataclass
class Update:
    """What takes a view to a position: the changes that it lacks or, where the log has lost them, every object."""

    position: Position
    asked_at: float
    changes: list[Change[Any]]
    snapshot: dict[Address, Record] | None = None


class Follower:
    def __init__(self, view: View, feed: Feed, database: Database) -> None:
        self._view = view
        self._feed = feed
        self._database = database
        self._synced_at = float("-inf")
        self._turn = asyncio.Lock()
        self._announced = asyncio.Event()
        self.committing = False
        """While this process's writer is about to apply its own commit, which then need not be read back."""

    @property
    def lag_seconds(self) -> float:
        """How long ago the view was last known to be current."""
        return time.monotonic() - self._synced_at

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._listen())
            tasks.create_task(self._poll())

    async def catch_up(self) -> None:
        """Take in all that was committed before this call. Callers that wait together share one read."""
        called_at = time.monotonic()
        async with self._turn:
            if self._synced_at < called_at:
                self.absorb(await self._database.read(self.fetch, seconds=None if not self._view.revision else 120))

    async def require_current(self) -> None:
        """Refuse to answer from a view that may be stale."""
        if self.lag_seconds > MAX_LAG_SECONDS:
            # The cause may be a busy event loop and not the database, so give it one chance.
            with suppress(TimeoutError, DatabaseUnavailable):
                async with asyncio.timeout(_LAST_TRY_SECONDS):
                    await self.catch_up()
            if self.lag_seconds > MAX_LAG_SECONDS:
                raise Unavailable("this replica has lost its database; try again or ask another", code="Stale")

    def fetch(self, connection: Connection, *, lock: bool = False) -> Update:
        """Runs on a SQL thread. The view may move meanwhile, which `absorb` allows for."""
        asked_at, have = time.monotonic(), self._view.revision
        position = read_position(connection, lock=lock)
        if position.revision == have:
            return Update(position, asked_at, [])
        if position.revision < have:
            raise DatabaseUnavailable(f"it went back to revision {position.revision} from {have}; restart the registry")
        if have and position.floor <= have:
            entries = read_entries(connection, have)
            return Update(position, asked_at, decode_entries(self._view, entries, with_old=False))
        tables = self._view.tables
        snapshot = {
            (kind, key): tables[kind].kind.model.model_validate_json(document)
            for kind, key, document in read_objects(connection)
            if kind in tables
        }
        return Update(position, asked_at, [], snapshot)

    def absorb(self, update: Update) -> None:
        """Apply a whole update with no await, so that every answer comes from one revision."""
        self._synced_at = max(self._synced_at, update.asked_at)
        self._feed.floor = max(self._feed.floor, update.position.floor)
        if update.position.revision <= self._view.revision:
            return
        changes = [change for change in update.changes if change.revision > self._view.revision]
        if update.snapshot is not None:
            changes = self._difference(update.snapshot, update.position.revision)
        for change in changes:
            change.old = self._view.tables[change.kind.name].get(change.key)
            self._view.apply([change])
        self._view.revision = update.position.revision
        self._feed.publish(changes, reloaded=update.snapshot is not None)

    def _difference(self, snapshot: dict[Address, Record], revision: int) -> list[Change[Any]]:
        tables = self._view.tables
        removed = [
            Change(revision, table.kind, key, None, None)
            for kind, table in tables.items()
            for key, _ in table.items()
            if (kind, key) not in snapshot
        ]
        return removed + [
            Change(revision, tables[kind].kind, key, None, record)
            for (kind, key), record in snapshot.items()
            if tables[kind].get(key) != record
        ]

    async def _listen(self) -> None:
        async for _ in self._database.announcements():
            if not self.committing:
                self._announced.set()

    async def _poll(self) -> None:
        failing = False
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._announced.wait(), _POLL_SECONDS)
            self._announced.clear()
            try:
                await self.catch_up()
            except DatabaseUnavailable as error:
                if not failing:
                    log.error("lost the database", cause=error.cause)
                failing = True
            else:
                if failing:
                    log.info("reached the database again")
                failing = False
