"""Who has been heard from, and which replica does the background duties.

A heartbeat only touches memory. Each replica flushes what it heard as one row and reads the others' rows. Silence
counts only up to the `horizon`, the time up to which every live replica has flushed, and only from `listening_since`,
so neither an outage nor a dead replica counts against a member. The oldest live replica leads: unlike an advisory
lock, that works alike on SQLite and PostgreSQL and ends by itself when the holder is cut off.
"""

import asyncio
import secrets
import time
from collections.abc import Container
from contextlib import suppress
from functools import partial

import orjson
import structlog
from sqlalchemy import Connection

from registry.fleet.fleet import Fleet
from registry.fleet.follower import MAX_LAG_SECONDS
from registry.schema.errors import Unavailable
from registry.store import replicas
from registry.store.database import DatabaseUnavailable
from registry.store.replicas import Batch, Replica

_LONGEST_DOUBT_LEASES = 3
"""How long the deaths of other replicas can put off a verdict, so that one in a crash loop hides no dead member."""

log = structlog.get_logger()


class HeartbeatTracker:
    def __init__(self, fleet: Fleet, lease_seconds: float, members: Container[str]) -> None:
        self._database = fleet.database
        self._clock = fleet.clock
        self._feed = fleet.feed
        self._follower = fleet.follower
        self._members = members
        self.lease_seconds = lease_seconds
        self.flush_seconds = min(lease_seconds / 8, 1)
        # Shorter than what a member that heartbeats four times a lease can miss without expiring.
        self._dead_after = min(lease_seconds / 2, 5)
        self.seen: dict[str, float] = {}
        """When each member's current epoch was last heard."""
        self.seen_superseded: dict[str, float] = {}
        self._unflushed: tuple[dict[str, float], dict[str, float]] = ({}, {})
        self._me = Replica(secrets.token_hex(8), 0, 0)
        self._last_read = {self._me.id: 0}
        self._flushing = asyncio.Lock()
        self._live: list[Replica] = []
        self.listening_since = self._unbroken_since = self._clock.now()
        self.horizon = 0.0
        # A restored record may be days old, and its agent has yet to find its footing again.
        fleet.feed.on_reload(self._begin_listening)

    @property
    def leading(self) -> bool:
        on_time = self._clock.now() - self._me.flushed_at <= self._dead_after
        return on_time and not self._feed.closed and bool(self._live) and self._live[0].id == self._me.id

    @property
    def replica_count(self) -> int:
        return len(self._live)

    def hear(self, name: str, *, superseded: bool = False) -> None:
        now = round(self._clock.now(), 3)
        (self.seen_superseded if superseded else self.seen)[name] = self._unflushed[superseded][name] = now

    def forget(self, name: str) -> None:
        self.seen.pop(name, None)
        self.seen_superseded.pop(name, None)

    def silence(self, *heard_at: float) -> float:
        """How long it is certain that nothing came after the last of these times."""
        heard = max(heard_at, default=0)
        despite_others = max(self._unbroken_since, heard) + _LONGEST_DOUBT_LEASES * self.lease_seconds
        return self.horizon - min(max(self.listening_since, heard), despite_others)

    async def run(self) -> None:
        """A flush says that members can be heard here, so none is made while they are turned away."""
        failing = False
        while True:
            await asyncio.sleep(self.flush_seconds)
            if self._feed.closed:
                return await self.leave()
            try:
                await self._follower.require_current()
                await self.flush()
            except Unavailable as error:
                if not failing:
                    log.warning("could not flush heartbeats", cause=getattr(error, "cause", error.detail))
                failing = True
            else:
                failing = False

    async def flush(self) -> None:
        async with self._flushing:
            await self._flush()

    async def _flush(self) -> None:
        if not self._live:  # This machine's own clock may be far off.
            await self._database.read(self._align_clock, reserved=True)
        now = self._clock.now()
        heard, self._unflushed = self._unflushed, ({}, {})
        interrupted = not 0 <= now - self._me.flushed_at <= self._dead_after
        # One that was away goes to the back, so that it does not take the duties back from its successor.
        me = Replica(self._me.id, now if interrupted else self._me.started_at, now)
        self._last_read[me.id] += 1
        batch = Batch(me.id, self._last_read[me.id], now, orjson.dumps(heard)) if any(heard) else None
        exchange = partial(self._exchange, me, batch, dict(self._last_read))
        try:
            live, batches, gone = await self._database.write(exchange, reserved=True)
        except BaseException:
            self._unflushed = (heard[0] | self._unflushed[0], heard[1] | self._unflushed[1])
            raise
        self._merge(batches)
        for replica_id in gone:
            del self._last_read[replica_id]
        if interrupted:
            self._begin_listening()
        for lost in (replica for replica in self._live if all(replica.id != other.id for other in live)):
            # If it was cut off, it answers heartbeats until it knows, and its members look elsewhere only then.
            self.listening_since = max(self.listening_since, self._clock.now(), lost.flushed_at + MAX_LAG_SECONDS)
        self._me, self._live = me, live
        self.horizon = min(self._clock.now(), *(replica.flushed_at for replica in live))

    def _begin_listening(self) -> None:
        self.listening_since = self._unbroken_since = self._clock.now()

    async def leave(self) -> None:
        """Hand over at once, where a dead replica would be waited for."""
        with suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(self._dead_after):
                await self.flush()
                await self._database.write(lambda connection: replicas.remove_replica(connection, self._me.id))

    def _align_clock(self, connection: Connection) -> None:
        asked = time.monotonic()
        self._clock.align(self._database.time(connection), asked, time.monotonic())

    def _exchange(
        self, me: Replica, batch: Batch | None, last_read: dict[str, int], connection: Connection
    ) -> tuple[list[Replica], list[Batch], set[str]]:
        """The live replicas, the unread batches, and the replicas of which nothing is left."""
        self._align_clock(connection)
        known = replicas.check_in(self._database, connection, me, batch)
        live = [replica for replica in known if me.flushed_at - replica.flushed_at <= self._dead_after]
        if len(live) < len(known) and live[0].id == me.id:
            replicas.forget_replicas(connection, before=me.flushed_at - self._dead_after)
        # Read after the replicas' rows, so that every batch up to the horizon is among them.
        batches = replicas.read_batches(connection, last_read)
        if gone := last_read.keys() - {replica.id for replica in live}:
            gone -= replicas.replicas_with_batches(connection)
        return live, batches, gone

    def _merge(self, batches: list[Batch]) -> None:
        for batch in batches:
            self._last_read[batch.replica] = max(batch.number, self._last_read.get(batch.replica, 0))
            for seen, heard in zip((self.seen, self.seen_superseded), orjson.loads(batch.document), strict=True):
                seen.update(
                    (name, at) for name, at in heard.items() if at > seen.get(name, 0) and name in self._members
                )
