"""Connections to SQLite or PostgreSQL. All that differs between the two is in this file.

SQL runs on threads, never on the event loop, and any failure of the database surfaces as `Unavailable`.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

import structlog
from sqlalchemy import Connection, Table, create_engine, event, exc, make_url, text
from sqlalchemy.dialects import postgresql, sqlite

from registry.schema.errors import Invalid, Unavailable

T = TypeVar("T")

OPERATION_SECONDS = 30
_THREADS = 8
_CHANNEL = "cluster_registry"
_SCHEMA_LOCK = 0x636C7573746572

_POSTGRES_CONNECT = {
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}

log = structlog.get_logger()


class Database:
    def __init__(self, url: str) -> None:
        try:
            parsed = make_url(url)
        except (exc.ArgumentError, ValueError):
            raise Invalid("the database URL is malformed: expected postgresql://USER@HOST/NAME") from None
        backend = parsed.get_backend_name()
        if backend not in ("postgresql", "postgres", "sqlite"):
            raise Invalid(f"the database URL must start with postgresql:// or sqlite://, not {backend}://")
        self.is_postgres = backend != "sqlite"
        self.engine = create_engine(
            parsed.set(drivername="postgresql+psycopg") if self.is_postgres else parsed,
            connect_args=_POSTGRES_CONNECT if self.is_postgres else {"timeout": 20, "isolation_level": None},
            pool_size=_THREADS,
            pool_timeout=5,
            pool_pre_ping=self.is_postgres,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure_postgres if self.is_postgres else _configure_sqlite)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="sql")
        # SQLite has one writer at a time and makes the others sleep and retry, so they queue here instead. That also
        # keeps them from taking every thread while the lock's holder needs one to commit.
        self.write_turn: AbstractAsyncContextManager[object] = nullcontext() if self.is_postgres else asyncio.Lock()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()

    def begin_read(self) -> Connection:
        """A connection whose statements all see one snapshot."""
        if self.is_postgres:
            return self._begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        return self._begin("BEGIN")

    def begin_write(self) -> Connection:
        # SQLite cannot wait for the write lock once a transaction has read, so it is taken first.
        return self._begin(None if self.is_postgres else "BEGIN IMMEDIATE")

    def _begin(self, statement: str | None) -> Connection:
        connection = self.engine.connect()
        try:
            if statement:
                connection.exec_driver_sql(statement)
        except BaseException:
            connection.close()
            raise
        return connection

    async def read(self, work: Callable[[Connection], T], *, seconds: float | None = OPERATION_SECONDS) -> T:
        def run() -> T:
            with self.begin_read() as connection:
                return work(connection)

        return await self.on_thread(run, seconds=seconds)

    async def write(self, work: Callable[[Connection], T], *, seconds: float | None = OPERATION_SECONDS) -> T:
        """One transaction outside the change log. Objects are written through `Fleet.write`."""

        def run() -> T:
            with self.begin_write() as connection:
                result = work(connection)
                connection.commit()
                return result

        async with self.write_turn:
            return await self.on_thread(run, seconds=seconds)

    async def on_thread(self, work: Callable[[], T], *, seconds: float | None = OPERATION_SECONDS) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except (exc.DBAPIError, exc.TimeoutError, TimeoutError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split()) or "it did not answer in time"
            raise DatabaseUnavailable(cause) from error

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An insert that takes ON CONFLICT."""
        return postgresql.insert(table) if self.is_postgres else sqlite.insert(table)

    def upsert(self, table: Table, *columns: str) -> postgresql.Insert | sqlite.Insert:
        """An insert that, where the row exists, updates these columns."""
        insert = self.insert(table)
        return insert.on_conflict_do_update(
            index_elements=list(table.primary_key), set_={name: insert.excluded[name] for name in columns}
        )

    def time(self, connection: Connection) -> float:
        """Seconds since 1970 by the database's clock, the one clock that all replicas share."""
        if self.is_postgres:
            return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())
        return float(connection.exec_driver_sql("SELECT (julianday('now') - 2440587.5) * 86400").scalar_one())

    def lock_schema(self, connection: Connection) -> None:
        """Make processes that start together migrate in turn. On SQLite a write transaction already does."""
        if self.is_postgres:
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _SCHEMA_LOCK})

    def announce(self, connection: Connection) -> None:
        """Wake other replicas when this transaction commits."""
        if self.is_postgres:
            connection.exec_driver_sql(f"NOTIFY {_CHANNEL}")

    async def announcements(self) -> AsyncIterator[None]:
        """Yields when a replica commits. Only a hint: polling covers what is missed, and all of SQLite."""
        if not self.is_postgres:
            return
        import psycopg  # Costs a SQLite registry no memory.

        url = self.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
        options: dict[str, Any] = {**_POSTGRES_CONNECT, "autocommit": True}
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(url, **options) as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    async for _ in connection.notifies():
                        yield
            except psycopg.Error:
                await asyncio.sleep(1)


class DatabaseUnavailable(Unavailable):
    """Callers are not told the cause, which may name hosts and users. It is for the log and the command line."""

    def __init__(self, cause: str) -> None:
        super().__init__("the registry cannot use its database; a write may or may not have been stored")
        self.cause = cause


def _configure_sqlite(connection: Any, _: object) -> None:
    # FULL, because in WAL mode anything less can lose an acknowledged write to a power cut.
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;")


def _configure_postgres(connection: Any, _: object) -> None:
    # A replica that is cut off while it holds the counter's lock must not stop the others for long.
    connection.execute("SET idle_in_transaction_session_timeout = '10s'")
    connection.commit()
