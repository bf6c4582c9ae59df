"""Heartbeats while the registry simulates the loss of a region, and of half of them, under 10,000 placements."""

import asyncio
import time
from collections import Counter

import orjson
import uvloop

from benchmarks.figures import Figure, percentile
from benchmarks.scheduling import SIZE, placement_spec
from benchmarks.simulator import Link, for_each, heartbeat_until, join_members, link_to
from benchmarks.workload import scratch_directory
from registry.schema.agent import ClusterState
from testbed.fleet import make_fleet
from testbed.registry import RegistryProcess

_REGION = "topology.kubernetes.io/region"
_IDLE_SECONDS = 2


def run(scale: float) -> list[Figure]:
    with scratch_directory() as scratch, RegistryProcess(scratch, lease_seconds=600) as registry:
        return uvloop.run(_measure(registry, max(int(SIZE * scale), 200)))


async def _measure(registry: RegistryProcess, size: int) -> list[Figure]:
    fleet = make_fleet(size)
    region_of = {cluster["name"]: cluster["labels"].get(_REGION) for cluster in fleet}
    used: Counter[str] = Counter()
    async with link_to(registry) as link:

        async def put(number: int) -> None:
            placement = await link.as_admin("PUT", f"/v1/namespaces/bench/placements/p{number}", placement_spec(number))
            used.update(filter(None, (region_of[each["cluster"]] for each in placement["status"]["decisions"])))

        await link.as_admin("POST", "/v1/clusters:import", {"items": fleet})
        await for_each(range(size), put)
        [member] = await join_members(link, {"beating": ClusterState()})
        idle = await heartbeat_until(asyncio.create_task(asyncio.sleep(_IDLE_SECONDS)), member)
        figures = [Figure("A heartbeat with nothing else going on, p99", percentile(idle, 99), "ms")]
        regions = [region for region, _ in used.most_common()]
        for what, lost in (("the busiest region", regions[:1]), ("half of the regions", regions[: len(regions) // 2])):
            simulating = asyncio.create_task(_simulate(link, f"{_REGION} in ({','.join(lost)})"))
            waits = await heartbeat_until(simulating, member)
            seconds, reply = simulating.result()
            preview = orjson.loads(reply)
            moved = len(preview["placements"]) + preview.get("unlisted", {}).get("placements", 0)
            figures += [
                Figure(f"Simulating the loss of {what}, {size:,} placements over {size:,} clusters", seconds, "s"),
                Figure(f"Placements that move without {what}", moved, "placements"),
                Figure(f"A heartbeat during the loss of {what}, p99", percentile(waits, 99), "ms"),
                Figure(f"The slowest heartbeat during the loss of {what}", max(waits), "ms"),
            ]
    return figures


async def _simulate(link: Link, lose: str) -> tuple[float, bytes]:
    """The reply is not parsed here, which would hold up this process's own heartbeats."""
    headers = {"Authorization": f"Bearer {link.admin_token}"}
    started = time.monotonic()
    async with link.session.post("/v1/placements:simulate", json={"lose": lose}, headers=headers) as response:
        response.raise_for_status()
        reply = await response.read()
    return time.monotonic() - started, reply
