"""Reads and replaces everything that a backup holds: objects, blobs and the audit trail.

The change log is left out, since watchers relist after a restore. So are heartbeats, which members send again.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter

from sqlalchemy import Connection, select

from registry.store.backup_file import Row
from registry.store.schema_upgrade import read_schema
from registry.store.tables import AUDIT, BLOBS, CHANGES, OBJECTS

_TABLES = {table.name: table for table in (OBJECTS, BLOBS, AUDIT)}
_ROWS_AT_ONCE = {OBJECTS: 500, BLOBS: 50, AUDIT: 2000}


def holds_data(connection: Connection) -> bool:
    return bool(read_schema(connection) and connection.scalar(select(OBJECTS.c.kind).limit(1)))


def read_snapshot(connection: Connection) -> Iterator[Row]:
    for name, table in _TABLES.items():
        for row in connection.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE[table])).mappings():
            yield name, {str(column): value for column, value in row.items()}


def replace_with_snapshot(connection: Connection, rows: Iterable[Row]) -> None:
    """The caller holds the counter's lock. Until it commits, readers see what was there before."""
    for table in (*_TABLES.values(), CHANGES):
        connection.execute(table.delete())
    for name, its_rows in groupby(rows, itemgetter(0)):
        table, remaining = _TABLES[name], map(itemgetter(1), its_rows)
        while batch := list(islice(remaining, _ROWS_AT_ONCE[table])):
            connection.execute(table.insert(), batch)
