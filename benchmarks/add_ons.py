"""100 works on each of 10,000 members, which fetch them and report their status, and heartbeat all the while."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import Any

import uvloop

from benchmarks.delivery import outcome_of, work_of
from benchmarks.enrolment import enrol
from benchmarks.figures import Figure, percentile
from benchmarks.heartbeats import heartbeat_pool
from benchmarks.simulator import Link, Member, for_each, link_to
from benchmarks.workload import resident_mib, scratch_directory
from registry.schema.work_protocol import ORDERS_PATH, OUTCOMES_PATH
from testbed.fleet import make_fleet
from testbed.registry import RegistryProcess

_WORKS = 100
_NAMESPACES = 5
_LEASE_SECONDS = 120
_HEARTBEATS_AT_ONCE = 32
_REPORTS_AT_ONCE = 4


def run(scale: float) -> list[Figure]:
    fleet: list[dict[str, Any]] = [cluster | {"taints": []} for cluster in make_fleet(max(round(10_000 * scale), 200))]
    with scratch_directory() as scratch, RegistryProcess(scratch, lease_seconds=_LEASE_SECONDS) as registry:
        return uvloop.run(_measure(registry, fleet))


async def _measure(registry: RegistryProcess, fleet: Sequence[dict[str, Any]]) -> list[Figure]:
    async with link_to(registry) as link:
        registry.stop()
        members = [Member(link, cluster["name"]) for cluster in fleet]
        await enrol(registry.data_dir, fleet, members)
        gc.freeze()  # Or this process's own pauses would be measured as the registry's.
        registry.start()
        empty, started, delays = resident_mib(registry), time.monotonic(), list[float]()
        async with heartbeat_pool(registry, _HEARTBEATS_AT_ONCE) as send, asyncio.TaskGroup() as tasks:
            heartbeats = tasks.create_task(_heartbeat(send, members, delays))
            await _issue(link, len(members))
            issued, issued_at = resident_mib(registry), time.monotonic()
            await for_each(members, _report, _REPORTS_AT_ONCE)
            await _until_all(link, "available", len(members))
            heartbeats.cancel()
        reported, assignments = resident_mib(registry), _WORKS * len(members)
    return [
        Figure(f"{assignments:,} assignments issued", issued_at - started, "s"),
        Figure("Then fetched and reported on", time.monotonic() - issued_at, "s"),
        Figure("Resident memory", reported, "MiB", "under 1,536 for a million"),
        Figure("For each assignment", (issued - empty) * 2**20 / assignments, "bytes"),
        Figure("For each assignment with its status", (reported - empty) * 2**20 / assignments, "bytes"),
        Figure("A heartbeat's delay, p99", percentile(delays, 99), "s"),
        Figure("A heartbeat's delay, longest", max(delays), "s", f"well under the lease of {_LEASE_SECONDS}"),
    ]


async def _issue(link: Link, clusters: int) -> None:
    for number in range(_WORKS):
        root = f"/v1/namespaces/add-ons-{number % _NAMESPACES}"
        if number < _NAMESPACES:
            await link.as_admin("PUT", f"{root}/placements/all", {})
        await link.as_admin("PUT", f"{root}/works/w-{number}", work_of("all", str(number)))
    await _until_all(link, "updated", clusters)


async def _until_all(link: Link, counter: str, clusters: int) -> None:
    while True:
        works = (await link.as_admin("GET", "/v1/works?clusters=false"))["items"]
        if [work["status"]["summary"][counter] for work in works] == [clusters] * _WORKS:
            return
        await asyncio.sleep(0.5)


async def _report(member: Member) -> None:
    orders = (await member.call("GET", ORDERS_PATH))["items"]
    await member.call("POST", OUTCOMES_PATH, {"items": list(map(outcome_of, orders))})


async def _heartbeat(send: Callable[[Member], Awaitable[None]], members: Sequence[Member], delays: list[float]) -> None:
    """Four times a lease from each member. Notes how long after it was due each one was answered."""
    started, interval = time.monotonic(), _LEASE_SECONDS / 4 / len(members)

    async def when_due(turn: int) -> None:
        due = started + turn * interval
        await asyncio.sleep(due - time.monotonic())
        await send(members[turn % len(members)])
        delays.append(time.monotonic() - due)

    await for_each(count(), when_due, _HEARTBEATS_AT_ONCE)
