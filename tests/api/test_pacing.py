"""How one caller's work is kept from starving the others'. Work says what it cost, so nothing is timed."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from registry.fleet import rate_limits
from registry.fleet.rate_limits import MAX_WAITING_TURNS, FairQueue
from registry.schema.errors import TooManyRequests


@pytest.fixture
def costing(monkeypatch):
    """Makes work that takes this much processor time. `costing.done` holds the time of each that ran."""

    def make(seconds):
        return lambda: make.done.append(seconds)

    make.done = []
    monkeypatch.setattr(
        rate_limits, "time", SimpleNamespace(thread_time=lambda: sum(make.done), monotonic=time.monotonic)
    )
    return make


async def as_a_handler(fair_queue, actor, work):
    async def handler():
        await asyncio.sleep(0)
        return work()

    return await fair_queue.pace(actor, handler())


def test_a_paced_handler_waits_after_long_work_and_still_gets_errors_and_cancellation(costing):
    async def failing():
        future = asyncio.get_running_loop().create_future()
        future.get_loop().call_soon(future.set_exception, KeyError())
        with pytest.raises(KeyError):
            await future
        return "caught"

    async def scenario():
        fair_queue = FairQueue()
        assert await fair_queue.pace("noisy", failing()) == "caught"
        await as_a_handler(fair_queue, "noisy", costing(600))
        waiting = asyncio.create_task(as_a_handler(fair_queue, "noisy", costing(1)))
        await as_a_handler(fair_queue, "quiet", costing(0))
        await as_a_handler(fair_queue, "quiet", costing(0))
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    asyncio.run(scenario())
    assert costing.done == [600, 0, 0]


@pytest.mark.parametrize("way", [FairQueue.run, FairQueue.interleave, as_a_handler])
def test_a_flood_of_cheap_work_lets_another_caller_in(costing, way):
    async def scenario():
        fair_queue = FairQueue()
        flood = asyncio.gather(*(way(fair_queue, "noisy", costing(0.004)) for _ in range(200)))
        await asyncio.sleep(0)
        ahead = await fair_queue.run("quiet", lambda: len(costing.done))
        await flood
        return ahead

    assert asyncio.run(scenario()) <= 12
    assert len(costing.done) == 200


def test_expensive_work_waits_and_is_then_refused_while_others_go_on(costing):
    async def scenario():
        fair_queue = FairQueue()
        await fair_queue.run("noisy", costing(600))
        waiting = [asyncio.create_task(fair_queue.run("noisy", costing(1))) for _ in range(MAX_WAITING_TURNS)]
        await asyncio.sleep(0)
        with pytest.raises(TooManyRequests):
            await fair_queue.run("noisy", costing(1))
        await fair_queue.run("quiet", costing(2))
        assert not any(task.done() for task in waiting)

    asyncio.run(scenario())
    assert costing.done == [600, 2]


def test_a_callers_heavy_work_is_done_one_at_a_time():
    async def scenario():
        fair_queue, started, release = FairQueue(), [], asyncio.Event()

        async def work():
            started.append(True)
            await release.wait()

        queue = asyncio.gather(*(fair_queue.run_serially("noisy", work) for _ in range(MAX_WAITING_TURNS)))
        await fair_queue.run_serially("quiet", lambda: asyncio.sleep(0))
        with pytest.raises(TooManyRequests):
            await fair_queue.run_serially("noisy", work)
        assert len(started) == 1
        release.set()
        await queue
        assert len(started) == MAX_WAITING_TURNS

    asyncio.run(scenario())


def test_work_that_held_the_loop_for_long_counts_in_full_on_a_starved_processor(costing):
    async def scenario():
        fair_queue = FairQueue()
        rate_limits.time.monotonic = lambda: 600 * len(costing.done)
        await fair_queue.run("noisy", costing(0.01))
        waiting = asyncio.create_task(fair_queue.run("noisy", costing(1)))
        await fair_queue.run("quiet", costing(0))
        await asyncio.sleep(0)
        assert not waiting.done()

    asyncio.run(scenario())
