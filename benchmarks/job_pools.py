"""A pool of 100,000 jobs on 40 clusters, whose simulated agents finish each job as soon as it starts."""

import asyncio
import time
from collections import Counter

import uvloop

from benchmarks.figures import Figure
from benchmarks.simulator import Link, Member, join_members, link_to
from benchmarks.workload import resident_mib, scratch_directory
from registry.schema.agent import ClusterState
from registry.schema.job_protocol import NEWS_PATH, SYNC_PATH, JobOrders, JobSync, PoolReport
from testbed.registry import RegistryProcess

_CLUSTERS = 40
_ROOM = ClusterState.model_validate({"resources": {"available": {"cpu": "64", "pods": "110"}}})
_ROUND_SECONDS = 0.05  # As the agent rests between rounds.
_POOL = "/v1/namespaces/lab/job-pools/sweep"
_CONTAINER = {"name": "main", "image": "solver:1", "resources": {"requests": {"cpu": "1"}}}
_TEMPLATE = {"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [_CONTAINER]}}}}


def run(scale: float) -> list[Figure]:
    with scratch_directory() as scratch, RegistryProcess(scratch, lease_seconds=3600) as registry:
        return uvloop.run(_measure(registry, max(int(100_000 * scale), 1)))


async def _measure(registry: RegistryProcess, count: int) -> list[Figure]:
    async with link_to(registry) as link:
        members = await join_members(link, {f"cluster-{number}": _ROOM for number in range(_CLUSTERS)})
        placement = await link.as_admin("PUT", "/v1/namespaces/lab/placements/batch", {})
        starts: Counter[int] = Counter()
        memory, began = resident_mib(registry), time.monotonic()
        async with asyncio.timeout(300), asyncio.TaskGroup() as tasks:
            agents = [tasks.create_task(_act_as_agent(member, starts)) for member in members]
            await link.as_admin("PUT", _POOL, {"placement": "batch", "count": count, "template": _TEMPLATE})
            revision = await _until_succeeded(link)
            seconds = time.monotonic() - began
            for agent in agents:
                agent.cancel()
    once = sum(starts[index] == 1 for index in range(count))
    return [
        Figure(f"A pool of {count:,} jobs on {_CLUSTERS} clusters, from PUT to Succeeded", seconds, "s"),
        Figure("Jobs dispatched and recorded", count / seconds, "/s"),
        Figure("Indexes started exactly once", once, f"of {count:,}", "all"),
        Figure("Changes stored for each 1,000 jobs", 1000 * (revision - placement["revision"]) / count, "changes"),
        Figure("Growth of the registry's memory", resident_mib(registry) - memory, "MiB"),
    ]


async def _until_succeeded(link: Link) -> int:
    while (pool := await link.as_admin("GET", f"{_POOL}?brief=true"))["status"]["phase"] != "Succeeded":
        await asyncio.sleep(0.1)
    return int(pool["revision"])


async def _act_as_agent(member: Member, starts: Counter[int]) -> None:
    reports: list[PoolReport] = []
    while True:
        orders = JobOrders.model_validate(await member.call("POST", SYNC_PATH, JobSync(pools=reports)))
        reports = []
        for order in orders.pools:
            starts.update(job.number for job in order.started.jobs())
            if order.offered or order.started:
                report = PoolReport(uid=order.uid, job_namespace=order.job_namespace, has_template=True)
                reports.append(report.replace(unfinished=order.offered, succeeded=order.started))
        if not reports:
            await member.call("GET", NEWS_PATH, params={"cursor": orders.cursor, "waitSeconds": 25})
        await asyncio.sleep(_ROUND_SECONDS)
