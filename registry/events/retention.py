"""Bounds the events by age, for each object, and for each namespace or cluster set.

The narrowest bound goes first, so a noisy object loses its own history, and a noisy team only its own.
"""

from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from registry.fleet.fleet import Fleet
from registry.store.events import (
    Group,
    cluster_sets_over,
    end_folding,
    forget_events,
    groups_over,
    next_ids,
    trim_group,
)

FOLD_SECONDS = 3600
MAX_PER_OBJECT = 200
MAX_PER_NAMESPACE = 200_000
"""Clusters have no namespace. Their events have this bound for each cluster set."""
_OBJECT = ("name", "namespace", "kind")


class EventRetention:
    def __init__(self, fleet: Fleet, seconds: float) -> None:
        self._fleet = fleet
        self._seconds = seconds
        self._start_over()
        fleet.feed.on_reload(self._start_over)

    def _start_over(self) -> None:
        """A pass looks only at what is new since this process's last one."""
        self._unchecked_id, self._folded_until = 0, 0.0

    async def enforce(self) -> None:
        database, clock = self._fleet.database, self._fleet.clock
        quiet_since = clock.now() - FOLD_SECONDS
        await self._repeat(partial(end_folding, after=self._folded_until, before=quiet_since))
        self._folded_until = quiet_since
        await self._repeat(partial(forget_events, before=clock.earliest() - self._seconds))
        start = end = self._unchecked_id
        while ids := await database.read(partial(next_ids, start=end)):
            await self._trim(partial(groups_over, columns=_OBJECT, most=MAX_PER_OBJECT, ids=ids), MAX_PER_OBJECT)
            end = ids.stop
        if end > start:
            await self._trim(partial(_large_namespaces, ids=range(start, end)), MAX_PER_NAMESPACE)
        self._unchecked_id = end

    async def _trim(self, find: Callable[[Connection], list[Group]], most: int) -> None:
        for group in await self._fleet.database.read(find):
            await self._repeat(partial(trim_group, group=group, most=most))

    async def _repeat(self, step: Callable[[Connection], bool]) -> None:
        while await self._fleet.database.write(step):
            pass


def _large_namespaces(connection: Connection, ids: range) -> list[Group]:
    groups = groups_over(connection, ("namespace",), MAX_PER_NAMESPACE, ids=ids)
    if {"namespace": ""} in groups:
        groups.remove({"namespace": ""})
        groups += cluster_sets_over(connection, MAX_PER_NAMESPACE)
    return groups
