"""The one path by which objects change.

Lock the counter, bring the view to its revision, let each waiting use case decide, store it all, commit, apply.
Writes that queue up meanwhile share the next SQL transaction, and so one flush to disk.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog
from sqlalchemy import Connection

from registry.fleet.clock import Clock
from registry.fleet.follower import LogFollower, Update
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change, View
from registry.schema.errors import TooManyRequests
from registry.store.audit import append_notes
from registry.store.database import OPERATION_SECONDS, Database, DatabaseUnavailable
from registry.store.log import ChangeLog, LogEntry, Mark

T = TypeVar("T")

MAX_WAITING_WRITES = 10_000
_DECIDING_SECONDS = 0.02
_BUSY_TURN_SECONDS = 0.002
_GATHERING_SECONDS = 0.05
_FEW_WRITES = 8

log = structlog.get_logger()


@dataclass
class _Write:
    decide: Callable[[Transaction], Any]
    outcome: asyncio.Future[Any]
    result: Any = None
    refusal: Exception | None = None
    """Held back until the commit, since it may rest on earlier writes of the group that are never stored."""
    alone: bool = False
    """Set once a group that it was in could not be stored, so that only the write at fault fails."""

    def conclude(self) -> None:
        if self.refusal:
            self.fail(self.refusal)
        elif not self.outcome.done():
            self.outcome.set_result(self.result)

    def fail(self, error: Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)


@dataclass
class _Group:
    """The writes that share one SQL transaction."""

    writes: list[_Write] = field(default_factory=list)
    storing: bool = False
    ended: bool = False
    """Its thread may outlive it, and must then take no more writes."""


class Writer:
    def __init__(self, view: View, follower: LogFollower, database: Database, clock: Clock) -> None:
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
            if len(self._waiting) < _FEW_WRITES:
                await _gather_while_busy()
            group = _Group()
            try:
                await self._commit(group)
            except Exception as error:
                self._fail(group, error)
            else:
                for write in group.writes:
                    write.conclude()

    def _fail(self, group: _Group, error: Exception) -> None:
        failed = group.writes
        if isinstance(error, DatabaseUnavailable) or not failed:
            log.error("a write failed", cause=getattr(error, "cause", repr(error)))
            failed = [*failed, *self._waiting]
            self._waiting.clear()
        elif group.storing and len(failed) > 1:
            for write in failed:
                write.alone = True
            self._waiting.extendleft(reversed(failed))
            return
        for write in failed:
            write.fail(error)

    async def _commit(self, group: _Group) -> None:
        """If it is not known whether the commit happened, the writes fail and the follower finds out."""
        loop = asyncio.get_running_loop()

        async def decide(update: Update) -> list[Transaction]:
            self._follower.absorb(update)
            return [] if group.ended else self._decide(group.writes)

        def transact(connection: Connection) -> Update:
            update = self._follower.fetch(connection, lock=True)
            transactions = asyncio.run_coroutine_threadsafe(decide(update), loop).result(OPERATION_SECONDS)
            group.storing, now = True, self._clock.now()
            changes = self._store(connection, transactions, now)
            mark = Mark(changes[-1].revision, now) if changes else update.mark
            return Update(mark, update.floor, update.asked_at, changes)

        try:
            committed = await self._database.write(transact, reserved=True)
        finally:
            group.ended = True
        group.storing = False
        self._follower.absorb(committed)

    def _decide(self, group: list[_Write]) -> list[Transaction]:
        """Each use case sees what those before it staged. One that raises leaves nothing behind."""
        transactions: list[Transaction] = []
        deadline = time.monotonic() + _DECIDING_SECONDS
        while self._waiting and (not group or (time.monotonic() < deadline and not group[0].alone)):
            write = self._waiting.popleft()
            if write.outcome.done():  # Its caller was cancelled.
                continue
            group.append(write)
            if transactions:
                transactions[-1].apply_staged()
            revision = transactions[-1].revision if transactions else self._view.revision
            transaction = Transaction(self._view, revision, self._clock.now())
            try:
                write.result, write.refusal = write.decide(transaction), None
            except Exception as error:
                transaction.revert_staged()
                write.refusal = error
            else:
                transactions.append(transaction)
        for transaction in reversed(transactions):
            transaction.revert_staged()
        return transactions

    def _store(self, connection: Connection, transactions: list[Transaction], now: float) -> list[Change[Any]]:
        changes = [change for transaction in transactions for change in transaction.changes]
        blobs = {address: data for transaction in transactions for address, data in transaction.blobs.items()}
        self._log.append(connection, map(_entry_of, changes), blobs, now)
        append_notes(connection, [note for transaction in transactions for note in transaction.notes])
        return changes


async def _gather_while_busy() -> None:
    """A commit costs as much as several queries, so a process with no time to spare lets more writes share one."""
    started = time.monotonic()
    await asyncio.sleep(0)
    if time.monotonic() - started > _BUSY_TURN_SECONDS:
        await asyncio.sleep(_GATHERING_SECONDS)


def _entry_of(change: Change[Any]) -> LogEntry:
    before, after = (side.encode() if side else None for side in (change.old, change.new))
    change.size = len(before or b"") + len(after or b"")
    return LogEntry(change.revision, change.kind.name, change.key, before, after)
