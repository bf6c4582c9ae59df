"""`python -m benchmarks.soak [--minutes 20]`: two replicas under joins, reports, placements, watches and kill -9.

What they hold is checked against a model of what they acknowledged. One replica is never restarted, so that any growth
in its memory shows. The fleet's size is steady: each join replaces a member.
"""

import argparse
import asyncio
import itertools
import random
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import aiohttp
import psycopg

from benchmarks.figures import Figure
from benchmarks.simulator import Link, Member, issue_join_token, link_to
from benchmarks.workload import resident_mib, scratch_directory
from registry.client import AsyncCache, AsyncClient, calls
from registry.schema.agent import ClusterState
from testbed.postgres import Postgres
from testbed.registry import RegistryProcess

_MEMBERS = 50
_PLACEMENTS = 20
_LEASE_SECONDS = 20
_RESTART_SECONDS = 20
_ROOM = {"cpu": "1000", "memory": "4Ti", "pods": "10000"}


class Sample(NamedTuple):
    resident_mib: float
    connections: int
    log_entries: int


class Soak:
    """The model holds, for each thing, the values that it may have: the last acknowledged, and any in doubt since."""

    def __init__(self, links: list[Link]) -> None:
        self._links = links
        self._numbers = itertools.count(1)
        self.members: dict[str, Member] = {}
        self.model: dict[tuple[str, str], set[int | None]] = {}
        self.wrong_answers: list[str] = []
        self.counts: Counter[str] = Counter()

    async def join(self) -> None:
        member = Member(random.choice(self._links), f"member-{next(self._numbers)}")
        token = await issue_join_token(self._links[0], 1, ttlSeconds=60)
        # Agents retry what one replica has not heard of yet, and these members do not.
        await self._catch_up(member.link)
        if await self._change("clusters", member.name, 0, member.join(token)):
            self.members[member.name] = member
            await self.report(member)
        else:
            await self._remove(member.name)
        if len(self.members) > _MEMBERS:
            await self._remove(next(iter(self.members)))

    async def report(self, member: Member | None = None) -> None:
        member, number = member or random.choice(list(self.members.values())), next(self._numbers)
        state = {"claims": {"number": str(number)}, "resources": {"allocatable": _ROOM, "available": _ROOM}}
        member.link = random.choice(self._links)
        await self._catch_up(member.link)
        await self._change("clusters", member.name, number, member.report(ClusterState.model_validate(state)))

    async def place(self) -> None:
        name, replicas = f"placement-{random.randrange(_PLACEMENTS)}", random.randint(1, 1000)
        spec = {"replicas": replicas, "maxClusters": 3, "requests": {"cpu": "10m"}}
        put = random.choice(self._links).as_admin("PUT", f"/v1/namespaces/soak/placements/{name}", spec)
        await self._change("placements", name, replicas, put)

    async def keep_beating(self) -> None:
        while True:
            for member in list(self.members.values()):
                await _failure_of(self._links[0].call("POST", "/v1/agent/heartbeat", token=member.access_token))
            await asyncio.sleep(_LEASE_SECONDS / 4)

    async def departures(self, link: Link) -> list[str]:
        """Each way in which this replica differs from the model."""
        await self._catch_up(link)
        clusters, placements = [
            (await link.as_admin("GET", f"/v1/{kind}"))["items"] for kind in ("clusters", "placements")
        ]
        held = {("clusters", each["name"]): int(each["claims"].get("number", 0)) for each in clusters}
        held |= {("placements", each["name"]): each["spec"]["replicas"] for each in placements}
        return [
            f"{key} is {held.get(key)}, not one of {self.model.get(key)}"
            for key in held.keys() | self.model.keys()
            if held.get(key) not in self.model.get(key, {None})
        ]

    async def _remove(self, name: str) -> None:
        self.members.pop(name, None)
        await self._change("clusters", name, None, self._links[0].as_admin("DELETE", f"/v1/clusters/{name}"))

    async def _change(self, kind: str, name: str, value: int | None, call: Awaitable[object]) -> bool:
        self.model.setdefault((kind, name), {None}).add(value)
        failure = await _failure_of(call)
        if acknowledged := failure is None:
            self.model[kind, name] = {value}
        # A kill explains a broken connection, a 503, and a member to remove that never joined.
        elif isinstance(failure, RuntimeError) and not re.match(r"\S+ \S+: 503|DELETE \S+: 404", str(failure)):
            self.wrong_answers.append(str(failure))
        self.counts["acknowledged" if acknowledged else "failed"] += 1
        return acknowledged

    async def _catch_up(self, link: Link) -> None:
        revision = (await self._links[0].as_admin("GET", "/v1/clustersets"))["revision"]
        await _failure_of(link.as_admin("GET", f"/v1/clustersets?minRevision={revision}"))


async def _failure_of(call: Awaitable[object]) -> Exception | None:
    try:
        await call
    except (aiohttp.ClientError, RuntimeError) as error:
        return error
    return None


def _sample(steady: RegistryProcess, url: str) -> Sample:
    with psycopg.connect(url) as database:
        query = (
            "SELECT (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()), count(*) FROM changes"
        )
        [(connections, log_entries)] = database.execute(query).fetchall()
    return Sample(resident_mib(steady), connections, log_entries)


async def _soak(steady: RegistryProcess, restarted: RegistryProcess, url: str, seconds: float) -> list[Figure]:
    samples: list[Sample] = []
    unreachable: set[str] = set()

    def notice(changes: list[Any]) -> None:
        unreachable.update(change.object.name for change in changes if change.object.health == "Unreachable")

    async def until_the_end(pause: float, step: Callable[[], Awaitable[object]]) -> None:
        while time.monotonic() + pause < end:
            await asyncio.sleep(pause)
            await step()

    async def restart() -> None:
        await asyncio.to_thread(restarted.kill)
        await asyncio.to_thread(restarted.start)
        soak.counts["restarts"] += 1

    async def sample() -> None:
        samples.append(await asyncio.to_thread(_sample, steady, url))

    async with (
        link_to(steady) as first,
        link_to(restarted) as second,
        AsyncClient(restarted.url, token=restarted.admin_token, ca=restarted.ca_file) as client,
        AsyncCache(client, calls.clusters(), on_changes=notice) as cache,
    ):
        soak = Soak([first, second])
        beating = asyncio.create_task(soak.keep_beating())
        for _ in range(_MEMBERS):
            await soak.join()
        end = time.monotonic() + seconds
        await asyncio.gather(
            until_the_end(0.02, lambda: soak.join() if random.random() < 0.1 else soak.report()),
            until_the_end(0.1, soak.place),
            until_the_end(_RESTART_SECONDS, restart),
            until_the_end(1, sample),
        )
        departures = [*soak.wrong_answers, *await soak.departures(first), *await soak.departures(second)]
        listed = {each["name"]: each["revision"] for each in (await first.as_admin("GET", "/v1/clusters"))["items"]}
        try:
            await cache.wait_until(
                lambda seen: {name: each.revision for name, each in seen.items.items()} == listed, 30
            )
        except TimeoutError:
            departures.append("the watcher's cache differs from the list")
        beating.cancel()

    for departure in departures:
        print(departure, file=sys.stderr)
    quarter = len(samples) // 4
    figures = [Figure(f"Writes {outcome}", soak.counts[outcome], "") for outcome in ("acknowledged", "failed")]
    figures += [
        Figure("Kills", soak.counts["restarts"], ""),
        Figure("Departures from the model", len(departures), "", "0"),
        Figure("Members wrongly Unreachable", len(unreachable), "", "0"),
    ]
    for column, name in enumerate(Sample._fields):
        early, late = (
            statistics.mean(each[column] for each in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        figures += [
            Figure(f"{name}, second quarter", early, ""),
            Figure(f"{name}, last quarter", late, "", "no growth"),
        ]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--minutes", type=float, default=20, help="at least 1; default: 20")
    seconds = 60 * max(1, parser.parse_args().minutes)
    with Postgres() as postgres, scratch_directory() as directory, ExitStack() as stack:
        url, flags = postgres.create_database(), ["--log-retention-seconds=15"]
        steady, restarted = (
            stack.enter_context(RegistryProcess(directory, lease_seconds=_LEASE_SECONDS, database_url=url, flags=flags))
            for _ in range(2)
        )
        figures = asyncio.run(_soak(steady, restarted, url, seconds))
    print("| Work | Measured | Target |\n|---|---|---|", *(figure.row() for figure in figures), sep="\n")
    sys.exit(any(figure.value for figure in figures if figure.target == "0"))


if __name__ == "__main__":
    main()
