"""The work queues that the placement, work and job pool controllers share, modelled on client-go's `workqueue`.

They hold keys, not events, and each key at most once, so a burst of changes to one object costs one reconcile. They are
for use on the event loop only. Callers pass in the time, so each controller can choose its clock.
"""

import asyncio

from sortedcontainers import SortedList

Priority = tuple[int, ...]


class PriorityQueue:
    """Keys that are ready to reconcile, lowest priority value first. A key added twice keeps the lower value."""

    def __init__(self) -> None:
        self._priorities: dict[str, Priority] = {}
        self._order: SortedList[tuple[Priority, str]] = SortedList()
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._priorities)

    def __contains__(self, key: str) -> bool:
        return key in self._priorities

    def add(self, key: str, priority: Priority) -> None:
        old = self._priorities.get(key)
        if old is None or priority < old:
            if old is not None:
                self._order.remove((old, key))
            self._priorities[key] = priority
            self._order.add((priority, key))
            self._filled.set()

    @property
    def first_priority(self) -> Priority:
        return self._order[0][0]

    @property
    def last_priority(self) -> Priority:
        return self._order[-1][0]

    def pop(self) -> str:
        _, key = self._order.pop(0)
        del self._priorities[key]
        return key

    async def wait(self) -> None:
        while not self._priorities:
            self._filled.clear()
            await self._filled.wait()


class DelayQueue:
    """Keys to reconcile at a given time, like client-go's `AddAfter`. Each key has at most one time."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}
        self._order: SortedList[tuple[float, str]] = SortedList()

    def has_due(self, now: float) -> bool:
        return bool(self._order) and self._order[0][0] <= now

    def is_due(self, key: str, now: float) -> bool:
        return key in self._times and self._times[key] <= now

    def set(self, key: str, time: float | None) -> None:
        """Replace the key's time. None removes the key."""
        if key in self._times:
            self._order.remove((self._times.pop(key), key))
        if time is not None:
            self._times[key] = time
            self._order.add((time, key))

    def add(self, key: str, time: float) -> None:
        """Make the key due at this time, unless it is due sooner already."""
        if key not in self._times or time < self._times[key]:
            self.set(key, time)

    def take_due(self, now: float) -> list[str]:
        due = []
        while self._order and self._order[0][0] <= now:
            _, key = self._order.pop(0)
            del self._times[key]
            due.append(key)
        return due


class Resync:
    """A periodic resync of a changing set of keys, a batch at a time. It starts over only if the revision has moved."""

    def __init__(self, keys: set[str], seconds: float, at_once: int, now: float) -> None:
        self._keys, self._seconds, self._at_once = keys, seconds, at_once
        self._next = now + seconds
        self._left: list[str] = []
        self._begun_at: int | None = None

    def take_due(self, now: float, revision: int) -> list[str]:
        if now < self._next:
            return []
        self._next = now + self._seconds
        if not self._left and revision != self._begun_at:
            self._left, self._begun_at = list(self._keys), revision
        due, self._left = self._left[: self._at_once], self._left[self._at_once :]
        return due
