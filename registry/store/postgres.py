"""PostgreSQL, for any number of replicas. Timeouts on both sides keep a network partition from blocking anyone.

`_TimeoutConnection` overrides psycopg's undocumented `wait`, so pyproject.toml has an upper bound on psycopg. No other
module uses its internals.
"""

import asyncio
import os
import secrets
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import psycopg
import structlog
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Table, create_engine, event, exc, text
from sqlalchemy.dialects import postgresql
from sqlalchemy.engine import ExceptionContext

from registry.schema.errors import Invalid
from registry.store.backend import Backend, Insert
from registry.store.timeouts import CURRENT_TIMEOUT, statement_timeout

_CHANNEL = "cluster_registry"
_SCHEMA_LOCK = 0x636C7573746572
_BEGIN_SECONDS = 3
_RELISTEN_SECONDS = 60

_CONNECT_DEFAULTS = {
    "application_name": "cluster-registry",
    "client_encoding": "utf8",
    "target_session_attrs": "read-write",
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}

# A replica that is cut off while it holds the counter's lock must not stop the others for long. And whatever the
# server's default, a commit that was acknowledged must be on its disk.
_SESSION = """
    SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '12s';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_READ = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
_WRITE = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
_NO_TIMEOUTS = """;
    SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '10min'
"""
# A session that is cut off in the middle of a batch of statements does not count as idle. New in PostgreSQL 17.
_TRANSACTION_TIMEOUT = "; SET LOCAL transaction_timeout = '{}s'"
_WRITE_SECONDS = 30

log = structlog.get_logger()


class Postgres(Backend):
    time_query = "SELECT extract(epoch FROM clock_timestamp())"
    single_writer = False

    def __init__(self, read_url: Callable[[], str], connections: int) -> None:
        self._read_url = read_url
        self._given = _parse(read_url())
        self.engine = create_engine(
            "postgresql+psycopg://", creator=self._connect, pool_size=connections, hide_parameters=True
        )
        event.listen(self.engine, "handle_error", _disconnect_if_read_only)
        self.async_write_lock = nullcontext()
        self._sender = secrets.token_hex(8)

    def prepare(self) -> None:
        """There is nothing to do."""

    def write_lock(self) -> AbstractContextManager[object]:
        return nullcontext()

    def begin(self, connection: Connection, *, write: bool) -> None:
        no_timeouts = CURRENT_TIMEOUT.get() is None
        statement = (_WRITE if write else _READ) + (_NO_TIMEOUTS if no_timeouts else "")
        if (write or no_timeouts) and (connection.dialect.server_version_info or ()) >= (17,):
            statement += _TRANSACTION_TIMEOUT.format(0 if no_timeouts else _WRITE_SECONDS)
        try:
            with statement_timeout(_BEGIN_SECONDS):
                connection.exec_driver_sql(statement)
        except exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
            # It died in the pool, as all do when the server restarts. Nothing was done on it, so take a new one.
            connection.rollback()
            connection.exec_driver_sql(statement)

    def insert(self, table: Table) -> Insert:
        return postgresql.insert(table)

    def lock_schema(self, connection: Connection) -> None:
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _SCHEMA_LOCK})

    def notify(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"NOTIFY {_CHANNEL}, '{self._sender}'")

    async def notifications(self) -> AsyncIterator[None]:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(**self._options(), autocommit=True) as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    # A dead connection looks like a quiet one, so it is replaced from time to time.
                    async for notice in connection.notifies(timeout=_RELISTEN_SECONDS):
                        if notice.payload != self._sender:
                            yield
            except psycopg.Error:
                await asyncio.sleep(1)

    def _options(self) -> dict[str, Any]:
        """The URL is read again each time, since its password may have been rotated."""
        try:
            self._given = _parse(self._read_url())
        except (OSError, UnicodeError, Invalid) as error:
            log.warning("could not read the database URL again; using the last one", cause=type(error).__name__)
        return _CONNECT_DEFAULTS | self._given | _system_roots(self._given)

    def _connect(self) -> psycopg.Connection[Any]:
        connection = _TimeoutConnection.connect(**self._options())
        try:
            connection.execute(_SESSION)
            connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection


def _parse(url: str) -> dict[str, Any]:
    """Parse the URL as libpq does. Its error messages are replaced, since they can quote the password."""
    try:
        options = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
    except (psycopg.Error, UnicodeError):
        options = None
    if options is None or any("@" in str(options.get(part)) for part in ("host", "port", "dbname")):
        raise Invalid(
            "the database URL is malformed: expected postgresql://USER:PASSWORD@HOST/NAME?PARAMETER=VALUE, "
            "with libpq's parameters, and with any of @ / % in the password written as %40 %2F %25"
        )
    return options


def _system_roots(options: dict[str, Any]) -> dict[str, str]:
    """Let `verify-full` trust the system's CAs where no others are given.

    libpq would look only in ~/.postgresql. Its `sslrootcert=system` is no help either, since the OpenSSL in psycopg's
    wheel does not know where this system keeps them.
    """
    roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = options.get("sslmode") or os.environ.get("PGSSLMODE") or ("verify-full" if roots == "system" else "")
    own = Path(os.environ.get("HOME", "/"), ".postgresql/root.crt")
    wanted = roots == "system" or not (roots or os.access(own, os.R_OK))
    file = ssl.get_default_verify_paths().cafile
    return {"sslmode": mode, "sslrootcert": file or "system"} if wanted and mode == "verify-full" else {}


def _disconnect_if_read_only(context: ExceptionContext) -> None:
    """A primary that was demoted may keep its sessions. Only a new connection looks for the server that took over."""
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True


class _TimeoutConnection(psycopg.Connection[Any]):
    """Adds a client-side timeout. TCP's own never fire behind a proxy that accepts packets and forwards none."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        seconds, asked = CURRENT_TIMEOUT.get() if timeout is None else timeout, time.monotonic()
        try:
            return super().wait(gen, interval, seconds)
        except psycopg.OperationalError:
            if seconds is None or time.monotonic() - asked < seconds:
                raise
            self.close()
            raise psycopg.OperationalError(f"it did not answer in {seconds:g} s") from None
