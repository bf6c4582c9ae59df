"""SQLite in WAL mode, for the processes of one machine."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator

from sqlalchemy import URL, Connection, Table, create_engine, event, exc
from sqlalchemy.dialects import sqlite
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_random

from registry.store.backend import Backend, Insert


class Sqlite(Backend):
    time_query = "SELECT (julianday('now') - 2440587.5) * 86400"

    def __init__(self, url: URL, connections: int) -> None:
        self.engine = create_engine(
            url, connect_args={"timeout": 20, "isolation_level": None}, pool_size=connections, hide_parameters=True
        )
        event.listen(self.engine, "connect", _configure)
        # SQLAlchemy takes a failed commit for ended, but SQLite may keep it open, and the write lock with it.
        event.listen(self.engine, "reset", lambda connection, *_: connection.rollback())
        # SQLite has one writer at a time and makes the others sleep and retry, so they queue here instead.
        self.write_turn = asyncio.Lock()

    # SQLite does not wait for a lock while it changes the journal mode, and processes may start together.
    @retry(
        retry=retry_if_exception_type(exc.OperationalError),
        wait=wait_random(0.01, 0.1),
        stop=stop_after_delay(3),
        reraise=True,
    )
    def prepare(self) -> None:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def begin(self, connection: Connection, *, write: bool) -> None:
        # SQLite cannot wait for the write lock once a transaction has read, so it is taken first.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")

    def insert(self, table: Table) -> Insert:
        return sqlite.insert(table)

    def lock_schema(self, connection: Connection) -> None:
        """A write transaction already excludes every other."""

    def announce(self, connection: Connection) -> None:
        """Other processes find out by polling."""

    async def announcements(self) -> AsyncIterator[None]:
        return
        yield


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # FULL, because in WAL mode anything less can lose an acknowledged write to a power cut.
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;")
