"""Budgets that keep one caller from starving the rest. Each process keeps its own."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from registry.schema.errors import TooManyRequests

T = TypeVar("T")

MAX_WAITING_TURNS = 64
_CHEAP_SECONDS = 0.005
_SWEEP_AT = 4096


class Budgets:
    """A token bucket for each name, held as the time at which it will be full again."""

    def __init__(self, per_second: float, burst: float, now: Callable[[], float] = time.monotonic) -> None:
        self.per_second = per_second
        self._burst_seconds = burst / per_second
        self._now = now
        self._full_at: dict[str, float] = {}
        self._sweep_at = _SWEEP_AT

    def wait_seconds(self, name: str) -> float:
        """How long until this name is back within its budget; not positive if it is now."""
        return self._full_at.get(name, float("-inf")) - self._now() - self._burst_seconds

    def charge(self, name: str, amount: float = 1) -> None:
        now = self._now()
        self._full_at[name] = max(self._full_at.get(name, now), now) + amount / self.per_second
        if len(self._full_at) > self._sweep_at:
            self._full_at = {name: full_at for name, full_at in self._full_at.items() if full_at > now}
            self._sweep_at = max(_SWEEP_AT, 2 * len(self._full_at))

    def spend(self, name: str, what: str, amount: float = 1) -> None:
        if self.wait_seconds(name) > 0:
            raise TooManyRequests(f"too many {what}: the limit is {self.per_second:g} a second")
        self.charge(name, amount)


class Pacer:
    """Keeps a caller's expensive work to half of the event loop's time, so heartbeats get in between."""

    def __init__(self) -> None:
        self._busy = Budgets(per_second=0.5, burst=0.25)
        self._waiting: Counter[str] = Counter()

    async def run(self, actor: str, work: Callable[[], T]) -> T:
        # Requests that arrived together then do this step back to back, while its code is in the processor's cache.
        await asyncio.sleep(0)
        if self._busy.wait_seconds(actor) > 0:
            await self._wait_turn(actor)
        started = time.thread_time()
        try:
            return work()
        finally:
            if (spent := time.thread_time() - started) > _CHEAP_SECONDS:
                self._busy.charge(actor, spent)

    async def _wait_turn(self, actor: str) -> None:
        if self._waiting[actor] >= MAX_WAITING_TURNS:
            raise TooManyRequests(f"{MAX_WAITING_TURNS} expensive requests from this caller are already waiting")
        self._waiting[actor] += 1
        try:
            while (seconds := self._busy.wait_seconds(actor)) > 0:
                await asyncio.sleep(seconds)
        finally:
            self._waiting -= Counter([actor])
