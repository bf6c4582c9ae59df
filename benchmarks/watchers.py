"""1,000 watchers while the fleet changes ten times a second, and what a direct connection costs."""

import asyncio
import time

import uvloop

from benchmarks.figures import Figure, percentile
from benchmarks.simulator import Link, link_to
from benchmarks.workload import resident_mib, scratch_directory
from testbed.registry import RegistryProcess

_CHANGES = 100
_CHANGES_PER_SECOND = 10


def run(scale: float) -> list[Figure]:
    with scratch_directory() as scratch, RegistryProcess(scratch) as registry:
        return uvloop.run(_measure(registry, int(1000 * scale)))


async def _measure(registry: RegistryProcess, watchers: int) -> list[Figure]:
    async with link_to(registry, watchers + 1) as link:
        since = (await link.as_admin("POST", "/v1/clusters:import", {"items": [{"name": "a"}]}))["revision"]
        before = resident_mib(registry)
        await asyncio.gather(*(link.call("GET", "/healthz") for _ in range(watchers)))
        connection_kib = (resident_mib(registry) - before) * 1024 / watchers

        opened = asyncio.Barrier(watchers + 1)
        sent_at = {}
        async with asyncio.timeout(120), asyncio.TaskGroup() as tasks:
            watching = [tasks.create_task(_watch(link, since, opened)) for _ in range(watchers)]
            await opened.wait()
            for number in range(_CHANGES):
                started = time.monotonic()
                cluster = await link.as_admin("PATCH", "/v1/clusters/a", {"labels": {"change": str(number)}})
                sent_at[cluster["revision"]] = started
                await asyncio.sleep(started + 1 / _CHANGES_PER_SECOND - time.monotonic())
    received = [task.result() for task in watching]
    delays = [1000 * (at - sent_at[revision]) for events in received for revision, at in events]
    complete = sum([revision for revision, _ in events] == list(sent_at) for events in received)
    return [
        Figure("Watchers that got every event, once and in order", complete, f"of {watchers:,}", "all"),
        Figure("From sending a change to a watcher's event, median", percentile(delays, 50), "ms"),
        Figure("The same, p99", percentile(delays, 99), "ms"),
        Figure("Memory for each direct TLS connection", connection_kib, "KiB"),
    ]


async def _watch(link: Link, since: int, opened: asyncio.Barrier) -> list[tuple[int, float]]:
    events: list[tuple[int, float]] = []
    headers = {"Authorization": f"Bearer {link.admin_token}"}
    async with link.session.get("/v1/watch", params={"since": since}, headers=headers) as response:
        await opened.wait()
        async for line in response.content:
            if line.startswith(b"id: "):
                events.append((int(line[4:]), time.monotonic()))
                if len(events) == _CHANGES:
                    break
    return events
