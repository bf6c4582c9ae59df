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
    newest_id,
    trim_group,
)

FOLD_SECONDS = 3600
MAX_PER_OBJECT = 200
MAX_PER_NAMESPACE = 200_000
"""Clusters have no namespace. Their events have this bound for each cluster set."""


class EventRetention:
    def __init__(self, fleet: Fleet, seconds: float) -> None:
        self._fleet = fleet
        self._seconds = seconds
        self._start_over()
        fleet.feed.on_reload(self._start_over)

    def _start_over(self) -> None:
        """A pass looks only at what is new since this process's last one."""
        self._checked_id, self._folded_until = 0, 0.0

    async def enforce(self) -> None:
        database, clock, after = self._fleet.database, self._fleet.clock, self._checked_id
        quiet_since = clock.now() - FOLD_SECONDS
        await self._repeat(partial(end_folding, after=self._folded_until, before=quiet_since))
        self._folded_until = quiet_since
        await self._repeat(partial(forget_events, before=clock.earliest() - self._seconds))
        newest = await database.read(newest_id)
        for find, most in ((_large_objects, MAX_PER_OBJECT), (_large_namespaces, MAX_PER_NAMESPACE)):
            for group in await database.read(partial(find, after=after)):
                await self._repeat(partial(trim_group, group=group, most=most))
        self._checked_id = newest

    async def _repeat(self, step: Callable[[Connection], bool]) -> None:
        while await self._fleet.database.write(step):
            pass


def _large_objects(connection: Connection, after: int) -> list[Group]:
    return groups_over(connection, ("name", "namespace", "kind"), MAX_PER_OBJECT, after=after)


def _large_namespaces(connection: Connection, after: int) -> list[Group]:
    groups = groups_over(connection, ("namespace",), MAX_PER_NAMESPACE, after=after)
    if {"namespace": ""} in groups:
        groups.remove({"namespace": ""})
        groups += cluster_sets_over(connection, MAX_PER_NAMESPACE)
    return groups
