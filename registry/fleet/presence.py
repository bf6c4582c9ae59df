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

import orjson
import structlog
from sqlalchemy import Connection

from registry.fleet.fleet import Fleet
from registry.store import replicas
from registry.store.database import DatabaseUnavailable
from registry.store.replicas import Batch, Replica

log = structlog.get_logger()


class Presence:
    def __init__(self, fleet: Fleet, lease_seconds: float, members: Container[str]) -> None:
        self._database = fleet.database
        self._clock = fleet.clock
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
        self.listening_since = self._clock.now()
        self.horizon = 0.0

    @property
    def leading(self) -> bool:
        on_time = self._clock.now() - self._me.flushed_at <= self._dead_after
        return on_time and bool(self._live) and self._live[0].id == self._me.id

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
        return self.horizon - max(self.listening_since, *heard_at)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self.flush_seconds)
            try:
                await self.flush()
            except DatabaseUnavailable as error:
                log.warning("could not flush heartbeats", cause=error.cause)

    async def flush(self) -> None:
        async with self._flushing:
            await self._flush()

    async def _flush(self) -> None:
        now = self._clock.now()
        heard, self._unflushed = self._unflushed, ({}, {})
        interrupted = not 0 <= now - self._me.flushed_at <= self._dead_after
        # One that was away goes to the back, so that it does not take the duties back from its successor.
        me = Replica(self._me.id, now if interrupted else self._me.started_at, now)
        self._last_read[me.id] += 1
        batch = Batch(me.id, self._last_read[me.id], now, orjson.dumps(heard)) if any(heard) else None
        try:
            live, batches = await self._database.write(lambda connection: self._exchange(connection, me, batch))
        except DatabaseUnavailable:
            self._unflushed = (heard[0] | self._unflushed[0], heard[1] | self._unflushed[1])
            raise
        self._merge(batches)
        if interrupted or {replica.id for replica in self._live} - {replica.id for replica in live}:
            self.listening_since = self._clock.now()
        self._me, self._live = me, live
        self.horizon = min(replica.flushed_at for replica in live)

    async def leave(self) -> None:
        """Hand over at once, where a dead replica would be waited for."""
        with suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(self._dead_after):
                await self.flush()
                await self._database.write(lambda connection: replicas.remove_replica(connection, self._me.id))

    def _exchange(self, connection: Connection, me: Replica, batch: Batch | None) -> tuple[list[Replica], list[Batch]]:
        asked = time.monotonic()
        self._clock.align(self._database.time(connection), asked, time.monotonic())
        known = replicas.check_in(self._database, connection, me, batch)
        live = [replica for replica in known if me.flushed_at - replica.flushed_at <= self._dead_after]
        if len(live) < len(known) and live[0].id == me.id:
            replicas.forget_replicas(connection, before=me.flushed_at - self._dead_after)
        # Read after the replicas' rows, so that every batch up to the horizon is among them.
        return live, replicas.read_batches(connection, dict(self._last_read))

    def _merge(self, batches: list[Batch]) -> None:
        for batch in batches:
            self._last_read[batch.replica] = max(batch.number, self._last_read.get(batch.replica, 0))
            for seen, heard in zip((self.seen, self.seen_superseded), orjson.loads(batch.document), strict=True):
                seen.update(
                    (name, at) for name, at in heard.items() if at > seen.get(name, 0) and name in self._members
                )
