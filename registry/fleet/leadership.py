"""Leader election among the registry's replicas: the oldest live one leads.

Each replica renews its own row in the database whenever it flushes heartbeats (`heartbeats.py`), much as a Kubernetes
controller renews a Lease. A replica whose row was not renewed in time counts as dead, to the others and to itself.
Unlike an advisory lock, this works alike on SQLite and PostgreSQL, and a leader that is cut off steps down by itself.
"""

import secrets
from collections import deque

import structlog
from sqlalchemy import Connection

from registry.fleet.fleet import Fleet
from registry.store import replicas
from registry.store.replicas import Batch, Replica

_SLOW_ROUND_TRIP_SECONDS = 0.1
_ROUND_TRIPS_TO_EXPIRY = 25
"""A row must last from the start of one flush to the end of the next. That is 16 round trips, and a pause."""

log = structlog.get_logger()


class Leadership:
    def __init__(self, fleet: Fleet, lease_seconds: float) -> None:
        self._database = fleet.database
        self._clock = fleet.clock
        self._feed = fleet.feed
        self.renew_seconds = min(lease_seconds / 8, 1)
        # Shorter than what a member that heartbeats four times a lease can miss without expiring.
        self._least_expiry_seconds = min(lease_seconds / 2, 5)
        self._round_trips: deque[float] = deque(maxlen=3)
        self.round_trip_seconds = 0.0
        """To the database and back. The least of the last few, so that one stall does not count."""
        self._me = Replica(secrets.token_hex(8), 0, 0)
        self.replica_id = self._me.id
        self._live: list[Replica] = []

    @property
    def expiry_seconds(self) -> float:
        return max(self._least_expiry_seconds, _ROUND_TRIPS_TO_EXPIRY * self.round_trip_seconds)

    def record_round_trip(self, seconds: float) -> None:
        self._round_trips.append(seconds)
        before, self.round_trip_seconds = self.round_trip_seconds, min(self._round_trips)
        if before <= _SLOW_ROUND_TRIP_SECONDS < self.round_trip_seconds:
            log.warning("the database is slow to answer, so writes and failover are slow", seconds=round(seconds, 3))

    @property
    def leading(self) -> bool:
        on_time = self._clock.now() - self._me.flushed_at <= self.expiry_seconds
        return on_time and not self._feed.closed and bool(self._live) and self._live[0].id == self._me.id

    @property
    def replica_count(self) -> int:
        """Live replicas, this one included. Zero until the first renewal."""
        return len(self._live)

    def has_expired(self, now: float) -> bool:
        """Whether this replica failed to renew in time, or the clock was set back since it did."""
        return not 0 <= now - self._me.flushed_at <= self.expiry_seconds

    def renewal(self, now: float) -> Replica:
        """The row to store next. An expired replica becomes the youngest, so that its successor stays the leader."""
        return Replica(self._me.id, now if self.has_expired(now) else self._me.started_at, now)

    def renew(self, connection: Connection, me: Replica, batch: Batch | None) -> list[Replica]:
        """Store the row and its heartbeats, and return the live replicas, oldest first. Runs on a SQL thread."""
        known = replicas.check_in(connection, me, batch)
        # A row from the future was last renewed before the clock was set back.
        expiry = self.expiry_seconds
        before, after = me.flushed_at - expiry, max(me.flushed_at, self._clock.now()) + expiry
        live = [replica for replica in known if before <= replica.flushed_at <= after]
        if len(live) < len(known) and live[0].id == me.id:
            replicas.forget_replicas(connection, before=before, after=after)
        return live

    def confirm(self, me: Replica, live: list[Replica]) -> list[Replica]:
        """Record a renewal once it is committed. Returns the replicas that were live before it and no longer are."""
        live_ids = {replica.id for replica in live}
        lost = [replica for replica in self._live if replica.id not in live_ids]
        self._me, self._live = next(replica for replica in live if replica.id == me.id), live
        return lost

    async def resign(self) -> None:
        await self._database.write(lambda connection: replicas.remove_replica(connection, self.replica_id))
