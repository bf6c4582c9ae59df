"""Leader election among the registry's replicas: the oldest live one leads.

Each replica renews its own row in the database whenever it flushes heartbeats (`heartbeats.py`), much as a Kubernetes
controller renews a Lease. A replica whose row was not renewed in time counts as dead, to the others and to itself.
Unlike an advisory lock, this works alike on SQLite and PostgreSQL, and a leader that is cut off steps down by itself.
"""

import secrets

from sqlalchemy import Connection

from registry.fleet.fleet import Fleet
from registry.store import replicas
from registry.store.replicas import Batch, Replica


class Leadership:
    def __init__(self, fleet: Fleet, lease_seconds: float) -> None:
        self._database = fleet.database
        self._clock = fleet.clock
        self._feed = fleet.feed
        self.renew_seconds = min(lease_seconds / 8, 1)
        # Shorter than what a member that heartbeats four times a lease can miss without expiring.
        self.expiry_seconds = min(lease_seconds / 2, 5)
        self._me = Replica(secrets.token_hex(8), 0, 0)
        self.replica_id = self._me.id
        self._live: list[Replica] = []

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
        known = replicas.check_in(self._database, connection, me, batch)
        live = [replica for replica in known if me.flushed_at - replica.flushed_at <= self.expiry_seconds]
        if len(live) < len(known) and live[0].id == me.id:
            replicas.forget_replicas(connection, before=me.flushed_at - self.expiry_seconds)
        return live

    def confirm(self, me: Replica, live: list[Replica]) -> list[Replica]:
        """Record a renewal once it is committed. Returns the replicas that were live before it and no longer are."""
        live_ids = {replica.id for replica in live}
        lost = [replica for replica in self._live if replica.id not in live_ids]
        self._me, self._live = me, live
        return lost

    async def resign(self) -> None:
        await self._database.write(lambda connection: replicas.remove_replica(connection, self.replica_id))
