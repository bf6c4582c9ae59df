"""How long the SQL thread that is running waits for an answer. A thread cannot be cancelled, so it gives up itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

STATEMENT_SECONDS = 15

PATIENCE: ContextVar[float | None] = ContextVar("patience", default=STATEMENT_SECONDS)
"""Seconds for each statement. None for work that takes as long as it takes: migrations, backups, restores."""


@contextmanager
def statement_timeout(seconds: float | None) -> Iterator[None]:
    earlier = PATIENCE.set(seconds)
    try:
        yield
    finally:
        PATIENCE.reset(earlier)
