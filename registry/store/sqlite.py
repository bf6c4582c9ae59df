"""SQLite in WAL mode, for the processes of one machine."""

import asyncio
import fcntl
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Table, create_engine, event, exc
from sqlalchemy.dialects import sqlite
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_random

from registry.store.backend import Backend, Insert
from registry.store.files import open_directory

_BUSY_SECONDS = 20


class Sqlite(Backend):
    time_query = "SELECT (julianday('now') - 2440587.5) * 86400"
    single_writer = True

    def __init__(self, file: Path, connections: int) -> None:
        self._directory = file.parent
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
            pool_size=connections,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure)
        # SQLAlchemy assumes that a failed commit ended the transaction, but SQLite may keep it and its lock.
        event.listen(self.engine, "reset", lambda connection, *_: connection.rollback())
        # SQLite has one writer at a time and makes the others sleep and retry, so they queue here instead.
        self.async_write_lock = asyncio.Lock()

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

    @contextmanager
    def write_lock(self) -> Iterator[None]:
        """A commit may checkpoint after it has let go of SQLite's own lock. Before SQLite 3.51.3, another connection's
        write at that moment can be lost ("the WAL-reset bug"), so this lock outlasts the commit.
        """
        with open_directory(self._directory) as directory:
            try:
                _lock(directory)
            except TimeoutError:  # Setting up the retries would be an eighth of an uncontended commit.
                _wait_for_lock(directory)
            yield

    def begin(self, connection: Connection, *, write: bool) -> None:
        # SQLite cannot wait for the write lock once a transaction has read, so it is taken first.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")

    def insert(self, table: Table) -> Insert:
        return sqlite.insert(table)

    def lock_schema(self, connection: Connection) -> None:
        """A write transaction already excludes every other."""

    def notify(self, connection: Connection) -> None:
        """Other processes find out by polling."""

    async def notifications(self) -> AsyncIterator[None]:
        return
        yield


def _lock(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise TimeoutError(f"another process has been writing to it for {_BUSY_SECONDS} s") from None


_wait_for_lock = retry(
    retry=retry_if_exception_type(TimeoutError),
    wait=wait_random(0, 0.01),
    stop=stop_after_delay(_BUSY_SECONDS),
    reraise=True,
)(_lock)


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # In WAL mode anything less than FULL can lose an acknowledged write to a power cut, as can plain fsync on macOS.
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864;")
