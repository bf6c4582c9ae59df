"""The events of a job pool. Single jobs have none: a pool may run millions."""

from collections.abc import Iterator

from registry.delivery.job_pools.records import PoolRecord
from registry.store.events import EventNote


def pool_events(old: PoolRecord | None, new: PoolRecord | None) -> Iterator[EventNote]:
    if pool := new or old:
        for reason, message, topic in _changes(old, new):
            yield pool.event(reason, message)._replace(topic=topic)


def _changes(old: PoolRecord | None, new: PoolRecord | None) -> Iterator[tuple[str, str, str | None]]:
    """Each reason and message, with what repeats share if that is not the message."""
    if new is None:
        yield "Deleted", "it was deleted", None
        return
    if old is None:
        yield "Created", f"{new.count} jobs for placement {new.placement}", None
    else:
        if old.settings != new.settings:
            fields = sorted(
                key for key in old.settings | new.settings if old.settings.get(key) != new.settings.get(key)
            )
            yield "Edited", f"changed: {', '.join(fields)}", None
        if old.state != new.state:
            reason = "Resumed" if new.state == "Active" else new.state
            yield reason, f"it was {reason.lower()}, with {new.unstarted} of {new.count} jobs not started", ""
        if new.retried > old.retried:
            yield "JobsRetried", f"attempts that failed or were lost, and are run again: {new.retried} so far", ""
        if new.failed > old.failed:
            yield "JobsFailed", f"jobs that failed for good: {new.failed} so far (by index: {new.failed_indexes})", ""
        if new.phase != old.phase and new.phase in ("Succeeded", "Failed"):
            yield new.phase, f"{new.succeeded} of {new.count} jobs succeeded, and {new.failed} failed", None
    if (waiting := new.stalled_by) and not (old and old.stalled_by and old.stalled_by[0] == waiting[0]):
        yield "Waiting", f"{waiting[0]}: {waiting[1]}", waiting[0]
    if new.start_problem and not (old and old.start_problem):
        yield "JobsNotStarting", new.start_problem, ""
