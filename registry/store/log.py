"""Reads and writes the change log and the current objects, as opaque bytes.

Every change has a revision, as in etcd. The counter row holds the newest revision and the floor: entries at or below
the floor have been compacted, so a watch cannot resume from before it.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, bindparam, func, select

from registry.schema.limits import MIB
from registry.store.database import Database
from registry.store.tables import BLOBS, CHANGES, COUNTER, OBJECTS

Address = tuple[str, str]
"""A kind's name and a key."""
Documents = dict[Address, bytes | None]
"""Rows of the objects table to write. None deletes one."""

_COMPACTION_STEP = 20_000
_COMPACTION_STEP_BYTES = 32 * MIB
_ENTRIES_AT_ONCE = 500
_OBJECTS_AT_ONCE = 500

_WRITTEN_AT = select(CHANGES.c.at).where(CHANGES.c.revision == bindparam("at_revision"))
_POSITION = select(COUNTER.c.revision, COUNTER.c.floor, COUNTER.c.sealing_check, _WRITTEN_AT.scalar_subquery())
_LOCKED_POSITION = _POSITION.with_for_update(of=COUNTER)
_ADVANCE = COUNTER.update().values(revision=bindparam("new_revision"))
_APPEND = CHANGES.insert()
# Both databases know a blob's length without reading it.
_SIZE = func.coalesce(func.length(CHANGES.c.before), 0) + func.coalesce(func.length(CHANGES.c.after), 0)


class Mark(NamedTuple):
    """A position in the log. The time distinguishes it from the same revision written again after a rollback."""

    revision: int
    written_at: float | None


class Position(NamedTuple):
    revision: int
    floor: int
    sealing_check: str | None
    written_at: float | None
    """When `at_revision` was written, if the log has it."""

    def has_lost(self, mark: Mark) -> bool:
        """Whether the database no longer has this mark's change, which means that it was rolled back."""
        comparable = self.floor < mark.revision and mark.written_at is not None
        return self.revision < mark.revision or (comparable and self.written_at != mark.written_at)


class LogEntry(NamedTuple):
    revision: int
    kind: str
    key: str
    before: bytes | None
    after: bytes | None


class ChangeLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._objects = _Documents(database, OBJECTS, "document")
        self._blobs = _Documents(database, BLOBS, "data")

    def append(
        self,
        connection: Connection,
        entries: Iterable[tuple[LogEntry, Documents]],
        blobs: Mapping[Address, bytes | None],
        at: float,
    ) -> None:
        """The caller holds the counter's lock, and numbered the entries from its revision."""
        self._blobs.store(connection, blobs)
        remaining, head = iter(entries), None
        while batch := list(islice(remaining, _ENTRIES_AT_ONCE)):
            self._objects.store(connection, {address: each for _, rows in batch for address, each in rows.items()})
            connection.execute(_APPEND, [{**entry._asdict(), "at": at} for entry, _ in batch])
            head = batch[-1][0].revision
        if head:
            connection.execute(_ADVANCE, {"new_revision": head})
            self._database.notify(connection)


class _Documents:
    def __init__(self, database: Database, table: Table, column: str) -> None:
        self._column = column
        self._upsert = database.upsert(table, column)
        self._delete = table.delete().where(table.c.kind == bindparam("of_kind"), table.c.key == bindparam("of_key"))

    def store(self, connection: Connection, documents: Mapping[Address, bytes | None]) -> None:
        kept: list[dict[str, Any]] = []
        removed = []
        for (kind, key), document in documents.items():
            if document is None:
                removed.append({"of_kind": kind, "of_key": key})
            else:
                kept.append({"kind": kind, "key": key, self._column: document})
        if kept:
            connection.execute(self._upsert, kept)
        if removed:
            connection.execute(self._delete, removed)


def read_position(connection: Connection, *, lock: bool = False, at_revision: int = 0) -> Position:
    return Position(*connection.execute(_LOCKED_POSITION if lock else _POSITION, {"at_revision": at_revision}).one())


def read_mark(connection: Connection, revision: int) -> Mark:
    return Mark(revision, connection.scalar(_WRITTEN_AT, {"at_revision": revision}))


def start_new_history(database: Database, connection: Connection, *, past: int) -> int:
    """Move the counter and the floor past every revision ever issued, and return the new revision.

    The database that issued them may be lost, so the time in microseconds serves as an upper bound: no registry writes
    that fast. It stays below 2^53, which every JSON reader keeps exact, until the year 2255.
    """
    present = read_position(connection, lock=True).revision
    revision = max(present + 1, past + 1, int(max(time.time(), database.time(connection)) * 1_000_000))
    connection.execute(COUNTER.update().values(revision=revision, floor=revision))
    database.notify(connection)
    return revision


def read_entries(
    connection: Connection, after: int, *, kinds: Collection[str] | None = None, limit: int | None = None
) -> list[LogEntry]:
    query = select(*(CHANGES.c[name] for name in LogEntry._fields)).where(CHANGES.c.revision > after)
    if kinds is not None:
        query = query.where(CHANGES.c.kind.in_(kinds))
    return [LogEntry(*row) for row in connection.execute(query.order_by(CHANGES.c.revision).limit(limit))]


def read_sizes(connection: Connection, after: int, *, kinds: Collection[str], limit: int) -> list[int]:
    """The bytes of each entry that `read_entries` would return."""
    query = select(_SIZE).where(CHANGES.c.revision > after, CHANGES.c.kind.in_(kinds))
    return list(connection.scalars(query.order_by(CHANGES.c.revision).limit(limit)))


def bytes_after(connection: Connection, revision: int) -> int:
    return int(connection.scalar(select(func.sum(_SIZE)).where(CHANGES.c.revision > revision)) or 0)


def floor_to_keep(connection: Connection, most_bytes: int) -> int:
    """The lowest floor that leaves at most so many bytes."""
    from_newest = func.sum(_SIZE).over(order_by=CHANGES.c.revision.desc()).label("bytes")
    entries = select(CHANGES.c.revision, from_newest).subquery()
    return connection.scalar(select(func.max(entries.c.revision)).where(entries.c.bytes > most_bytes)) or 0


def read_way_back(connection: Connection, address: Address, revision: int, patch_start: bytes) -> list[bytes]:
    """The `before` of an object's changes, latest first: from the next that is no patch, if any, back to `revision`."""
    ours = (CHANGES.c.kind == address[0], CHANGES.c.key == address[1], CHANGES.c.revision >= revision)
    is_whole = func.substr(CHANGES.c.before, 1, len(patch_start), type_=CHANGES.c.before.type) != patch_start
    whole = connection.scalar(select(CHANGES.c.revision).where(*ours, is_whole).order_by(CHANGES.c.revision).limit(1))
    query = select(CHANGES.c.before).where(*ours).order_by(CHANGES.c.revision.desc())
    return list(connection.scalars(query if whole is None else query.where(CHANGES.c.revision <= whole)))


def read_objects(connection: Connection, kind: str, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Each key and its document."""
    query = select(OBJECTS.c.key, OBJECTS.c.document).where(OBJECTS.c.kind == kind)
    if prefix:
        query = query.where(OBJECTS.c.key.startswith(prefix, autoescape=True))
    return chain.from_iterable(connection.execute(query.execution_options(yield_per=_OBJECTS_AT_ONCE)).partitions())


def read_blobs(connection: Connection, kind: str, keys: Collection[str]) -> dict[str, bytes]:
    rows = connection.execute(select(BLOBS.c.key, BLOBS.c.data).where(BLOBS.c.kind == kind, BLOBS.c.key.in_(keys)))
    return {row.key: row.data for row in rows}


def compact(connection: Connection, *, before: float, keep_at_most: int, through: int = 0, after: float = 1e18) -> bool:
    """Drop the oldest changes, a bounded step at a time so that writers never wait long. True if more remain.

    A change dated past `after` was written while the clock was ahead, and must not keep all that follow it.
    """
    revision, floor, *_ = read_position(connection, lock=True)
    step = CHANGES.c.revision.between(floor + 1, floor + _COMPACTION_STEP)
    first_kept = connection.scalar(
        select(CHANGES.c.revision)
        .where(step, CHANGES.c.at.between(before, after), CHANGES.c.revision > max(revision - keep_at_most, through))
        .order_by(CHANGES.c.revision)
        .limit(1)
    )
    new_floor = min(revision, floor + _COMPACTION_STEP) if first_kept is None else first_kept - 1
    more = first_kept is None and new_floor < revision
    if new_floor > floor:
        from_oldest = func.sum(_SIZE).over(order_by=CHANGES.c.revision).label("bytes")
        due = select(CHANGES.c.revision, from_oldest).where(CHANGES.c.revision <= new_floor).subquery()
        if enough := connection.scalar(select(func.min(due.c.revision)).where(due.c.bytes > _COMPACTION_STEP_BYTES)):
            new_floor, more = enough, True
        connection.execute(CHANGES.delete().where(CHANGES.c.revision <= new_floor))
        connection.execute(COUNTER.update().values(floor=new_floor))
    return more
