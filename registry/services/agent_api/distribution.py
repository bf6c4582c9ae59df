"""Serves each member the services and endpoints of its cluster set, like list-and-watch over long polls.

An agent lists in pages, then polls for changes since a revision. The change log says only which keys changed. Their
values come from the present state, so a member never steps back in time, and many changes to one key are sent once.
Pages are bounded by estimated size, since one slice can hold a thousand endpoints.

A restored database lacks recent exports until their members publish again. For one lease after a restore, responses are
therefore marked `recovering`, which tells agents not to delete what is missing.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from heapq import merge
from typing import Any

from registry.core import Core
from registry.fleet.view import Change
from registry.identity.callers import Agent
from registry.schema.errors import TooManyRequests
from registry.schema.service_exchange import Imports, Slice
from registry.schema.services import MultiClusterService
from registry.services.indexes import ServiceIndexes
from registry.services.records import SERVICE, SLICE

MAX_POLLS_PER_MEMBER = 16

_KINDS = (SERVICE.name, SLICE.name)
_PAGE_WEIGHT = 10_000
"""In units of about 100 bytes, which is an endpoint, a port or an exporter."""
_ITEM_WEIGHT = 10
_RECHECK_SECONDS = 2


class Distribution:
    def __init__(self, core: Core, indexes: ServiceIndexes) -> None:
        self._core = core
        self._fleet = core.fleet
        self._indexes = indexes
        self._polls: Counter[str] = Counter()
        # By cluster set, so that a poll sleeps through the rest of the fleet's changes.
        self._change_events: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._changed_at: dict[str, int] = {}
        self._loaded_at: int | None = None
        self._recovering_until = 0.0
        core.fleet.feed.on_reload(self._on_reload)
        core.fleet.feed.subscribe(self._on_changes)

    async def page(self, agent: Agent, after: str | None) -> Imports:
        return await self._core.fair_queue.run(agent.actor, partial(self._page, agent, self._set_of(agent), after))

    async def changes(self, agent: Agent, since: int, wait_seconds: float) -> Imports:
        """Return once there is a change, or the time is up. Raises `Gone` if the log no longer reaches back."""
        if self._polls[agent.name] >= MAX_POLLS_PER_MEMBER:
            raise TooManyRequests(f"a cluster may have {MAX_POLLS_PER_MEMBER} polls for imports open at once")
        self._polls[agent.name] += 1
        try:
            return await self._poll(agent, self._set_of(agent), since, time.monotonic() + wait_seconds)
        finally:
            self._polls[agent.name] -= 1
            if not self._polls[agent.name]:
                del self._polls[agent.name]

    def _set_of(self, agent: Agent) -> str:
        return self._core.cluster_index.clusters[agent.name].cluster_set

    def _page(self, agent: Agent, cluster_set: str, after: str | None) -> Imports:
        prefix = f"{cluster_set}/"
        tables = (self._indexes.services, self._indexes.slices)
        scans = [(key for key, _ in table.scan(prefix=prefix, after=after and prefix + after)) for table in tables]
        keys, weight = [], 0
        for key in merge(*scans):
            if _is_imported_by(agent, cluster_set, key):
                keys.append(key)
                if (weight := weight + self._weight_of(key)) >= _PAGE_WEIGHT:
                    return self._current_values(keys, self._fleet.revision).replace(continue_=key.removeprefix(prefix))
        return self._current_values(keys, self._fleet.revision)

    async def _poll(self, agent: Agent, cluster_set: str, since: int, deadline: float) -> Imports:
        if since > self._fleet.revision:  # It may come from a replica that is ahead.
            await self._fleet.follower.catch_up()
        recovering = self._is_recovering()
        while True:
            keys, since = await self._read(agent, cluster_set, since)
            remaining = deadline - time.monotonic()
            if keys or remaining <= 0 or self._fleet.feed.closed or recovering != self._is_recovering():
                return self._current_values(keys, since)
            if since == self._fleet.revision:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(remaining, _RECHECK_SECONDS)):
                        await self._change_events[cluster_set].wait()

    async def _read(self, agent: Agent, cluster_set: str, since: int) -> tuple[dict[str, None], int]:
        """The keys that changed, up to about a page of them, and the revision reached."""
        self._fleet.feed.check_resumable(since)
        keys: dict[str, None] = {}
        weight = 0
        while since < self._changed_at.get(cluster_set, self._loaded_at or self._fleet.revision):
            changes, since = await self._fleet.feed.read(since, _KINDS)
            for change in changes:
                if change.key not in keys and _is_imported_by(agent, cluster_set, change.key):
                    keys[change.key] = None
                    if (weight := weight + self._weight_of(change.key)) >= _PAGE_WEIGHT:
                        return keys, change.revision
            await asyncio.sleep(0)
        return keys, self._fleet.revision

    def _weight_of(self, key: str) -> int:
        if service := self._indexes.services.get(key):
            text = sum(len(name) + len(value) for name, value in (service.labels | service.annotations).items())
            return _ITEM_WEIGHT + len(service.ports) + len(service.exports) + text // 100
        record = self._indexes.slices.get(key)
        return _ITEM_WEIGHT + (len(record.slice.ports) + len(record.slice.endpoints) if record else 0)

    def _current_values(self, keys: Iterable[str], revision: int) -> Imports:
        """The present value of each key, or None if it was deleted."""
        services: dict[str, MultiClusterService | None] = {}
        slices: dict[str, Slice | None] = {}
        for key in keys:
            within_set = key.partition("/")[2]
            if within_set.count("/") == 1:
                services[within_set] = self._indexes.services.get(key)
            else:
                record = self._indexes.slices.get(key)
                slices[within_set] = record.slice if record else None
        return Imports(revision=revision, services=services, slices=slices, recovering=self._is_recovering())

    def _is_recovering(self) -> bool:
        return self._fleet.clock.now() < self._recovering_until

    def _on_reload(self) -> None:
        """Detect a restore: it makes a running replica reload, and leaves a starting one with records but no log."""
        if self._loaded_at is not None or 0 < self._fleet.feed.floor == self._fleet.revision:
            self._recovering_until = self._fleet.clock.now() + self._core.heartbeats.lease_seconds

    def _on_changes(self, changes: Sequence[Change[Any]]) -> None:
        self._loaded_at = self._loaded_at or self._fleet.revision
        for cluster_set in {change.key.partition("/")[0] for change in changes if change.kind.name in _KINDS}:
            self._changed_at[cluster_set] = self._fleet.revision
            if event := self._change_events.pop(cluster_set, None):
                event.set()


def _is_imported_by(agent: Agent, cluster_set: str, key: str) -> bool:
    """Keys of the member's own set, except its own slices, which it reads from its own cluster."""
    parts = key.split("/")
    return parts[0] == cluster_set and parts[3:4] != [agent.name]
