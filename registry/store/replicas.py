"""The rows of serving processes and of their heartbeat batches. None of these writes takes the counter's lock."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, and_, bindparam, or_, select

from registry.store.tables import HEARTBEAT_BATCHES, REPLICAS

_WITHOUT_PATCHES = select(REPLICAS.c.id).where(REPLICAS.c.log_format.is_(None)).limit(1)
_MAY_RETURN_SECONDS = 3600
"""A replica that stalls, or loses the database, also loses its row until it is back."""
_RENEW = REPLICAS.update().where(REPLICAS.c.id == bindparam("of_id"))


class Replica(NamedTuple):
    id: str
    started_at: float
    flushed_at: float


class Batch(NamedTuple):
    replica: str
    number: int
    at: float
    document: bytes


def check_in(connection: Connection, replica: Replica, batch: Batch | None) -> list[Replica]:
    """Store this replica's row and batch. Returns every replica's row, oldest first.

    A replica whose row the others have deleted starts again as the youngest.
    """
    if not connection.execute(
        _RENEW, {"of_id": replica.id, "started_at": replica.started_at, "flushed_at": replica.flushed_at}
    ).rowcount:
        connection.execute(REPLICAS.insert(), replica._replace(started_at=replica.flushed_at)._asdict())
    if batch:
        connection.execute(HEARTBEAT_BATCHES.insert(), batch._asdict())
    rows = select(*(REPLICAS.c[name] for name in Replica._fields)).order_by(REPLICAS.c.started_at, "id")
    return [Replica(*row) for row in connection.execute(rows)]


class OldReplicas:
    """Tells whether a replica of 0.1.0 is following the log. None can start on this schema, so it soon stops asking."""

    def __init__(self) -> None:
        self._seen_at = -math.inf
        self._gone = False

    def any_serves(self, connection: Connection) -> bool:
        if self._gone:
            return False
        if connection.scalar(_WITHOUT_PATCHES) is not None:
            self._seen_at = time.monotonic()
            return True
        self._gone = time.monotonic() - self._seen_at > _MAY_RETURN_SECONDS
        return False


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


def forget_replicas(connection: Connection, *, before: float, after: float) -> None:
    # One that was cut off in the middle of a flush still holds its row's lock.
    dead = select(REPLICAS.c.id).where(~REPLICAS.c.flushed_at.between(before, after)).with_for_update(skip_locked=True)
    connection.execute(REPLICAS.delete().where(REPLICAS.c.id.in_(dead.correlate(None))))


def forget_batches(connection: Connection, *, before: float, after: float) -> None:
    connection.execute(HEARTBEAT_BATCHES.delete().where(~HEARTBEAT_BATCHES.c.at.between(before, after)))
