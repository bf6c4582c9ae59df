"""The interface that hides the differences between SQLite and PostgreSQL."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Protocol

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.dialects import postgresql, sqlite

Insert = postgresql.Insert | sqlite.Insert


class Backend(Protocol):
    engine: Engine
    async_write_lock: AbstractAsyncContextManager[object]
    """Taken on the event loop, around each write."""
    single_writer: bool
    time_query: str

    def prepare(self) -> None:
        """Set the database up before the first transaction."""

    def write_lock(self) -> AbstractContextManager[object]:
        """Taken on the SQL thread, around each write."""

    def begin(self, connection: Connection, *, write: bool) -> None: ...

    def insert(self, table: Table) -> Insert: ...

    def lock_schema(self, connection: Connection) -> None:
        """Take a lock, so that processes that start together migrate one at a time."""

    def notify(self, connection: Connection) -> None:
        """Wake other replicas when this transaction commits."""

    def notifications(self) -> AsyncIterator[None]:
        """Yields when another replica commits. Only a hint: polling covers what is missed."""
