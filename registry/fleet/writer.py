"""The only path by which stored objects change.

A write is a callback that stages changes in a `Transaction`. The writer:

1. locks the counter row in SQL, which excludes the writers of all other replicas;
2. brings the view up to the counter's revision;
3. runs the waiting callbacks on the event loop, in fair turns (`write_queue.py`), each seeing what earlier ones staged;
4. stores the objects, with one log entry and one revision for each change, and commits;
5. applies the changes to the view, and only then answers the callers.

So a callback decides on current data and never meets a conflict, and revisions follow commit order, which a SQL
sequence would not guarantee. Writes that queue up meanwhile share the next SQL transaction and its one flush to disk
(group commit). If a group cannot be stored, its writes are retried one at a time, so that only the bad one fails.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog
from sqlalchemy import Connection

from registry.fleet.clock import Clock
from registry.fleet.events import EventRecorder
from registry.fleet.follower import LogFollower, Update
from registry.fleet.patches import Encoded, encode_change
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change, View
from registry.fleet.write_queue import Flow, WriteQueue, current_flow
from registry.schema.errors import TooManyRequests
from registry.schema.limits import MIB
from registry.store.audit import append_notes
from registry.store.database import OPERATION_SECONDS, Database, DatabaseUnavailable
from registry.store.log import ChangeLog, Mark
from registry.store.replicas import OldReplicas

T = TypeVar("T")

MAX_WAITING_WRITES = 10_000
_DECIDING_SECONDS = 0.02
_GROUP_BYTES = 2 * MIB
_BUSY_ITERATION_SECONDS = 0.002
_BATCHING_SECONDS = 0.05
_AFTER_SLOW_WRITE_SECONDS = 0.02
_FEW_WRITES = 8

log = structlog.get_logger()


@dataclass
class _Write:
    decide: Callable[[Transaction], Any]
    flow: Flow
    outcome: asyncio.Future[Any]
    transaction: Transaction | None = None
    result: Any = None
    error: Exception | None = None
    """What `decide` raised. It waits for the commit, since it may depend on earlier writes that end up not stored."""
    isolated: bool = False
    """Set after its group could not be stored: the write is then retried in a group of its own."""

    def resolve(self) -> None:
        if staged := self.transaction:
            self.flow.charge(sum(change.size for change in staged.changes), sum(note.size for note in staged.notes))
        if self.error:
            self.fail(self.error)
        elif not self.outcome.done():
            self.outcome.set_result(self.result)

    def fail(self, error: Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)


@dataclass
class _Group:
    """The writes that share one SQL transaction."""

    writes: list[_Write] = field(default_factory=list)
    entries: list[Encoded] = field(default_factory=list)
    """The first changes, encoded until they fill the group. A write that is quick to decide may be slow to store."""
    size: int = 0
    patching: bool = False
    storing: bool = False
    ended: bool = False
    """After a timeout the SQL thread may still be running, and must then take no more writes."""

    def encode(self, changes: list[Change[Any]]) -> None:
        for change in changes:
            if self.size >= _GROUP_BYTES:
                return
            self.entries.append(encode_change(change, self.patching))
            self.size += change.size

    def all_entries(self, changes: list[Change[Any]]) -> Iterator[Encoded]:
        yield from self.entries
        yield from (encode_change(change, self.patching) for change in changes[len(self.entries) :])


class Writer:
    def __init__(self, view: View, follower: LogFollower, database: Database, clock: Clock) -> None:
        self._view = view
        self._follower = follower
        self._database = database
        self._log = ChangeLog(database)
        self.events = EventRecorder(database)
        self._clock = clock
        self._waiting: WriteQueue[_Write] = WriteQueue()
        self._old_replicas = OldReplicas()
        self._draining: asyncio.Task[None] | None = None

    async def write(self, decide: Callable[[Transaction], T]) -> T:
        flow = current_flow.get()
        if len(self._waiting) >= MAX_WAITING_WRITES and not flow.urgent:
            raise TooManyRequests("too many writes are waiting; try again shortly")
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.add(flow, _Write(decide, flow, outcome))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await outcome

    async def finish(self) -> None:
        if self._draining:
            await self._draining

    async def _drain(self) -> None:
        while self._waiting:
            if self._waiting.last_was_slow and self._waiting.next_is_slow:
                # Requests that arrived during the last write need a few iterations of the loop to be queued.
                await asyncio.sleep(_AFTER_SLOW_WRITE_SECONDS)
            elif len(self._waiting) < _FEW_WRITES:
                await _batch_while_busy()
            group = _Group()
            try:
                await self._commit(group)
            except Exception as error:
                self._fail(group, error)
            else:
                for write in group.writes:
                    write.resolve()

    def _fail(self, group: _Group, error: Exception) -> None:
        failed = group.writes
        if isinstance(error, DatabaseUnavailable) or not failed:
            log.error("a write failed", cause=getattr(error, "cause", repr(error)))
            failed = [*failed, *(self._waiting.pop() for _ in range(len(self._waiting)))]
        elif group.storing and len(failed) > 1:
            for write in failed:
                write.isolated = True
            self._waiting.put_back((write.flow, write) for write in failed)
            return
        for write in failed:
            write.fail(error)

    async def _commit(self, group: _Group) -> None:
        """Commit one group. If the outcome is unknown, its writes fail, and the follower applies what was stored."""
        loop = asyncio.get_running_loop()

        async def decide(update: Update) -> list[Transaction]:
            self._follower.apply(update)
            return [] if group.ended else self._decide(group)

        def transact(connection: Connection) -> Update:
            update = self._follower.fetch(connection, lock=True)
            group.patching = not self._old_replicas.any_serves(connection)
            transactions = asyncio.run_coroutine_threadsafe(decide(update), loop).result(OPERATION_SECONDS)
            group.storing, now = True, self._clock.now()
            changes = self._store(connection, group, transactions, now)
            mark = Mark(changes[-1].revision, now) if changes else update.mark
            return Update(mark, update.floor, update.asked_at, changes)

        try:
            committed = await self._database.write(transact, reserved=True)
        finally:
            group.ended = True
        group.storing = False
        self._follower.apply(committed)

    def _decide(self, group: _Group) -> list[Transaction]:
        """Run waiting callbacks. Each sees what the earlier ones staged, and one that raises leaves nothing behind."""
        transactions: list[Transaction] = []
        deadline = time.monotonic() + _DECIDING_SECONDS
        self._waiting.begin_group()
        while self._waiting and (not group.writes or (time.monotonic() < deadline and self._may_grow(group))):
            write = self._waiting.pop()
            if write.outcome.done():  # Its caller was cancelled.
                continue
            if write.isolated and group.writes:
                self._waiting.put_back([(write.flow, write)])
                break
            group.writes.append(write)
            if transactions:
                transactions[-1].apply_staged()
            revision = transactions[-1].revision if transactions else self._view.revision
            transaction = Transaction(self._view, revision, self._clock.now(), upgrading=not group.patching)
            started = time.thread_time()
            try:
                write.flow.admit()
                write.result, write.error = write.decide(transaction), None
                group.encode(transaction.changes)
            except Exception as error:
                transaction.revert_staged()
                del group.entries[revision - self._view.revision :]
                write.error, write.transaction = error, None
            else:
                write.transaction = transaction
                transactions.append(transaction)
            self._waiting.count(write.flow, time.thread_time() - started)
        for transaction in reversed(transactions):
            transaction.revert_staged()
        return transactions

    def _may_grow(self, group: _Group) -> bool:
        """A slow write starts a group of its own, since no write of a group is answered before the last."""
        return group.size < _GROUP_BYTES and not group.writes[0].isolated and not self._waiting.next_is_slow

    def _store(
        self, connection: Connection, group: _Group, transactions: list[Transaction], now: float
    ) -> list[Change[Any]]:
        changes = [change for transaction in transactions for change in transaction.changes]
        blobs = {address: data for transaction in transactions for address, data in transaction.blobs.items()}
        self._log.append(connection, group.all_entries(changes), blobs, now)
        append_notes(connection, [note for transaction in transactions for note in transaction.notes])
        self.events.store(connection, transactions)
        return changes


async def _batch_while_busy() -> None:
    """A commit costs as much as several queries, so a busy process waits briefly for more writes to share it."""
    started = time.monotonic()
    await asyncio.sleep(0)
    if time.monotonic() - started > _BUSY_ITERATION_SECONDS:
        await asyncio.sleep(_BATCHING_SECONDS)
