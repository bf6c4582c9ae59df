"""Finds the events of a write: those that it noted itself, and those that follow from how its records changed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import structlog
from sqlalchemy import Connection

from registry.fleet.transaction import Transaction
from registry.fleet.view import Kind, RecordT
from registry.store.database import Database
from registry.store.events import IDS_PER_REVISION, EventNote, EventTable

log = structlog.get_logger()


class EventRecorder:
    def __init__(self, database: Database) -> None:
        self._table = EventTable(database)
        self._sources: dict[Kind[Any], Callable[[Any, Any], Iterable[EventNote]]] = {}

    def derive(
        self, kind: Kind[RecordT], events: Callable[[RecordT | None, RecordT | None], Iterable[EventNote]]
    ) -> None:
        """`events` gets a record as it was before a write and after. It runs on a SQL thread, so it reads no more."""
        self._sources[kind] = events

    def store(self, connection: Connection, transactions: Iterable[Transaction]) -> None:
        self._table.append(connection, (each for tx in transactions for each in self._numbered(tx)))

    def _numbered(self, tx: Transaction) -> Iterator[tuple[int, float, EventNote]]:
        used: Counter[int] = Counter()
        for revision, note in sorted([*self._derived(tx), *tx.events], key=lambda each: each[0]):
            if used[revision] < IDS_PER_REVISION:
                yield revision * IDS_PER_REVISION + used[revision], tx.now, note
                used[revision] += 1

    def _derived(self, tx: Transaction) -> Iterator[tuple[int, EventNote]]:
        """Nobody ever sees the versions of a record between a write's first and last, so they are passed over."""
        before: dict[tuple[Kind[Any], str], Any] = {}
        last = {}
        for change in tx.changes:
            if change.kind in self._sources:
                before.setdefault((change.kind, change.key), change.old)
                last[change.kind, change.key] = change
        for address, change in last.items():
            try:
                notes = list(self._sources[change.kind](before[address], change.new))
            except Exception:  # The change matters more than its history.
                log.exception("the events of a change could not be derived", kind=change.kind.name, key=change.key)
            else:
                yield from ((change.revision, note) for note in notes)
