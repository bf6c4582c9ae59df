"""100,000 members on a 120 s lease for five minutes, 1% of them reporting a change each minute; then a restart."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import uvloop

from benchmarks.enrolment import enrol, state_of
from benchmarks.figures import Figure, percentile
from benchmarks.heartbeats import heartbeat_pool
from benchmarks.simulator import Link, Member, for_each, link_to
from benchmarks.workload import Q1, resident_mib, scratch_directory, variations
from testbed.fleet import make_fleet
from testbed.registry import RegistryProcess

_LEASE_SECONDS = 120
_MINUTES = 5
_AT_ONCE = 64
_QUERIES_PER_SECOND = 2


def run(scale: float) -> list[Figure]:
    with scratch_directory() as scratch, RegistryProcess(scratch, lease_seconds=_LEASE_SECONDS) as registry:
        return uvloop.run(_measure(registry, make_fleet(int(100_000 * scale)), 60 * _MINUTES * scale))


async def _measure(registry: RegistryProcess, fleet: Sequence[dict[str, Any]], seconds: float) -> list[Figure]:
    async with link_to(registry, _AT_ONCE) as link, link_to(registry, 4) as consumer:
        registry.stop()
        members = [Member(link, cluster["name"]) for cluster in fleet]
        await enrol(registry.data_dir, fleet, members)
        gc.collect()
        gc.freeze()  # Or this process's own pauses would be measured as the registry's.
        registry.start()
        first_revision = await _revision(consumer)
        queries, latencies = variations(Q1), []

        async def ask(turn: int) -> None:
            started = time.perf_counter()
            await consumer.as_admin("POST", "/v1/placements:query", queries[turn % len(queries)])
            latencies.append(1000 * (time.perf_counter() - started))

        async def report(turn: int) -> None:
            number = turn * 7919 % len(members)
            await members[number].report(state_of(fleet[number], change=turn + 1))

        rate = 4 * len(members) / _LEASE_SECONDS
        async with heartbeat_pool(registry, _AT_ONCE) as heartbeat:
            started = time.monotonic()
            heartbeats, reports, _ = await asyncio.gather(
                _at_rate(rate, seconds, lambda turn: heartbeat(members[turn % len(members)])),
                _at_rate(len(members) / 100 / 60, seconds, report),
                _at_rate(_QUERIES_PER_SECOND, seconds, ask),
            )
        elapsed = time.monotonic() - started
        # A report is two changes, so any more would be a change of health, even one that has since been undone.
        health_changes = await _revision(consumer) - first_revision - 2 * reports
        memory = resident_mib(registry)
    registry.stop()
    started = time.monotonic()
    registry.start()
    return [
        Figure("Heartbeats", heartbeats / elapsed, "/s", f"{rate:,.0f}"),
        Figure("Changes of health", health_changes, "", "none"),
        Figure("Resident memory", memory, "MiB", "under 2,048"),
        Figure("Q1 meanwhile, median", percentile(latencies, 50), "ms"),
        Figure("Q1 meanwhile, p99", percentile(latencies, 99), "ms"),
        Figure("Restart until ready", time.monotonic() - started, "s", "about 15"),
    ]


async def _at_rate(per_second: float, seconds: float, work: Callable[[int], Awaitable[None]]) -> int:
    started, count = time.monotonic(), int(per_second * seconds)

    async def when_due(turn: int) -> None:
        if (early := started + turn / per_second - time.monotonic()) > 0:
            await asyncio.sleep(early)
        await work(turn)

    await for_each(range(count), when_due, _AT_ONCE)
    return count


async def _revision(link: Link) -> int:
    return int((await link.as_admin("GET", "/v1/clustersets"))["revision"])
