"""How one caller's work is kept from starving the others'. Work says what it cost, so nothing is timed."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from registry.identity import rates
from registry.identity.rates import MAX_WAITING_TURNS, Pacer
from registry.schema.errors import TooManyRequests


@pytest.fixture
def costing(monkeypatch):
    """Makes work that takes this much processor time. `costing.done` holds the time of each that ran."""

    def make(seconds):
        return lambda: make.done.append(seconds)

    make.done = []
    monkeypatch.setattr(rates, "time", SimpleNamespace(thread_time=lambda: sum(make.done), monotonic=time.monotonic))
    return make


@pytest.mark.parametrize("way", [Pacer.run, Pacer.interleave])
def test_a_flood_of_cheap_work_lets_another_caller_in(costing, way):
    async def scenario():
        pacer = Pacer()
        flood = asyncio.gather(*(way(pacer, "noisy", costing(0.004)) for _ in range(200)))
        await asyncio.sleep(0)
        ahead = await pacer.run("quiet", lambda: len(costing.done))
        await flood
        return ahead

    assert asyncio.run(scenario()) <= 12
    assert len(costing.done) == 200


def test_expensive_work_waits_and_is_then_refused_while_others_go_on(costing):
    async def scenario():
        pacer = Pacer()
        await pacer.run("noisy", costing(600))
        waiting = [asyncio.create_task(pacer.run("noisy", costing(1))) for _ in range(MAX_WAITING_TURNS)]
        await asyncio.sleep(0)
        with pytest.raises(TooManyRequests):
            await pacer.run("noisy", costing(1))
        await pacer.run("quiet", costing(2))
        assert not any(task.done() for task in waiting)

    asyncio.run(scenario())
    assert costing.done == [600, 2]


def test_a_callers_heavy_work_is_done_one_at_a_time():
    async def scenario():
        pacer, started, release = Pacer(), [], asyncio.Event()

        async def work():
            started.append(True)
            await release.wait()

        queue = asyncio.gather(*(pacer.singly("noisy", work) for _ in range(MAX_WAITING_TURNS)))
        await pacer.singly("quiet", lambda: asyncio.sleep(0))
        with pytest.raises(TooManyRequests):
            await pacer.singly("noisy", work)
        assert len(started) == 1
        release.set()
        await queue
        assert len(started) == MAX_WAITING_TURNS

    asyncio.run(scenario())
