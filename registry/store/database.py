"""Transactions on SQLite or PostgreSQL.

SQL runs on threads, never on the event loop, and any failure of the database surfaces as `Unavailable`. A transaction
begins and ends within one call on one thread, so a caller that times out or is cancelled leaves nothing open.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, Table, exc

from registry.schema.errors import Invalid, Unavailable
from registry.store.backend import Backend, Insert
from registry.store.sqlite import Sqlite
from registry.store.timeouts import STATEMENT_SECONDS, statement_timeout

T = TypeVar("T")
Location = Path | str | Callable[[], str]
"""A SQLite file, a PostgreSQL URL, or a function that gives the URL for each new connection."""

OPERATION_SECONDS = 30
_SHARED_THREADS = 6
_RESERVED_THREADS = 3


class Database:
    def __init__(self, location: Location) -> None:
        self._backend = _backend_for(location)
        self.engine = self._backend.engine
        self._shared = ThreadPoolExecutor(_SHARED_THREADS, thread_name_prefix="sql")
        self._reserved = ThreadPoolExecutor(_RESERVED_THREADS, thread_name_prefix="sql-reserved")

    async def prepare(self) -> None:
        await self._on_thread(self._backend.prepare)

    def close(self) -> None:
        for threads in (self._shared, self._reserved):
            threads.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()

    def begin_read(self) -> Connection:
        """A connection whose statements all see one snapshot."""
        return self._begin(write=False)

    def begin_write(self) -> Connection:
        return self._begin(write=True)

    def _begin(self, *, write: bool) -> Connection:
        connection = self.engine.connect()
        try:
            self._backend.begin(connection, write=write)
        except BaseException:
            connection.close()
            raise
        return connection

    async def read(
        self, work: Callable[[Connection], T], *, seconds: float | None = OPERATION_SECONDS, reserved: bool = False
    ) -> T:
        def run() -> T:
            with self.begin_read() as connection:
                return work(connection)

        return await self._on_thread(run, seconds=seconds, reserved=reserved)

    async def write(
        self, work: Callable[[Connection], T], *, seconds: float | None = OPERATION_SECONDS, reserved: bool = False
    ) -> T:
        """One transaction. Objects are written through `Fleet.write`, which also keeps the change log."""

        def run() -> T:
            with self._backend.write_lock(), self.begin_write() as connection:
                result = work(connection)
                connection.commit()
                return result

        async with self._backend.async_write_lock:
            # Any write to SQLite blocks the writer while it holds this lock, so it must not queue for a thread.
            return await self._on_thread(run, seconds=seconds, reserved=reserved or self._backend.single_writer)

    async def _on_thread(
        self, work: Callable[[], T], *, seconds: float | None = OPERATION_SECONDS, reserved: bool = False
    ) -> T:
        """Run on a SQL thread. The follower, writer and heartbeats use reserved ones, which requests cannot fill."""

        def run() -> T:
            with statement_timeout(None if seconds is None else STATEMENT_SECONDS):
                return work()

        threads = self._reserved if reserved else self._shared
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(threads, run)
        except exc.DataError as error:
            raise Invalid("the request holds a value that the database cannot take, such as a NUL") from error
        except (exc.DBAPIError, exc.TimeoutError, TimeoutError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split()) or "it did not answer in time"
            raise DatabaseUnavailable(cause) from error

    def insert(self, table: Table) -> Insert:
        """An insert that takes ON CONFLICT."""
        return self._backend.insert(table)

    def upsert(self, table: Table, *columns: str) -> Insert:
        """An insert that, where the row exists, updates these columns."""
        insert = self.insert(table)
        return insert.on_conflict_do_update(
            index_elements=list(table.primary_key), set_={name: insert.excluded[name] for name in columns}
        )

    def time(self, connection: Connection) -> float:
        """Seconds since 1970 by the database's clock, the one clock that all replicas share."""
        return float(connection.exec_driver_sql(self._backend.time_query).scalar_one())

    def lock_schema(self, connection: Connection) -> None:
        self._backend.lock_schema(connection)

    def notify(self, connection: Connection) -> None:
        self._backend.notify(connection)

    def notifications(self) -> AsyncIterator[None]:
        return self._backend.notifications()


class DatabaseUnavailable(Unavailable):
    """Callers are not told the cause, which may name hosts and users. It is for the log and the command line."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "the registry cannot use its database; a write may or may not have been stored", code="DatabaseUnavailable"
        )
        self.cause = cause


def _backend_for(location: Location) -> Backend:
    connections = _SHARED_THREADS + _RESERVED_THREADS
    if isinstance(location, Path):
        return Sqlite(location, connections)
    from registry.store.postgres import Postgres  # Imported late, to save a SQLite registry its memory.

    return Postgres(location if callable(location) else lambda: location, connections)
