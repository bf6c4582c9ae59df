"""Deletes change log entries and audit entries that are past their retention."""

from functools import partial

from registry.fleet.fleet import Fleet
from registry.store.audit import forget_notes
from registry.store.log import compact

MAX_LOG_ENTRIES = 1_000_000


async def enforce_retention(fleet: Fleet, *, log_seconds: float, audit_seconds: float) -> None:
    now = fleet.clock.now()
    for step in (
        partial(compact, before=now - log_seconds, keep_at_most=MAX_LOG_ENTRIES),
        partial(forget_notes, before=now - audit_seconds),
    ):
        while await fleet.database.write(step):
            pass
