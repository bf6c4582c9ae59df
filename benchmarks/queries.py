"""The registry against a hub, at 10,000 clusters: lists, placement queries, heartbeats and memory."""

import asyncio
import itertools
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure
from benchmarks.hub import measure_hub
from benchmarks.simulator import Link, join_members, link_to
from benchmarks.workload import Q1, Q2, resident_mib, scratch_directory, variations
from benchmarks.wrk import Call, requests_per_second
from registry.schema.agent import ClusterState
from testbed.fleet import make_fleet
from testbed.postgres import Postgres
from testbed.registry import RegistryProcess

CHANGES_PER_SECOND = 100
_SECONDS = 8
_HEARTBEATING_MEMBERS = 1000


def run(scale: float, *, postgres: bool = False) -> list[Figure]:
    fleet = make_fleet(int(10_000 * scale))
    with scratch_directory() as scratch:
        hub = measure_hub(fleet, _SECONDS, scratch)
        with RegistryProcess(scratch, lease_seconds=600) as registry:
            ours = asyncio.run(measure_registry(registry, fleet, scratch))
        on_postgres = _measure_on_postgres(fleet, scratch, hub.lists_per_second) if postgres else []
    return [
        Figure("Hub: list `team=team-NN`", hub.lists_per_second, "/s"),
        Figure("Hub: Lease patches", hub.lease_patches_per_second, "/s"),
        Figure("Hub: resident memory", hub.resident_mib, "MiB"),
        *(Figure(f"Registry: {name}", value, "MiB" if name == "memory" else "/s") for name, value in ours.items()),
        Figure("List, to the hub's", ours["list"] / hub.lists_per_second, "x", "at least 20"),
        Figure("Q1, to the hub's list", ours["Q1"] / hub.lists_per_second, "x", "at least 15"),
        Figure("Q2, to the hub's list", ours["Q2"] / hub.lists_per_second, "x", "at least 12"),
        Figure("Heartbeats, to Lease patches", ours["heartbeats"] / hub.lease_patches_per_second, "x", "at least 3"),
        Figure("Memory, to the hub's", ours["memory"] / hub.resident_mib, "x", "at most 0.33"),
        *on_postgres,
    ]


def _measure_on_postgres(fleet: Sequence[dict[str, Any]], scratch: Path, hub_lists: float) -> list[Figure]:
    figures = []
    with Postgres(durable=True) as server:
        for workers in (1, 2):
            directory, setup = scratch / f"postgres-{workers}", f"PostgreSQL, --workers={workers}"
            directory.mkdir()
            url, flags = server.create_database(), [f"--workers={workers}"]
            with RegistryProcess(directory, lease_seconds=600, database_url=url, flags=flags) as registry:
                # The first worker that is ready would otherwise get every connection.
                all_serve = f"cluster_registry_replicas {workers}.0"
                registry.wait_until(lambda: all_serve in registry.http.get("/metrics").text, setup)  # noqa: B023
                rates = asyncio.run(_measure_reads(registry, fleet, directory))
            figures.append(Figure(f"{setup}: changes meanwhile", rates.pop("changes meanwhile"), "/s"))
            figures += (
                Figure(f"{setup}: {name}, to the hub's list", rate / hub_lists, "x") for name, rate in rates.items()
            )
    return figures


async def measure_registry(
    registry: RegistryProcess, fleet: Sequence[dict[str, Any]], scratch: Path
) -> dict[str, float]:
    rates = await _measure_reads(registry, fleet, scratch)
    rates["memory"] = resident_mib(registry)
    async with link_to(registry) as link:
        members = await join_members(link, {f"m{number}": ClusterState() for number in range(_HEARTBEATING_MEMBERS)})
        heartbeats = [Call("POST", "/v1/agent/heartbeat", member.access_token) for member in members]
        rates["heartbeats"] = await asyncio.to_thread(requests_per_second, registry.url, heartbeats, _SECONDS, scratch)
    return rates


async def _measure_reads(registry: RegistryProcess, fleet: Sequence[dict[str, Any]], scratch: Path) -> dict[str, float]:
    async with link_to(registry) as link:
        await link.as_admin("POST", "/v1/clusters:import", {"items": fleet})
        token = (await link.as_admin("POST", "/v1/tokens", {"name": "bench", "role": "viewer"}))["token"]
        work = {
            "list": [Call("GET", f"/v1/clusters?labelSelector=team%3Dteam-{team:02}", token) for team in range(100)],
            "Q1": [Call("POST", "/v1/placements:query", token, json.dumps(query)) for query in variations(Q1)],
            "Q2": [Call("POST", "/v1/placements:query", token, json.dumps(query)) for query in variations(Q2)],
        }
        rates = {}
        churn = _Churn(link, fleet)
        started = time.monotonic()
        churning = asyncio.create_task(churn.run())
        for name, calls in work.items():
            rates[name] = await asyncio.to_thread(requests_per_second, registry.url, calls, _SECONDS, scratch)
        rates["changes meanwhile"] = churn.done / (time.monotonic() - started)
        churn.stopped = True
        await churning
        return rates


class _Churn:
    """Changes one cluster's free resources at a time, on a schedule that does not wait for the replies."""

    def __init__(self, link: Link, fleet: Sequence[dict[str, Any]]) -> None:
        self._link = link
        self._fleet = fleet
        self.done = 0
        self.stopped = False

    async def run(self) -> None:
        started = time.monotonic()
        async with asyncio.TaskGroup() as changes:
            for turn in itertools.takewhile(lambda _: not self.stopped, itertools.count()):
                await asyncio.sleep(started + turn / CHANGES_PER_SECOND - time.monotonic())
                changes.create_task(self._change(turn))

    async def _change(self, turn: int) -> None:
        cluster = self._fleet[turn * 7919 % len(self._fleet)]
        resources = cluster["resources"] | {"available": cluster["resources"]["available"] | {"cpu": f"{9000 + turn}m"}}
        item = {"name": cluster["name"], "resources": resources}
        result = await self._link.as_admin("POST", "/v1/clusters:import", {"items": [item]})
        self.done += result["updated"]
