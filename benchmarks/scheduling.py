"""Standing placements over a large fleet: how soon those on a drained cluster have moved and are on the watch."""

import asyncio
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import orjson

from benchmarks.figures import Figure
from benchmarks.simulator import Link, for_each, link_to
from testbed.fleet import make_fleet
from testbed.registry import RegistryProcess

SIZE = 10_000
_PATIENCE_SECONDS = 60
_REQUESTS = {"cpu": "500m", "memory": "1Gi"}


def run(scale: float) -> list[Figure]:
    with tempfile.TemporaryDirectory() as directory, RegistryProcess(Path(directory)) as registry:
        return asyncio.run(_measure(registry, max(int(SIZE * scale), 200)))


def placement_spec(number: int) -> dict[str, Any]:
    """Half are a team's own, a quarter are divided over the whole fleet, and a quarter are spread over regions."""
    spec = {"labelSelector": "env=prod", "replicas": 10, "requests": _REQUESTS, "maxClusters": 3}
    if number % 2:
        return spec | {"labelSelector": f"team=team-{number // 2 % 100:02}"}
    return spec | {"spread": [{"by": "topology.kubernetes.io/region", "minGroups": 3}]} if number % 4 else spec


async def _measure(registry: RegistryProcess, size: int) -> list[Figure]:
    holders: dict[str, set[str]] = defaultdict(set)
    async with link_to(registry) as link:

        async def put(number: int) -> None:
            placement = await link.as_admin("PUT", f"/v1/namespaces/bench/placements/p{number}", placement_spec(number))
            for decision in placement["status"]["decisions"]:
                holders[decision["cluster"]].add(placement["name"])

        await link.as_admin("POST", "/v1/clusters:import", {"items": make_fleet(size)})
        started = time.perf_counter()
        await for_each(range(size), put)
        rate = size / (time.perf_counter() - started)
        busiest = max(holders, key=lambda cluster: len(holders[cluster]))
        seconds = await _drain(link, busiest, holders[busiest])
    fleet = f"{size:,} placements over {size:,} clusters"
    return [
        Figure(f"Standing placements created, {fleet}", rate, "/s"),
        Figure("Placements on the busiest cluster", len(holders[busiest]), "placements"),
        Figure("Drain of that cluster, until all of them have moved on the watch", seconds, "s", "about 1 s"),
    ]


async def _drain(link: Link, cluster: str, placements: set[str]) -> float:
    remaining = set(placements)
    headers = {"Authorization": f"Bearer {link.admin_token}"}
    async with (
        asyncio.timeout(_PATIENCE_SECONDS),
        link.session.get("/v1/watch?kind=Placement", headers=headers, raise_for_status=True) as watch,
    ):
        started = time.perf_counter()
        await link.as_admin("PATCH", f"/v1/clusters/{cluster}", {"taints": [{"key": "drain", "effect": "NoExecute"}]})
        async for line in watch.content:
            if line.startswith(b"data:"):
                placement = orjson.loads(line.removeprefix(b"data:"))["object"]
                if all(decision["cluster"] != cluster for decision in placement["status"]["decisions"]):
                    remaining.discard(placement["name"])
                if not remaining:
                    return time.perf_counter() - started
    raise RuntimeError(f"the watch ended with {len(remaining)} placements still on {cluster}")
