"""Works: one to many clusters, and many to a few. The agents are simulated, and answer each order at once."""

import asyncio
import math
import secrets
import statistics
import time
from bisect import bisect
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvloop

from benchmarks.figures import Figure
from benchmarks.simulator import Link, Member, for_each, join_members, link_to
from registry.schema.agent import ClusterState
from registry.schema.work_protocol import MAX_WAIT_SECONDS, ORDERS_PATH, OUTCOMES_PATH
from testbed.leftovers import remove_scratch, scratch_directory
from testbed.registry import RegistryProcess

_ROOT = "/v1/namespaces/bench"
_PATIENCE_SECONDS = 120
_ANSWERS_TIMED = 200
_FEW = 10
_ROUNDS = 3
_STAGE_ENDS = (0.01, 0.1, 0.4)
"""How much of the fleet has the change after each of the first three stages."""
_WELL = {
    "applied": {"status": "True", "reason": "AppliedWorkComplete"},
    "available": {"status": "True", "reason": "Available"},
    "degraded": {"status": "False", "reason": "AsExpected"},
}


def run(scale: float) -> list[Figure]:
    many = max(_FEW, round(1000 * scale))
    return uvloop.run(_one_work(many)) + uvloop.run(_many_works(many, clusters=40)) + uvloop.run(_stages(many))


async def _one_work(clusters: int) -> list[Figure]:
    async with _fleet(clusters) as (link, members):
        await link.as_admin("PUT", f"{_ROOT}/placements/few", {"clusters": [each.name for each in members[:_FEW]]})
        started = time.monotonic()
        await link.as_admin("PUT", f"{_ROOT}/works/wide", work_of("all", secrets.token_hex(5000)))
        await _until_applied(link, works=1, clusters=clusters)
        seconds = time.monotonic() - started
        await link.as_admin("PUT", f"{_ROOT}/works/narrow", work_of("few", "narrow"))
        wide, narrow = await _answer_seconds(members[0], "wide", "narrow")
    return [
        Figure(f"One work of 10 kB acknowledged by {clusters:,} clusters", seconds, "s", "about 10 s for 1,000"),
        Figure(
            f"One acknowledgement for a work on {clusters:,} clusters, over one on {_FEW}",
            wide / narrow,
            "x",
            "about 1",
        ),
    ]


async def _many_works(works: int, clusters: int) -> list[Figure]:
    async with _fleet(clusters) as (link, _):
        started = time.monotonic()
        await for_each(range(works), lambda n: link.as_admin("PUT", f"{_ROOT}/works/w-{n}", work_of("all", str(n))), 16)
        await _until_applied(link, works, clusters)
        seconds = time.monotonic() - started
        await link.as_admin("PUT", f"{_ROOT}/works/w-0", work_of("all", "changed"))
        started = time.monotonic()
        while (await link.as_admin("GET", f"{_ROOT}/works/w-0?clusters=false"))["status"]["summary"][
            "applied"
        ] < clusters:
            await asyncio.sleep(0.01)
        one_more = time.monotonic() - started
    return [
        Figure(f"{works:,} works put and acknowledged by {clusters} clusters each", seconds, "s"),
        Figure("Then a change to one of them, acknowledged by all", one_more * 1000, "ms"),
    ]


async def _stages(clusters: int) -> list[Figure]:
    async with _fleet(clusters) as (link, members):
        ends = [math.ceil(clusters * end) + number for number, end in enumerate(_STAGE_ENDS)]

        async def label(number: int) -> None:
            labels = {"ring": str(bisect(ends, number))}
            await link.as_admin("PATCH", f"/v1/clusters/{members[number].name}", {"labels": labels})

        async def release(rollout: dict[str, Any]) -> float:
            started, path = time.monotonic(), f"{_ROOT}/works/web"
            work = await link.as_admin("PUT", path, work_of("all", secrets.token_hex(5000)) | {"rollout": rollout})
            while work["status"]["summary"]["available"] < clusters:
                await asyncio.sleep(0.02)
                work = await link.as_admin("GET", f"{path}?clusters=false")
            return time.monotonic() - started

        await for_each(range(clusters), label)
        await release({})
        stages = [{"name": f"ring-{ring}", "labelSelector": f"ring={ring}"} for ring in range(len(ends) + 1)]
        rounds = [(await release({}), await release({"stages": stages})) for _ in range(_ROUNDS)]
    plain, staged = map(statistics.median, zip(*rounds, strict=True))
    return [
        Figure(f"A rollout in four stages over {clusters:,} clusters", staged, "s"),
        Figure("The same, over a plain one", staged / plain, "x", "at most 2 for 1,000"),
    ]


@asynccontextmanager
async def _fleet(size: int) -> AsyncIterator[tuple[Link, list[Member]]]:
    """Members that each hold a long poll open, and a placement `all`."""
    directory = scratch_directory("delivery")
    try:
        with RegistryProcess(directory, lease_seconds=3600) as registry:
            async with link_to(registry, size + 64) as link, asyncio.timeout(_PATIENCE_SECONDS):
                members = await join_members(link, {f"c-{n:05}": ClusterState() for n in range(size)})
                await link.as_admin("PUT", f"{_ROOT}/placements/all", {})
                firsts = await asyncio.gather(*(member.call("GET", ORDERS_PATH) for member in members))
                async with asyncio.TaskGroup() as group:
                    agents = [group.create_task(_obey(*each)) for each in zip(members, firsts, strict=True)]
                    yield link, members
                    for agent in agents:
                        agent.cancel()
    finally:
        remove_scratch(directory)


async def _obey(member: Member, orders: Any) -> None:
    while True:
        params = {"cursor": orders["cursor"], "waitSeconds": MAX_WAIT_SECONDS}
        orders = await member.call("GET", ORDERS_PATH, params=params)
        if orders["items"]:
            await member.call("POST", OUTCOMES_PATH, {"items": [outcome_of(order) for order in orders["items"]]})


def outcome_of(order: Any, ready: int = 0) -> dict[str, Any]:
    manifests = (each["manifest"] for each in order["objects"])
    objects = [_WELL | {"kind": each["kind"], "name": each["metadata"]["name"]} for each in manifests]
    return (
        _WELL
        | {key: order[key] for key in ("namespace", "name", "version")}
        | {"objects": objects, "readyReplicas": ready}
    )


def work_of(placement: str, text: str) -> dict[str, Any]:
    pod = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "nginx:1.27"}]}}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": pod}
    manifests = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"text": text}},
    ]
    return {"placement": placement, "manifests": manifests}


async def _until_applied(link: Link, works: int, clusters: int) -> None:
    """In order, and without `clusters`, so that asking adds little to the load."""
    listed = await link.as_admin("GET", f"{_ROOT}/works?clusters=false&limit={works}")
    assert len(listed["items"]) == works
    for work in listed["items"]:
        while work["status"]["summary"]["applied"] < clusters:
            await asyncio.sleep(0.05)
            work = await link.as_admin("GET", f"{_ROOT}/works/{work['name']}?clusters=false")


async def _answer_seconds(member: Member, *works: str) -> list[float]:
    """The mean time for an answer that changes something, for each work in turn."""
    orders = {order["name"]: order for order in (await member.call("GET", ORDERS_PATH))["items"]}
    samples: dict[str, list[float]] = {work: [] for work in works}
    for work in works:
        for ready in range(1, _ANSWERS_TIMED + 1):
            started = time.monotonic()
            await member.call("POST", OUTCOMES_PATH, {"items": [outcome_of(orders[work], ready)]})
            samples[work].append(time.monotonic() - started)
    return [statistics.fmean(samples[work]) for work in works]
