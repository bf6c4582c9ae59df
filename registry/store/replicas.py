"""The rows of serving processes and of their heartbeat batches. None of these writes takes the counter's lock."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, and_, or_, select

from registry.store.database import Database
from registry.store.tables import HEARTBEAT_BATCHES, REPLICAS

_WITHOUT_PATCHES = select(REPLICAS.c.id).where(REPLICAS.c.log_format.is_(None)).limit(1)


class Replica(NamedTuple):
    id: str
    started_at: float
    flushed_at: float


class Batch(NamedTuple):
    replica: str
    number: int
    at: float
    document: bytes


def check_in(database: Database, connection: Connection, replica: Replica, batch: Batch | None) -> list[Replica]:
    """Store this replica's row and batch. Returns every replica's row, oldest first."""
    connection.execute(database.upsert(REPLICAS, "started_at", "flushed_at"), replica._asdict())
    if batch:
        connection.execute(HEARTBEAT_BATCHES.insert(), batch._asdict())
    rows = select(*(REPLICAS.c[name] for name in Replica._fields)).order_by(REPLICAS.c.started_at, "id")
    return [Replica(*row) for row in connection.execute(rows)]


def all_read_patches(connection: Connection) -> bool:
    """False during an upgrade, while a replica of 0.1.0 may still be following the log."""
    return connection.scalar(_WITHOUT_PATCHES) is None


def read_batches(connection: Connection, last_read: Mapping[str, int]) -> list[Batch]:
    """The batches that are newer than the number in `last_read` for their replica."""
    batches = HEARTBEAT_BATCHES.c
    unread = or_(
        batches.replica.not_in(last_read),
        *(and_(batches.replica == replica, batches.number > number) for replica, number in last_read.items()),
    )
    return [Batch(*row) for row in connection.execute(select(HEARTBEAT_BATCHES).where(unread))]


def replicas_with_batches(connection: Connection) -> set[str]:
    return set(connection.scalars(select(HEARTBEAT_BATCHES.c.replica).distinct()))


def remove_replica(connection: Connection, replica: str) -> None:
    connection.execute(REPLICAS.delete().where(REPLICAS.c.id == replica))


def forget_replicas(connection: Connection, *, before: float) -> None:
    # One that was cut off in the middle of a flush still holds its row's lock.
    dead = select(REPLICAS.c.id).where(REPLICAS.c.flushed_at < before).with_for_update(skip_locked=True)
    connection.execute(REPLICAS.delete().where(REPLICAS.c.id.in_(dead.correlate(None))))


def forget_batches(connection: Connection, *, before: float) -> None:
    connection.execute(HEARTBEAT_BATCHES.delete().where(HEARTBEAT_BATCHES.c.at < before))
