"""One caller at a time does the most expensive things that the limits allow, while another keeps writing.

The registry runs under a cap on its memory. Delays are in its CPU seconds, so a busy machine does not lengthen them.
Each use lasts a few seconds, and ends with the revocation of its token.
"""

import asyncio
import resource
import time
from contextlib import suppress

import psutil
import uvloop

from benchmarks.figures import Figure
from benchmarks.noisy_uses import members, works  # noqa: F401 - importing them lists their uses
from benchmarks.noisy_uses.caller import USES, NoisyCaller, Use
from benchmarks.noisy_uses.fleet import waiting_pools
from benchmarks.simulator import Link, link_to
from benchmarks.workload import resident_mib, scratch_directory
from testbed.fleet import make_fleet
from testbed.registry import RegistryProcess

MEMORY_CAP_BYTES = 3 << 30
_FIRST_REPLY_SECONDS = 120
_PAUSE_SECONDS = 0.02
_POOL_TRIALS = 10
_MANIFEST = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe"}}


def run(scale: float) -> list[Figure]:
    with scratch_directory() as scratch, RegistryProcess(scratch, lease_seconds=3600) as registry:
        resource.prlimit(registry.pid, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2)
        figures = uvloop.run(_measure(registry, scale))
        if "MemoryError" in registry.output():
            raise MemoryError("the registry ran into its cap")
        return figures


async def _measure(registry: RegistryProcess, scale: float) -> list[Figure]:
    async with link_to(registry) as link:
        fleet = make_fleet(max(int(10_000 * scale), 200))
        await link.as_admin("POST", "/v1/clusters:import", {"items": fleet})
        figures = [Figure(f"Resident memory at rest, with {len(fleet):,} clusters", resident_mib(registry), "MiB")]
        for use in USES:
            figures += await _try(registry, link, use, [cluster["name"] for cluster in fleet])
        return figures + await _pools(registry, link, max(int(1000 * scale), 10))


async def _try(registry: RegistryProcess, link: Link, use: Use, clusters: list[str]) -> list[Figure]:
    process = psutil.Process(registry.pid)
    peak, delays = resident_mib(registry), [0.0]

    async def timed(method: str, path: str, body: dict[str, object] | None = None) -> None:
        before = sum(process.cpu_times()[:2])
        await link.as_admin(method, path, body)
        delays.append(sum(process.cpu_times()[:2]) - before)

    async def watch_memory() -> None:
        nonlocal peak
        while True:
            peak = max(peak, resident_mib(registry))
            await asyncio.sleep(_PAUSE_SECONDS)

    token = {"name": "noisy", "role": use.role, "clusterSets": use.cluster_sets}
    issued = await link.as_admin("POST", "/v1/tokens", token)
    async with link_to(registry, connections=2000) as own:
        caller = NoisyCaller(registry, own, issued["token"], clusters)
        load = await use.prepare(caller)
        sampling, noise = asyncio.create_task(watch_memory()), asyncio.ensure_future(load)
        started = time.monotonic()
        while not noise.done() and time.monotonic() - started < (
            use.seconds if caller.statuses[use.status] else _FIRST_REPLY_SECONDS
        ):
            await timed("PUT", "/v1/namespaces/quiet/scores/probe", {"values": {clusters[0]: len(delays)}})
            # Unlike a score, a work is checked on a thread, and threads too could all be taken.
            await timed("PUT", "/v1/namespaces/quiet/works/probe", {"placement": "none", "manifests": [_MANIFEST]})
            await asyncio.sleep(_PAUSE_SECONDS)
        await timed("DELETE", f"/v1/tokens/{issued['id']}")
        noise.cancel()
        sampling.cancel()
        with suppress(asyncio.CancelledError):
            await noise
        await caller.clean_up()
    # A use that is refused for a mistake would look harmless.
    if not caller.statuses[use.status] or caller.statuses.keys() - {use.status, 401, 429, 503}:
        raise RuntimeError(f"{use.name}: expected {use.status}, got {dict(caller.statuses)}: {caller.last_refusal!r}")
    return [
        Figure(f"{use.name}: peak memory", peak, "MiB"),
        Figure(f"{use.name}: longest other write or revocation", max(delays), "CPU s", use.target),
    ]


async def _pools(registry: RegistryProcess, link: Link, count: int) -> list[Figure]:
    """How soon the controller acts on one team's pool, before and after another has many that wait."""

    async def seconds_to_react() -> float:
        await waiting_pools(link, "quiet", 1)
        placement, pool = "/v1/namespaces/quiet/placements/batch", "/v1/namespaces/quiet/job-pools/p0?brief=true"
        started = time.monotonic()
        for trial in range(_POOL_TRIALS):
            missing = trial % 2 == 0
            await (link.as_admin("DELETE", placement) if missing else link.as_admin("PUT", placement, {}))
            while ("PlacementMissing" in str(await link.as_admin("GET", pool))) != missing:
                await asyncio.sleep(_PAUSE_SECONDS / 4)
        return (time.monotonic() - started) / _POOL_TRIALS

    async with asyncio.timeout(120):
        alone = await seconds_to_react()
        await waiting_pools(link, "noisy", count)
        ratio = await seconds_to_react() / alone
    return [Figure(f"A pool's reaction time beside {count:,} waiting pools of another team", ratio, "x", "about 1")]
