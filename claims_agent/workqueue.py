"""The work queue that the agent's keyed controllers share: which keys need a reconcile, and from when.

As in client-go, a key is queued once however often it is added, and a reconcile reads the current state, not an event.
A key stays queued until the controller removes it, so a reconcile that raises is tried again.
"""

import math
import threading
import time

from claims_agent.workers import StopSignal


class WorkQueue:
    """Thread-safe. Set `wake` after adding keys from another thread, or when one of the controller's inputs changes."""

    def __init__(self, wake: threading.Event) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._due_at: dict[str, float] = {}

    def add(self, key: str, due_at: float = 0) -> None:
        """Queue the key for a time on the monotonic clock, by default at once. The earlier of two times is kept."""
        with self._lock:
            self._due_at[key] = min(due_at, self._due_at.get(key, math.inf))

    def requeue_after(self, key: str, seconds: float) -> None:
        """Queue the key for later, even if it is due now."""
        with self._lock:
            self._due_at[key] = time.monotonic() + seconds

    def remove(self, key: str) -> None:
        with self._lock:
            self._due_at.pop(key, None)

    def ready(self) -> list[str]:
        """The keys that are due, longest overdue first."""
        with self._lock:
            now = time.monotonic()
            return sorted((key for key, due_at in self._due_at.items() if due_at <= now), key=self._due_at.__getitem__)

    def wait(self, stop: StopSignal) -> None:
        """Block until a key is due or `wake` is set."""
        with self._lock:
            first = min(self._due_at.values(), default=None)
        stop.sleep(None if first is None else max(0.0, first - time.monotonic()), self._wake)
