"""Tracks when each member last sent a heartbeat, across all replicas.

A heartbeat is not a transaction: it only updates memory. About once a second, each replica flushes the heartbeats that
it received as one row, and reads the other replicas' rows. The same SQL transaction renews the replica's part in leader
election (`leadership.py`).

A member must not be blamed for the registry's own failures, so `silence` counts only the time between two bounds:

- `listening_since` moves forward whenever heartbeats may have been lost: at start-up, after a restore or a database
  outage, and when another replica dies.
- `observed_until` is the time up to which every live replica has flushed. Later heartbeats may not be known here yet.

`membership/liveness.py` turns a silence longer than the lease into the Unreachable condition.
"""

import asyncio
import time
from collections.abc import Container
from contextlib import suppress
from functools import partial

import orjson
import structlog
from sqlalchemy import Connection

from registry.fleet.clock import JUMP_SECONDS
from registry.fleet.fleet import Fleet
from registry.fleet.follower import MAX_LAG_SECONDS
from registry.fleet.leadership import Leadership
from registry.schema.errors import Unavailable
from registry.store import replicas
from registry.store.database import DatabaseUnavailable
from registry.store.replicas import Batch, Replica

_MAX_GRACE_LEASES = 3
"""How long other replicas' deaths can delay a member's expiry, so that a crash loop cannot hide a dead member."""

log = structlog.get_logger()


class HeartbeatTracker:
    def __init__(self, fleet: Fleet, lease_seconds: float, members: Container[str]) -> None:
        self._database = fleet.database
        self._clock = fleet.clock
        self._feed = fleet.feed
        self._follower = fleet.follower
        self._members = members
        self.lease_seconds = lease_seconds
        self.leadership = Leadership(fleet, lease_seconds)
        self.flush_seconds = self.leadership.renew_seconds
        self.seen: dict[str, float] = {}
        """When each member's current epoch was last heard."""
        self.seen_superseded: dict[str, float] = {}
        self._unflushed: tuple[dict[str, float], dict[str, float]] = ({}, {})
        self._last_read = {self.leadership.replica_id: 0}
        self._flushing = asyncio.Lock()
        self.listening_since = self._self_listening_since = self._clock.now()
        self.observed_until = 0.0
        # A restored record may be days old, and its agent needs time to reconnect.
        fleet.feed.on_reload(self._begin_listening)

    def hear(self, name: str, *, superseded: bool = False) -> None:
        """Record a heartbeat. `superseded` marks one from an agent whose epoch is no longer the current one."""
        now = round(self._clock.now(), 3)
        (self.seen_superseded if superseded else self.seen)[name] = self._unflushed[superseded][name] = now

    def forget(self, name: str) -> None:
        self.seen.pop(name, None)
        self.seen_superseded.pop(name, None)

    def silence(self, *heard_at: float) -> float:
        """For how many seconds after the latest of these times it is certain that no heartbeat arrived."""
        heard = max(heard_at, default=0)
        latest_start = max(self._self_listening_since, heard) + _MAX_GRACE_LEASES * self.lease_seconds
        return self.observed_until - min(max(self.listening_since, heard), latest_start)

    def is_future(self, at: float | None) -> bool:
        """Whether this time was noted before the clock was set back."""
        return at is not None and at > self._clock.now() + JUMP_SECONDS

    async def run(self) -> None:
        """Flush periodically. A flush claims that this replica accepts heartbeats, so a stale replica skips it."""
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
        if not self.leadership.replica_count:  # This machine's own clock may be far off.
            await self._database.read(self._align_clock, reserved=True)
        now = self._clock.now()
        heard, self._unflushed = self._unflushed, ({}, {})
        interrupted, me = self.leadership.has_expired(now), self.leadership.renewal(now)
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
        for lost in self.leadership.confirm(me, live):
            if self.is_future(lost.flushed_at):
                continue
            # A replica that lost its database accepts heartbeats until it is stale. Only then do agents move on.
            self.listening_since = max(self.listening_since, self._clock.now(), lost.flushed_at + MAX_LAG_SECONDS)
        self.observed_until = min(self._clock.now(), *(replica.flushed_at for replica in live))

    def _begin_listening(self) -> None:
        self.listening_since = self._self_listening_since = now = self._clock.now()
        for seen in (self.seen, self.seen_superseded):
            for name in [name for name, heard_at in seen.items() if heard_at > now + JUMP_SECONDS]:
                del seen[name]

    async def leave(self) -> None:
        """Flush and resign at shutdown, so that the other replicas need not wait for this one to expire."""
        with suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(self.leadership.expiry_seconds):
                await self.flush()
                await self.leadership.resign()

    def _align_clock(self, connection: Connection) -> None:
        asked = time.monotonic()
        database_time, answered = self._database.time(connection), time.monotonic()
        self._clock.align(database_time, asked, answered)
        self.leadership.record_round_trip(answered - asked)

    def _exchange(
        self, me: Replica, batch: Batch | None, last_read: dict[str, int], connection: Connection
    ) -> tuple[list[Replica], list[Batch], set[str]]:
        """Store this flush. Returns the live replicas, the unread batches, and dead replicas with no batch left."""
        self._align_clock(connection)
        live = self.leadership.renew(connection, me, batch)
        # Read after the replicas' rows, so that every batch up to `observed_until` is among them.
        batches = replicas.read_batches(connection, last_read)
        if gone := last_read.keys() - {replica.id for replica in live}:
            gone -= replicas.replicas_with_batches(connection)
        return live, batches, gone

    def _merge(self, batches: list[Batch]) -> None:
        latest = self._clock.now() + JUMP_SECONDS
        for batch in batches:
            self._last_read[batch.replica] = max(batch.number, self._last_read.get(batch.replica, 0))
            for seen, heard in zip((self.seen, self.seen_superseded), orjson.loads(batch.document), strict=True):
                seen.update(
                    (name, at)
                    for name, at in heard.items()
                    if seen.get(name, 0) < at <= latest and name in self._members
                )
