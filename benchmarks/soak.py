"""`python -m benchmarks.soak [--minutes 20]`: two replicas under joins, reports, placements, watches and kill -9.

After every restart both are held against a model of what they acknowledged, and at the end so is what a watcher saw.
A restart would hide growth, so one replica is never restarted, and it is the one measured. Exits with 1 on any miss.
"""

import argparse
import asyncio
import math
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil
import psycopg

from benchmarks.figures import Figure, percentile, table
from benchmarks.simulator import issue_join_token, link_to
from benchmarks.soak_traffic import MEMBERS, Fact, Traffic
from benchmarks.workload import resident_mib, scratch_directory
from registry.client import AsyncCache, AsyncClient, calls
from registry.client.placements import placements
from testbed.postgres import Postgres
from testbed.registry import RegistryProcess

_LEASE_SECONDS = 20
_UP_SECONDS = 40
_LOG_SECONDS = 60
_SHORTEST_MINUTES = 3

_DATABASE_SAMPLE = """
    SELECT (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()),
           (SELECT count(*) FROM replicas), (SELECT count(*) FROM heartbeat_batches),
           count(*), coalesce(extract(epoch FROM now())::float - min(at), 0)
    FROM changes
"""


class Sample(NamedTuple):
    resident_mib: float
    descriptors: int
    connections: int
    replicas: int
    heartbeat_batches: int
    log_entries: int
    log_seconds: float


@dataclass(frozen=True)
class Limited(Figure):
    limit: float = 0


def _at_most(name: str, value: float, unit: str, limit: float) -> Figure:
    return Limited(name, value, unit, f"at most {limit:,}" if limit else "0", limit)


class Watcher:
    """What the watches of the replica that is killed have shown."""

    def __init__(self) -> None:
        self.seen: set[Fact] = set()
        self.unreachable: set[str] = set()

    def notice_clusters(self, changes: list[Any]) -> None:
        for change in changes:
            cluster = change.object
            number = None if change.type == "DELETED" else int(cluster.claims.get("number", 0))
            self.seen.add(("clusters", cluster.name, number))
            if cluster.health == "Unreachable":
                self.unreachable.add(cluster.name)

    def notice_placements(self, changes: list[Any]) -> None:
        self.seen.update(("placements", change.object.name, change.object.spec["replicas"]) for change in changes)

    async def missed(self, facts: set[Fact]) -> set[Fact]:
        deadline = time.monotonic() + 30
        while not facts <= self.seen and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        return facts - self.seen


def _sample(steady: RegistryProcess, url: str) -> Sample:
    with psycopg.connect(url) as database:
        [row] = database.execute(_DATABASE_SAMPLE).fetchall()
    return Sample(resident_mib(steady), psutil.Process(steady.pid).num_fds(), *row)


async def _soak(steady: RegistryProcess, victim: RegistryProcess, url: str, seconds: float) -> list[Figure]:
    samples: list[Sample] = []
    watcher, members_turn, placements_turn = Watcher(), asyncio.Lock(), asyncio.Lock()

    async def repeat(pause: float, step: Callable[[], Awaitable[object]]) -> None:
        while time.monotonic() + pause < end:
            await asyncio.sleep(pause)
            await step()

    async def change_members() -> None:
        async with members_turn:
            await (traffic.join() if random.random() < 0.05 else traffic.report())

    async def place() -> None:
        async with placements_turn:
            await traffic.place()

    async def restart() -> None:
        traffic.victim_up_since = math.inf
        await asyncio.to_thread(victim.kill)
        await asyncio.to_thread(victim.start)
        traffic.victim_up_since = time.monotonic()
        traffic.counts["kills"] += 1
        async with members_turn, placements_turn:
            await traffic.compare()

    async def sample() -> None:
        samples.append(await asyncio.to_thread(_sample, steady, url))

    async with (
        link_to(steady, 4) as first,
        link_to(victim, 4) as second,
        AsyncClient(victim.url, token=victim.admin_token, ca=victim.ca_file) as client,
        AsyncCache(client, calls.clusters(), on_changes=watcher.notice_clusters),
        AsyncCache(client, placements("soak"), on_changes=watcher.notice_placements),
    ):
        traffic = Traffic(first, second, await issue_join_token(first, 1_000_000))
        await traffic.compare()
        beating = asyncio.create_task(traffic.keep_beating(_LEASE_SECONDS / 4))
        for _ in range(MEMBERS):
            await traffic.join()
        end = time.monotonic() + seconds
        await asyncio.gather(
            repeat(0.08, change_members),
            repeat(0.5, place),
            repeat(_UP_SECONDS, restart),
            repeat(3, sample),
        )
        await traffic.compare()
        missed = await watcher.missed(traffic.acknowledged)
        beating.cancel()

    errors = [line for line in (steady.output() + victim.output()).splitlines() if _is_error(line)]
    for fault in (*traffic.departures, *(f"the watcher missed {fact}" for fact in missed), *errors):
        print(fault, file=sys.stderr)
    delays = [1000 * seconds for seconds in traffic.visible_after]
    return [
        Figure("Writes acknowledged", traffic.counts["acknowledged"], ""),
        Figure("Writes that a kill failed", traffic.counts["failed"], ""),
        Figure("Kills", traffic.counts["kills"], ""),
        _at_most("Departures from the model", len(traffic.departures), "", 0),
        _at_most("Writes that the watcher missed", len(missed), "", 0),
        _at_most("Members wrongly Unreachable", len(watcher.unreachable), "", 0),
        _at_most("Errors logged", len(errors), "", 0),
        Figure("A write is visible on the other replica, median", percentile(delays, 50), "ms"),
        Figure("The same, p99", percentile(delays, 99), "ms"),
        _at_most("The same, longest", max(delays), "ms", 1000),
        *_growth(samples),
    ]


def _is_error(line: str) -> bool:
    return '"error"' in line or '"critical"' in line or "Traceback" in line


def _summary(summarise: Callable[[Any], Any], samples: list[Sample]) -> Sample:
    return Sample(*map(summarise, zip(*samples, strict=True)))


def _growth(samples: list[Sample]) -> list[Figure]:
    """From the second quarter, by when caches have filled, to the last."""
    quarter = len(samples) // 4
    early, late = (_summary(statistics.mean, part) for part in (samples[quarter : 2 * quarter], samples[-quarter:]))
    most = _summary(max, samples)
    return [
        Figure("Resident memory", late.resident_mib, "MiB"),
        _at_most("Growth in memory", late.resident_mib - early.resident_mib, "MiB", 4),
        _at_most("Growth in open files and sockets", late.descriptors - early.descriptors, "", 4),
        _at_most("Growth in database connections", late.connections - early.connections, "", 3),
        _at_most("Most database connections", most.connections, "", 20),
        _at_most("Most replicas on record", most.replicas, "", 3),
        _at_most("Growth in stored batches of heartbeats", late.heartbeat_batches - early.heartbeat_batches, "", 30),
        Figure("Most entries in the log", most.log_entries, ""),
        # Compaction runs every half of the retention.
        _at_most("Age of the log's oldest entry", most.log_seconds, "s", 2 * _LOG_SECONDS),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--minutes", type=float, default=20, help="default: 20; in a short run, caches still grow")
    minutes = parser.parse_args().minutes
    if minutes < _SHORTEST_MINUTES:
        parser.error(f"in less than {_SHORTEST_MINUTES} minutes, a log that is never compacted would pass")
    with Postgres() as postgres, scratch_directory() as directory, ExitStack() as stack:
        url, flags = postgres.create_database(), [f"--log-retention-seconds={_LOG_SECONDS}"]
        # The first to start leads, so the first kill also changes the leader.
        victim, steady = (
            stack.enter_context(RegistryProcess(directory, lease_seconds=_LEASE_SECONDS, database_url=url, flags=flags))
            for _ in range(2)
        )
        figures = asyncio.run(_soak(steady, victim, url, 60 * minutes))
    print(table(figures))
    missed = [figure.name for figure in figures if isinstance(figure, Limited) and figure.value > figure.limit]
    sys.exit(f"over the limit: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
