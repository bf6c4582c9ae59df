"""Rate limits and fair queuing, which keep one caller from starving the others. Each process counts for itself."""

import asyncio
import time
import types
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from registry.schema.errors import TooManyRequests
from registry.schema.limits import KIB, MIB

T = TypeVar("T")

MAX_WAITING_TURNS = 64
MAX_OPEN_REQUESTS = 1024
MAX_OPEN_AGENT_REQUESTS = 64
AUDIT_BYTES = 512 * MIB
"""What one caller may add to the audit trail at once, and again in each period of retention."""
_CHEAP_SECONDS = 0.005
_SLICE_SECONDS = 0.02
_LONG_STEP_SECONDS = 0.01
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


class ByteBudget:
    """Memory that is held for callers. One with any room may take any amount, so the last may go past a limit."""

    def __init__(self, per_caller: int, in_all: int) -> None:
        self.per_caller = per_caller
        self.in_all = in_all
        self.total = 0
        self._held: dict[str, int] = {}
        self._released = asyncio.Event()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def held_by(self, actor: str) -> int:
        return self._held.get(actor, 0)

    def has_room(self, actor: str, *, times: int = 1) -> bool:
        return self.held_by(actor) < times * self.per_caller and self.total < times * self.in_all

    def add(self, actor: str, size: int) -> None:
        """A negative size gives bytes back."""
        self.total += size
        if held := self._held.pop(actor, 0) + size:
            self._held[actor] = held
        if size < 0:
            self._released.set()

    @contextmanager
    def holding(self, actor: str, size: int) -> Iterator[None]:
        self.add(actor, size)
        try:
            yield
        finally:
            self.add(actor, -size)

    async def wait_for_room(self, actor: str) -> None:
        while not self.has_room(actor):
            self._released.clear()
            await self._released.wait()

    @asynccontextmanager
    async def turn(self, actor: str) -> AsyncIterator[None]:
        """Wait for room, for work whose size is known only afterwards. Each caller does one such piece at a time."""
        async with self._turns.setdefault(actor, asyncio.Lock()):
            await self.wait_for_room(actor)
            yield


class RequestBudgets:
    """What one caller may take of a process. An owner has no rates. 16 KiB of body count as a request."""

    def __init__(self, audit_seconds: float) -> None:
        self.agents = TokenBuckets(per_second=100, burst=2000)
        self.team_writes = TokenBuckets(per_second=200, burst=4000)
        self.agent_log = TokenBuckets(per_second=128 * KIB, burst=64 * MIB)
        self.team_log = TokenBuckets(per_second=256 * KIB, burst=128 * MIB)
        self.audit = TokenBuckets(per_second=AUDIT_BYTES / audit_seconds, burst=AUDIT_BYTES)
        self.bodies = ByteBudget(per_caller=4 * MIB, in_all=64 * MIB)
        """Of requests that have not been answered. Parsed, they take ten times as much or more."""
        self.replies = ByteBudget(per_caller=32 * MIB, in_all=128 * MIB)
        """What has been built for a client and not yet taken by it."""
        self._open: dict[str, int] = {}

    def begin_request(self, actor: str, *, is_agent: bool) -> None:
        count = self._open.get(actor, 0)
        if count >= (MAX_OPEN_AGENT_REQUESTS if is_agent else MAX_OPEN_REQUESTS):
            raise TooManyRequests(f"{count} requests from this caller are already being served")
        self._open[actor] = count + 1

    def end_request(self, actor: str) -> None:
        if count := self._open.pop(actor) - 1:
            self._open[actor] = count


class FairQueue:
    """Shares the event loop's CPU time among callers, in the spirit of API Priority and Fairness.

    Queries and lists run on the event loop, so without this one busy caller would delay everyone's heartbeats.
    """

    def __init__(self) -> None:
        self._busy = TokenBuckets(per_second=0.5, burst=0.25)
        self._spent_this_iteration: dict[str, float] = {}
        self._counted_seconds = 0.0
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
        started, started_at = time.thread_time(), time.monotonic()
        try:
            return work()
        finally:
            spent = time.thread_time() - started
            self._count(actor, spent)
            if spent > _CHEAP_SECONDS:
                # With a small share of a core, the work holds the loop for much longer than its CPU time.
                self._busy.charge(actor, max(spent, time.monotonic() - started_at))

    async def interleave(self, actor: str, work: Callable[[], T]) -> T:
        """Like `run`, for watches: it yields to other callers, but never refuses or waits while the loop is idle."""
        while self._spent_this_iteration.get(actor, 0) > _SLICE_SECONDS:
            await asyncio.sleep(0)
        started = time.thread_time()
        try:
            return work()
        finally:
            self._count(actor, time.thread_time() - started)

    @types.coroutine
    def pace(self, actor: str, handler: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        """Await a whole handler, treating each stretch between two of its awaits as one piece of work. Never refuses.

        So no route has to know that it is expensive: a thousand reads of one large object are spread out like lists.
        """
        resume: Callable[[Any], Any] = handler.send
        value: Any = None
        while True:
            try:
                while self._spent_this_iteration.get(actor, 0) > _SLICE_SECONDS or self._busy.wait_seconds(actor) > 0:
                    yield from asyncio.sleep(self._busy.wait_seconds(actor)).__await__()
            except BaseException as error:
                resume, value = handler.throw, error
            started, started_at, counted = time.thread_time(), time.monotonic(), self._counted_seconds
            try:
                awaited = resume(value)
            except StopIteration as finished:
                result: T = finished.value
                return result
            finally:
                spent = time.thread_time() - started - (self._counted_seconds - counted)  # `run` counts its own.
                self._count(actor, spent)
                if spent > _LONG_STEP_SECONDS:
                    self._busy.charge(actor, max(spent, time.monotonic() - started_at))
                value = None
            try:
                resume, value = handler.send, (yield awaited)
            except BaseException as error:
                resume, value = handler.throw, error

    async def run_serially(self, actor: str, work: Callable[[], Awaitable[T]]) -> T:
        """Run one at a time for each caller. For work that holds a thread or much memory."""
        with self._queued(actor):
            async with self._locks.setdefault(actor, asyncio.Lock()):
                return await work()

    async def in_thread(self, actor: str, work: Callable[[], T]) -> T:
        """Each caller gets one thread at a time, since the pool has few. Never refuses."""
        async with self._locks.setdefault(f"thread of {actor}", asyncio.Lock()):
            return await asyncio.to_thread(work)

    def _count(self, actor: str, seconds: float) -> None:
        self._counted_seconds += seconds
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
