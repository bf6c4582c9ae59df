"""Deletes change log entries and audit entries that are past their retention, and keeps the log within its size."""

from functools import partial

from registry.fleet.clock import SETTLING_SECONDS
from registry.fleet.fleet import Fleet
from registry.store.audit import forget_notes
from registry.store.log import bytes_after, compact, floor_to_keep

MAX_LOG_ENTRIES = 1_000_000
_KEPT_OF_A_FULL_LOG = 0.9


async def enforce_retention(fleet: Fleet, *, log_seconds: float, audit_seconds: float) -> None:
    now = fleet.clock.earliest()
    for step in (
        partial(
            compact,
            before=now - log_seconds,
            after=fleet.clock.latest() + SETTLING_SECONDS,
            keep_at_most=MAX_LOG_ENTRIES,
        ),
        partial(forget_notes, before=now - audit_seconds),
    ):
        while await fleet.database.write(step):
            pass


class LogSizeLimit:
    """Drops the oldest changes of a log that is too large.

    Measuring the log scans it, so that is done only once enough has been written to use up the room last measured.
    """

    def __init__(self, fleet: Fleet, most_bytes: int) -> None:
        self._fleet = fleet
        self._most_bytes = most_bytes
        self._full_at = 0
        fleet.feed.on_reload(self._forget)

    async def enforce(self) -> None:
        database, published = self._fleet.database, self._fleet.feed.published_bytes
        if published < self._full_at:
            return
        size = await database.read(partial(bytes_after, revision=0))
        kept = int(self._most_bytes * _KEPT_OF_A_FULL_LOG)
        if size > kept:
            floor = await database.read(partial(floor_to_keep, most_bytes=kept))
            while await database.write(partial(compact, before=0, keep_at_most=MAX_LOG_ENTRIES, through=floor)):
                pass
        self._full_at = published + self._most_bytes - min(size, kept)

    def _forget(self) -> None:
        self._full_at = 0
