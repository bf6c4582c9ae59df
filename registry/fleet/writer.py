"""The one path by which objects change.

Lock the counter, bring the view to its revision, let each waiting use case decide, store it all, commit, apply.
Writes that queue up meanwhile share the next SQL transaction, and so one flush to disk.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import structlog
from sqlalchemy import Connection

from registry.fleet.clock import Clock
from registry.fleet.follower import Follower, Update
from registry.fleet.transaction import Transaction
from registry.fleet.view import View
from registry.schema.errors import TooManyRequests
from registry.store.audit import append_notes
from registry.store.database import Database, DatabaseUnavailable
from registry.store.log import ChangeLog, LogEntry

T = TypeVar("T")

MAX_WAITING_WRITES = 10_000
_DECIDING_SECONDS = 0.02

log = structlog.get_logger()


@dataclass
class _Write:
    decide: Callable[[Transaction], Any]
    outcome: asyncio.Future[Any]
    result: Any = None

    def fail(self, error: Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)


class Writer:
    def __init__(self, view: View, follower: Follower, database: Database, clock: Clock) -> None:
        self._view = view
        self._follower = follower
        self._database = database
        self._log = ChangeLog(database)
        self._clock = clock
        self._waiting: deque[_Write] = deque()
        self._draining: asyncio.Task[None] | None = None

    async def write(self, decide: Callable[[Transaction], T]) -> T:
        if len(self._waiting) >= MAX_WAITING_WRITES:
            raise TooManyRequests("too many writes are waiting; try again shortly")
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Write(decide, outcome))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await outcome

    async def finish(self) -> None:
        if self._draining:
            await self._draining

    async def _drain(self) -> None:
        while self._waiting:
            group: list[_Write] = []
            try:
                async with self._database.write_turn:
                    await self._commit(group)
            except Exception as error:
                if isinstance(error, DatabaseUnavailable):
                    log.error("a write failed", cause=error.cause)
                for write in (*group, *self._waiting):
                    write.fail(error)
                self._waiting.clear()
            for write in group:
                if not write.outcome.done():
                    write.outcome.set_result(write.result)

    async def _commit(self, group: list[_Write]) -> None:
        connection, update = await self._database.on_thread(self._lock)
        try:
            self._follower.absorb(update)
            transactions = self._decide(group)
        except BaseException:
            await self._database.on_thread(connection.close)
            raise
        self._follower.committing = True
        try:
            await self._database.on_thread(lambda: self._store(connection, transactions))
        finally:
            self._follower.committing = False
        if changes := [change for transaction in transactions for change in transaction.changes]:
            position = update.position._replace(revision=changes[-1].revision)
            self._follower.absorb(Update(position, update.asked_at, changes))

    def _lock(self) -> tuple[Connection, Update]:
        connection = self._database.begin_write()
        try:
            return connection, self._follower.fetch(connection, lock=True)
        except BaseException:
            connection.close()
            raise

    def _decide(self, group: list[_Write]) -> list[Transaction]:
        """Each use case sees what those before it staged. One that raises leaves nothing behind."""
        transactions: list[Transaction] = []
        deadline = time.monotonic() + _DECIDING_SECONDS
        while self._waiting and (not group or time.monotonic() < deadline):
            write = self._waiting.popleft()
            group.append(write)
            if transactions:
                transactions[-1].settle()
            revision = transactions[-1].revision if transactions else self._view.revision
            transaction = Transaction(self._view, revision, self._clock.now())
            try:
                write.result = write.decide(transaction)
            except Exception as error:
                transaction.unsettle()
                write.fail(error)
            else:
                transactions.append(transaction)
        for transaction in reversed(transactions):
            transaction.unsettle()
        return transactions

    def _store(self, connection: Connection, transactions: list[Transaction]) -> None:
        with connection:
            entries = []
            for change in (change for transaction in transactions for change in transaction.changes):
                before, after = (side.encode() if side else None for side in (change.old, change.new))
                change.size = len(before or b"") + len(after or b"")
                entries.append(LogEntry(change.revision, change.kind.name, change.key, before, after))
            blobs = {address: data for transaction in transactions for address, data in transaction.blobs.items()}
            self._log.append(connection, entries, blobs, self._clock.now())
            append_notes(connection, [note for transaction in transactions for note in transaction.notes])
            connection.commit()
