"""Rate limits and fair queuing, which keep one caller from starving the others. Each process counts for itself."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from registry.schema.errors import TooManyRequests

T = TypeVar("T")

MAX_WAITING_TURNS = 64
_CHEAP_SECONDS = 0.005
_SLICE_SECONDS = 0.02
_SWEEP_AT = 4096


class TokenBuckets:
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
        """Charge the bucket, or raise a 429 if it is already empty."""
        if self.wait_seconds(name) > 0:
            raise TooManyRequests(f"too many {what}: the limit is {self.per_second:g} a second")
        self.charge(name, amount)


class RequestBudgets:
    """Request rates for each agent, and for each token's writes unless it is an owner's. 16 KiB count as a request."""

    def __init__(self) -> None:
        self.agents = TokenBuckets(per_second=100, burst=2000)
        self.team_writes = TokenBuckets(per_second=200, burst=4000)


class FairQueue:
    """Shares the event loop's CPU time among callers, in the spirit of API Priority and Fairness.

    Queries and lists run on the event loop, so without this one busy caller would delay everyone's heartbeats.
    """

    def __init__(self) -> None:
        self._busy = TokenBuckets(per_second=0.5, burst=0.25)
        self._spent_this_iteration: dict[str, float] = {}
        self._waiting: Counter[str] = Counter()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self, actor: str, work: Callable[[], T]) -> T:
        """Run `work`. A caller's expensive work gets half of the time, and its cheap work a slice of each iteration."""
        # Yielding once makes requests that arrived together run back to back, while the CPU's cache is warm.
        await asyncio.sleep(0)
        while self._spent_this_iteration.get(actor, 0) > _SLICE_SECONDS:
            await asyncio.sleep(0)
        if self._busy.wait_seconds(actor) > 0:
            with self._queued(actor):
                while (seconds := self._busy.wait_seconds(actor)) > 0:
                    await asyncio.sleep(seconds)
        started = time.thread_time()
        try:
            return work()
        finally:
            spent = time.thread_time() - started
            self._count(actor, spent)
            if spent > _CHEAP_SECONDS:
                self._busy.charge(actor, spent)

    async def interleave(self, actor: str, work: Callable[[], T]) -> T:
        """Like `run`, for watches: it yields to other callers, but never refuses or waits while the loop is idle."""
        while self._spent_this_iteration.get(actor, 0) > _SLICE_SECONDS:
            await asyncio.sleep(0)
        started = time.thread_time()
        try:
            return work()
        finally:
            self._count(actor, time.thread_time() - started)

    async def run_serially(self, actor: str, work: Callable[[], Awaitable[T]]) -> T:
        """Run one at a time for each caller. For work that holds a thread or much memory."""
        with self._queued(actor):
            async with self._locks.setdefault(actor, asyncio.Lock()):
                return await work()

    def _count(self, actor: str, seconds: float) -> None:
        if not self._spent_this_iteration:
            asyncio.get_running_loop().call_soon(self._spent_this_iteration.clear)
        self._spent_this_iteration[actor] = self._spent_this_iteration.get(actor, 0) + seconds

    @contextmanager
    def _queued(self, actor: str) -> Iterator[None]:
        if self._waiting[actor] >= MAX_WAITING_TURNS:
            raise TooManyRequests(f"{MAX_WAITING_TURNS} expensive requests from this caller are already waiting")
        self._waiting[actor] += 1
        try:
            yield
        finally:
            self._waiting -= Counter([actor])
