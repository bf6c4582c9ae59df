"""The soak's works and job pools, on a few simulated agents that keep what they are told to."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp

from benchmarks.simulator import Link, Member, join_members
from registry.schema.agent import ClusterState
from registry.schema.job_protocol import SYNC_PATH, JobOrders, JobSync, PoolReport
from registry.schema.job_sets import JobId
from registry.schema.work_protocol import ORDERS_PATH, OUTCOMES_PATH

_ROOT = "/v1/namespaces/soak-delivery"
_POOL = f"{_ROOT}/job-pools/sweep"
_AGENTS = ["worker-a", "worker-b", "worker-c"]
_WORKS = [f"work-{number}" for number in range(10)]
_JOBS = 200
_TEMPLATE = {"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}}}
_WELL = {
    name: {"status": str(name != "degraded"), "reason": "Simulated"} for name in ("applied", "available", "degraded")
}
_SETTLING_SECONDS = 30


class Agent:
    """Finishes each job as soon as it starts. It turns to either replica, and tries again if that one is down."""

    def __init__(self, member: Member, links: list[Link], starts: Counter[tuple[str, JobId]]) -> None:
        self.member, self._links, self._starts = member, links, starts
        self.works: dict[str, tuple[str, float]] = {}
        """The number in each work that it holds, and when that was issued."""
        self._cursor: str | None = None
        self._reports: dict[str, PoolReport] = {}

    async def run(self, heartbeat_seconds: float) -> None:
        async def repeat(pause: float, step: Callable[[Link], Awaitable[object]]) -> None:
            while True:
                for link in (random.choice(self._links), self._links[0]):
                    with suppress(aiohttp.ClientError):
                        await step(link)
                        break
                await asyncio.sleep(pause)

        await asyncio.gather(
            repeat(heartbeat_seconds, lambda link: self._call(link, "/v1/agent/heartbeat")),
            repeat(0.05, self._apply_works),
            repeat(0.5, self._run_jobs),
        )

    async def _call(self, link: Link, path: str, body: Any = None) -> Any:
        return await link.call("POST", path, body, token=self.member.access_token)

    async def _apply_works(self, link: Link) -> None:
        params: dict[str, str | int] = {"cursor": self._cursor, "waitSeconds": 5} if self._cursor else {}
        orders = await link.call("GET", ORDERS_PATH, token=self.member.access_token, params=params)
        for order in orders["items"]:
            if order["action"] == "Apply":
                self.works[order["name"]] = order["objects"][0]["manifest"]["data"]["number"], order["issuedAt"]
            elif order["issuedAt"] >= self.works.get(order["name"], ("", 0))[1]:
                self.works.pop(order["name"], None)
        items = [_WELL | {key: each[key] for key in ("namespace", "name", "version")} for each in orders["items"]]
        held = [{"namespace": "soak-delivery", "name": name, "issuedAt": at} for name, (_, at) in self.works.items()]
        if items or orders.get("listHeld"):
            await self._call(link, OUTCOMES_PATH, {"items": items, "held": held if orders.get("listHeld") else None})
        self._cursor = orders["cursor"]

    async def _run_jobs(self, link: Link) -> None:
        reply = await self._call(link, SYNC_PATH, JobSync(pools=list(self._reports.values())))
        earlier, self._reports = self._reports, {}
        for order in JobOrders.model_validate(reply).pools:
            blank = PoolReport(uid=order.uid, job_namespace=order.job_namespace, has_template=True)
            report = earlier.get(order.uid, blank)
            starting = report.unfinished & order.started
            self._starts.update((order.uid, job) for job in starting.jobs())
            succeeded = (report.succeeded | starting) - order.discard
            self._reports[order.uid] = (
                blank.replace(stopped=True)
                if order.action == "Stop"
                else blank.replace(
                    unfinished=(report.unfinished | order.offered) - order.discard - succeeded,
                    succeeded=succeeded,
                    vanished=order.started - succeeded,
                )
            )


class Delivery:
    """Writes go to the first link, which is never killed, so what each cluster should hold is always known."""

    def __init__(self, links: list[Link], departures: list[str], counts: Counter[str]) -> None:
        self._links, self._admin = links, links[0].as_admin
        self._departures, self._counts = departures, counts
        self._numbers = itertools.count(1)
        self._starts: Counter[tuple[str, JobId]] = Counter()
        self._agents: list[Agent] = []
        self._pool_was_restored = False
        self.specs: dict[str, str] = {}
        self.clusters: list[str] = []

    async def start(self, heartbeat_seconds: float) -> asyncio.Future[Any]:
        members = await join_members(self._links[0], dict.fromkeys(_AGENTS, ClusterState()))
        self._agents = [Agent(member, self._links, self._starts) for member in members]
        await self._admin("PUT", f"{_ROOT}/placements/jobs", {"clusters": _AGENTS})
        await self.move()
        for name in _WORKS:
            await self.edit(name)
        await self._put_pool()
        return asyncio.gather(*(agent.run(heartbeat_seconds) for agent in self._agents))

    async def edit(self, name: str | None = None) -> None:
        name, number = name or random.choice(_WORKS), str(next(self._numbers))
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"number": number}}
        await self._admin("PUT", f"{_ROOT}/works/{name}", {"placement": "works", "manifests": [manifest]})
        self.specs[name] = number
        self._counts["edits"] += 1

    async def move(self) -> None:
        self.clusters = random.choice([[name] for name in _AGENTS if [name] != self.clusters])
        await self._admin("PUT", f"{_ROOT}/placements/works", {"clusters": self.clusters})

    async def compare(self) -> None:
        """Wait until each cluster holds what it should, and nothing else. No write may be under way."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        for agent in self._agents:
            wanted = self.specs if agent.member.name in self.clusters else {}
            while (held := {name: number for name, (number, _) in agent.works.items()}) != wanted:
                if time.monotonic() > deadline:
                    self._departures.append(f"{agent.member.name} holds {held}, not {wanted}")
                    break
                await asyncio.sleep(0.1)

    async def renew_pool(self) -> None:
        """Replace the pool once it has ended. Only one that a restore interrupted may lose a job, or run one twice."""
        pool = await self._admin("GET", _POOL)
        if pool["status"]["phase"] == "Running":
            return
        runs = Counter(self._starts[pool["uid"], JobId(1, index)] for index in range(_JOBS))
        if not self._pool_was_restored and (pool["status"]["succeeded"], runs) != (_JOBS, {1: _JOBS}):
            self._departures.append(f"a pool ended as {pool['status']}; its jobs by number of runs: {dict(runs)}")
        self._counts["pools"] += 1
        await self.replace_pool()

    async def replace_pool(self) -> None:
        await self._admin("DELETE", _POOL)
        await self._put_pool()

    async def resume_restored_pool(self) -> None:
        before = self._starts.total()
        await asyncio.sleep(2)
        status, started = (await self._admin("GET", _POOL))["status"], self._starts.total() - before
        if (status["phase"], status["reason"], started) != ("Paused", "Restored", 0):
            self._departures.append(f"the restored pool is {status}, and started {started} jobs")
        await self._admin("POST", f"{_POOL}:resume")
        self._pool_was_restored = True

    async def _put_pool(self) -> None:
        self._pool_was_restored = False
        await self._admin("PUT", _POOL, {"placement": "jobs", "count": _JOBS, "parallelism": 18, "template": _TEMPLATE})
