"""The statement timeout of the current SQL thread. A thread cannot be cancelled, so it has to time out by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

STATEMENT_SECONDS = 15

CURRENT_TIMEOUT: ContextVar[float | None] = ContextVar("statement_timeout", default=STATEMENT_SECONDS)
"""Seconds for each statement. None means no limit, for migrations, backups, restores."""


@contextmanager
def statement_timeout(seconds: float | None) -> Iterator[None]:
    earlier = CURRENT_TIMEOUT.set(seconds)
    try:
        yield
    finally:
        CURRENT_TIMEOUT.reset(earlier)
