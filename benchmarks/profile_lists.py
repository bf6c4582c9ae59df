"""Heartbeats while a client lists 10,000 ClusterProfiles in one reply, over and over."""

import asyncio
import time

import uvloop

from benchmarks.figures import Figure, percentile
from benchmarks.simulator import Link, heartbeat_until, join_members, link_to
from benchmarks.workload import scratch_directory
from registry.schema.agent import ClusterState
from registry.schema.multicluster import API_VERSION
from testbed.fleet import make_fleet
from testbed.registry import RegistryProcess

_LISTS = 5


def run(scale: float) -> list[Figure]:
    with scratch_directory() as scratch, RegistryProcess(scratch, lease_seconds=600) as registry:
        return uvloop.run(_measure(registry, int(10_000 * scale)))


async def _measure(registry: RegistryProcess, size: int) -> list[Figure]:
    async with link_to(registry) as link:
        await link.as_admin("POST", "/v1/clusters:import", {"items": make_fleet(size, 1)})
        [member] = await join_members(link, {"beating": ClusterState()})
        listing = asyncio.create_task(_list_repeatedly(link))
        waits = await heartbeat_until(listing, member)
    list_ms = percentile(listing.result(), 50)
    return [
        Figure(f"Listing {size:,} ClusterProfiles, median", list_ms, "ms"),
        Figure("A heartbeat meanwhile, p99", percentile(waits, 99), "ms"),
        Figure("The slowest heartbeat, as a share of one list", 100 * max(waits) / list_ms, "%"),
    ]


async def _list_repeatedly(link: Link) -> list[float]:
    headers = {"Authorization": f"Bearer {link.admin_token}"}
    times = []
    for _ in range(_LISTS):
        started = time.monotonic()
        # Not parsed, which would hold up this process's own heartbeats.
        async with link.session.get(f"/apis/{API_VERSION}/clusterprofiles", headers=headers) as response:
            response.raise_for_status()
            async for _chunk in response.content.iter_any():
                pass
        times.append(1000 * (time.monotonic() - started))
    return times
