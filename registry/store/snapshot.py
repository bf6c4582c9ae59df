"""Reads and replaces everything that a backup holds: objects, blobs, the audit trail and events.

The change log is left out, since watchers relist after a restore. So are heartbeats, which members send again.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import orjson
from sqlalchemy import Connection, Table, bindparam, inspect, select

from registry.store.backup_file import Row
from registry.store.schema_upgrade import read_schema
from registry.store.tables import AUDIT, BLOBS, CHANGES, EVENTS, OBJECTS

_TABLES = {table.name: table for table in (OBJECTS, BLOBS, AUDIT)}
_ROWS_AT_ONCE = {OBJECTS: 500, BLOBS: 50, AUDIT: 2000, EVENTS: 2000}
_EVENT_BLOB = "Event"
"""A backup has events as blobs of this kind, since 0.1.0 cannot restore one with a table that it does not know."""


def holds_data(connection: Connection) -> bool:
    return bool(read_schema(connection) and connection.scalar(select(OBJECTS.c.kind).limit(1)))


def read_snapshot(connection: Connection) -> Iterator[Row]:
    for name, table in _TABLES.items():
        for row in connection.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE[table])).mappings():
            yield name, {str(column): value for column, value in row.items()}
    if inspect(connection).has_table(EVENTS.name):  # A backup never migrates the database.
        for row in connection.execute(select(EVENTS).execution_options(yield_per=_ROWS_AT_ONCE[EVENTS])).mappings():
            data = orjson.dumps({str(column): value for column, value in row.items()})
            yield BLOBS.name, {"kind": _EVENT_BLOB, "key": str(row["id"]), "data": data}


def replace_with_snapshot(connection: Connection, rows: Iterable[Row]) -> None:
    """The caller holds the counter's lock. Until it commits, readers see what was there before."""
    for table in (*_TABLES.values(), EVENTS, CHANGES):
        connection.execute(table.delete())
    for table, its_rows in groupby(map(_with_table, rows), itemgetter(0)):
        remaining = map(itemgetter(1), its_rows)
        while batch := list(islice(remaining, _ROWS_AT_ONCE[table])):
            connection.execute(table.insert(), batch)


def _with_table(row: Row) -> tuple[Table, dict[str, Any]]:
    name, values = row
    if name == BLOBS.name and values["kind"] == _EVENT_BLOB:
        return EVENTS, orjson.loads(values["data"])
    return _TABLES[name], values


def read_object(connection: Connection, kind: str, key: str) -> bytes | None:
    query = select(OBJECTS.c.document).where(OBJECTS.c.kind == kind, OBJECTS.c.key == key)
    document: bytes | None = connection.scalar(query)
    return document


def write_object(connection: Connection, kind: str, key: str, document: bytes) -> None:
    connection.execute(OBJECTS.delete().where(OBJECTS.c.kind == kind, OBJECTS.c.key == key))
    connection.execute(OBJECTS.insert().values(kind=kind, key=key, document=document))


def rewrite_objects(connection: Connection, kind: str, change: Callable[[str, bytes], bytes]) -> None:
    """Change each document of a kind in place, a batch at a time."""
    page = select(OBJECTS.c.key, OBJECTS.c.document).where(OBJECTS.c.kind == kind).order_by(OBJECTS.c.key)
    update = OBJECTS.update().where(OBJECTS.c.kind == kind, OBJECTS.c.key == bindparam("of_key"))
    after = ""
    while rows := connection.execute(page.where(OBJECTS.c.key > after).limit(_ROWS_AT_ONCE[BLOBS])).all():
        changed = [{"of_key": key, "document": new} for key, old in rows if (new := change(key, old)) != old]
        if changed:
            connection.execute(update, changed)
        after = rows[-1].key


def forget_changes(connection: Connection) -> None:
    connection.execute(CHANGES.delete())
