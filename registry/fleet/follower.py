"""Keeps this replica's view up to date with the change log, as a reflector keeps an informer's cache.

The follower reads new log entries when PostgreSQL notifies it, and polls as well. Each read has two steps: `fetch` runs
on a SQL thread and builds an `Update`, and `apply` puts all of it into the view on the event loop. The writer uses the
same two steps.

- If the entries that the view needs were compacted, or are too many, every object is loaded instead.
- If the database has lost changes that the view has, the revision jumps forward and every replica reloads.
- If no read has succeeded for `MAX_LAG_SECONDS`, `require_current` makes requests fail with 503. A stale answer is
  worse than none, because consumers delete whatever an answer omits.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog
from sqlalchemy import Connection

from registry.fleet.feed import Feed
from registry.fleet.patches import decode_entries, load_records
from registry.fleet.restores import Correction, RestoreRecord, record_restore
from registry.fleet.view import Change, Record, View
from registry.schema.errors import Refusal, Unavailable
from registry.schema.limits import MIB
from registry.store.database import Database, DatabaseUnavailable
from registry.store.log import (
    Mark,
    bytes_after,
    read_entries,
    read_mark,
    read_position,
    start_new_history,
)

MAX_LAG_SECONDS = 5
"""A process that has not reached its database for this long answers 503."""

_POLL_SECONDS = 0.2
_CATCH_UP_ATTEMPTS = 15
_LOAD_SECONDS = 600
_MAX_REPLAY = 100_000
_MAX_REPLAY_BYTES = 128 * MIB
"""A view that lacks more changes or bytes than this is loaded whole, since they would all be in memory at once."""
_FEW_CHANGES = 8

Snapshot = dict[str, dict[str, Record]]
"""Every record, by kind and key."""

log = structlog.get_logger()


@dataclass
class Update:
    """What brings a view up to `mark`: the missing changes or, if the log no longer has them, every object."""

    mark: Mark
    floor: int
    asked_at: float
    changes: list[Change[Any]]
    snapshot: Snapshot | None = None


class DatabaseRolledBack(DatabaseUnavailable):
    """The database has lost changes that are in the view, as after a failover to a standby that was behind."""


class LogFollower:
    def __init__(self, view: View, feed: Feed, database: Database) -> None:
        self._view = view
        self._feed = feed
        self._database = database
        self._mark = Mark(0, None)
        self._sealing_check: str | None = None
        self._synced_at = float("-inf")
        self._failing = False
        self._reading: asyncio.Task[None] | None = None
        self._notified = asyncio.Event()
        self.follow_sealing_key: Callable[[Connection], None] = lambda _: None
        self.corrections: list[Correction] = []
        """What features change in the database when it has gone back in time."""

    @property
    def lag_seconds(self) -> float:
        """How long ago the view was last known to be current."""
        return time.monotonic() - self._synced_at

    @property
    def last_written_at(self) -> float | None:
        """When the view's newest change was written, if the log still had it."""
        return self._mark.written_at

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._listen())
            tasks.create_task(self._poll())

    async def catch_up(self) -> None:
        """Apply everything committed before this call. Concurrent callers share one read, and cannot cancel it."""
        called_at = time.monotonic()
        while self._synced_at < called_at:
            await asyncio.shield(self._shared_read())

    async def require_current(self) -> None:
        """Refuse to answer from a view that may be stale."""
        oldest = time.monotonic() - MAX_LAG_SECONDS
        # The cause may be a busy machine and not the database, so try to catch up first. The limit is in
        # attempts, not seconds, so that one stall of the event loop cannot use all of it.
        for _ in range(_CATCH_UP_ATTEMPTS):
            if self._synced_at >= oldest or self._failing:
                break
            reading = self._shared_read()
            await asyncio.wait([reading], timeout=_POLL_SECONDS)
            if reading.done() and reading.exception():
                break
        if self._synced_at < oldest:
            raise Unavailable("this replica has lost its database; try again or ask another", code="Stale")

    def fetch(self, connection: Connection, *, lock: bool = False) -> Update:
        """Read what the view lacks. Runs on a SQL thread; `apply` allows for the view advancing meanwhile."""
        asked_at, have = time.monotonic(), self._mark
        sealing_check = self._sealing_check
        position = read_position(connection, lock=lock, at_revision=have.revision)
        if position.sealing_check != sealing_check:
            self._follow_sealing_key(connection)
            self._sealing_check = position.sealing_check
        if position.has_lost(have):
            raise DatabaseRolledBack(f"it went back in time: revision {have.revision} is not in it as it was")
        if position.revision == have.revision:
            return Update(have, position.floor, asked_at, [])
        head = read_mark(connection, position.revision)
        missing = position.revision - have.revision
        in_log = have.revision and have.revision >= position.floor and missing <= _MAX_REPLAY
        if in_log and (missing <= _FEW_CHANGES or bytes_after(connection, have.revision) <= _MAX_REPLAY_BYTES):
            entries = read_entries(connection, have.revision)
            return Update(head, position.floor, asked_at, decode_entries(self._view, entries))
        self._follow_sealing_key(connection)  # A restored database may have other earlier keys.
        snapshot = {name: load_records(connection, table.kind) for name, table in self._view.tables.items()}
        return Update(head, position.floor, asked_at, [], snapshot)

    def _follow_sealing_key(self, connection: Connection) -> None:
        try:
            self.follow_sealing_key(connection)
        except (Refusal, OSError) as error:  # Not a refusal of whichever request was reading: the process must stop.
            raise RuntimeError(f"the database now has another sealing key: {error}") from None

    def apply(self, update: Update) -> None:
        """Apply a whole update with no await, so that every answer comes from one revision."""
        self._feed.floor = max(self._feed.floor, update.floor)
        if update.mark.revision > self._view.revision:
            changes = [change for change in update.changes if change.revision > self._view.revision]
            if update.snapshot is not None:
                changes = self._difference(update.snapshot, update.mark.revision)
            if update.snapshot is not None and not self._view.revision:
                for name, table in self._view.tables.items():
                    table.load(update.snapshot[name])
            else:
                self._view.apply(changes)
            self._view.revision, self._mark = update.mark.revision, update.mark
            self._feed.publish(changes, reloaded=update.snapshot is not None)
        self._synced_at = max(self._synced_at, update.asked_at)

    def _difference(self, snapshot: Snapshot, revision: int) -> list[Change[Any]]:
        """Diff the view against a snapshot. Removals come first, to free unique values that other records now have.

        A changed record of a kind with patches is removed too, and added again. It may carry its difference from an
        earlier revision, and after a restore that revision need not be the version that the view has.
        """
        tables = self._view.tables
        removed = [
            Change(revision, table.kind, key, record, None)
            for name, table in tables.items()
            for key, record in table.items()
            if key not in snapshot[name] or (table.kind.patch and snapshot[name][key] != record)
        ]
        return removed + [
            Change(revision, table.kind, key, None, record)
            for name, table in tables.items()
            for key, record in snapshot[name].items()
            if key not in table or table[key] != record
        ]

    def _shared_read(self) -> asyncio.Task[None]:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
            # Retrieve the exception, since every caller may be gone by the time that the read fails.
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._reading

    async def _read(self) -> None:
        try:
            self.apply(await self._database.read(self.fetch, seconds=_LOAD_SECONDS, reserved=True))
        except DatabaseRolledBack:
            await self._database.write(self._recover_from_rollback, reserved=True)

    def _recover_from_rollback(self, connection: Connection) -> None:
        """Jump the revision as a restore does: none is reused, every replica reloads and every watcher relists."""
        have = self._mark
        if (position := read_position(connection, lock=True, at_revision=have.revision)).has_lost(have):
            restore = RestoreRecord(
                revision=start_new_history(self._database, connection, past=have.revision),
                at=self._database.time(connection),
                last_kept=position.revision,
                cause="the database lost its latest writes",
            )
            record_restore(connection, restore, self.corrections)
            log.error("the database went back in time and lost writes; going on from what it holds", had=have.revision)

    async def _listen(self) -> None:
        async for _ in self._database.notifications():
            self._notified.set()

    async def _poll(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._notified.wait()
            # Each write reads the log too, so a process that is busy writing has no need to poll.
            if not (self._notified.is_set() or self._failing) and self.lag_seconds < _POLL_SECONDS / 2:
                continue
            self._notified.clear()
            try:
                await self.catch_up()
            except DatabaseUnavailable as error:
                if not self._failing:
                    log.error("lost the database", cause=error.cause)
                self._failing = True
            else:
                if self._failing:
                    log.info("reached the database again")
                self._failing = False
