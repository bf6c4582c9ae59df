"""`python -m benchmarks.soak [--minutes 20]`: two replicas under steady use, kill -9 and a restore.

Members join and report, placements and works change, pools run, and watches follow.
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
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import psycopg

from benchmarks.figures import Figure, percentile, table
from benchmarks.simulator import issue_join_token, link_to
from benchmarks.soak_delivery import Delivery
from benchmarks.soak_traffic import MEMBERS, Fact, Traffic
from benchmarks.workload import resident_mib, scratch_directory
from registry.client import AsyncCache, AsyncClient, calls
from registry.client.placements import placements
from testbed.postgres import Postgres
from testbed.processes import checkout_env, run
from testbed.registry import COMMAND, RegistryProcess

_LEASE_SECONDS = 20
_UP_SECONDS = 40
_LOG_SECONDS = 30
_SHORTEST_MINUTES = 2
_WARM_MINUTES = 10
"""In a shorter run, caches are still filling in the second quarter, so what they hold is shown but not judged."""
_LOST_SECONDS = 5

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


class Scenario:
    """The steps of a run. Each kind of write has a lock, so that a comparison can wait until none is under way."""

    def __init__(self, traffic: Traffic, delivery: Delivery, watcher: Watcher) -> None:
        self._traffic, self._delivery, self._watcher = traffic, delivery, watcher
        self._members, self._placements, self._works, self._pool, self._fault = (asyncio.Lock() for _ in range(5))

    async def change_members(self) -> None:
        async with self._members:
            await (self._traffic.join() if random.random() < 0.05 else self._traffic.report())

    async def place(self) -> None:
        async with self._placements:
            await self._traffic.place()

    async def change_works(self) -> None:
        async with self._works:
            await (self._delivery.move() if random.random() < 0.1 else self._delivery.edit())

    async def renew_pool(self) -> None:
        async with self._pool:
            await self._delivery.renew_pool()

    async def compare(self) -> None:
        await self._traffic.compare()
        await self._delivery.compare()

    async def restart(self, victim: RegistryProcess) -> None:
        async with self._fault:
            self._traffic.victim_up_since = math.inf
            await asyncio.to_thread(victim.kill)
            await asyncio.to_thread(victim.start)
            self._traffic.victim_up_since = time.monotonic()
            self._traffic.counts["kills"] += 1
            async with self._members, self._placements, self._works:
                await self.compare()

    async def restore(self, data_dir: Path, url: str, after_seconds: float) -> None:
        traffic, delivery = self._traffic, self._delivery

        async def command(verb: str, *flags: str) -> None:
            storage = data_dir / "backup", f"--data-dir={data_dir}", f"--database-url={url}"
            await asyncio.to_thread(run, *COMMAND, verb, *storage, *flags, env=checkout_env())

        await asyncio.sleep(after_seconds)
        async with self._fault, self._pool:
            async with self._members, self._placements, self._works:
                await delivery.replace_pool()
                await command("backup")
                going_back, specs, clusters = traffic.checkpoint(), dict(delivery.specs), delivery.clusters
            await asyncio.sleep(_LOST_SECONDS)
            async with self._members, self._placements, self._works:
                if delivery.clusters == clusters:
                    await delivery.move()
                await delivery.compare()
                await self._watcher.missed(traffic.acknowledged)  # A watch skips what is lost before it was sent.
                async with going_back():
                    await command("restore", "--force")
                    await traffic.catch_up()
                delivery.specs, delivery.clusters = specs, clusters
                traffic.counts["restores"] += 1
                await self.compare()
                await delivery.resume_restored_pool()
                # A new list shows only the latest value, so let both watches resume before anything changes twice.
                await traffic.report()
                await traffic.place()
                await self._watcher.missed(traffic.acknowledged)


async def _soak(steady: RegistryProcess, victim: RegistryProcess, url: str, seconds: float) -> list[Figure]:
    samples: list[Sample] = []
    watcher = Watcher()

    async def repeat(pause: float, step: Callable[[], Awaitable[object]]) -> None:
        while time.monotonic() + pause < end:
            await asyncio.sleep(pause)
            await step()

    async def sample() -> None:
        samples.append(await asyncio.to_thread(_sample, steady, url))

    async with (
        link_to(steady, 8) as first,
        link_to(victim, 8) as second,
        AsyncClient(victim.url, token=victim.admin_token, ca=victim.ca_file) as client,
        AsyncCache(client, calls.clusters(), on_changes=watcher.notice_clusters),
        AsyncCache(client, placements("soak"), on_changes=watcher.notice_placements),
    ):
        traffic = Traffic(first, second, await issue_join_token(first, 1_000_000))
        await traffic.compare()
        beating = asyncio.create_task(traffic.keep_beating(_LEASE_SECONDS / 4))
        for _ in range(MEMBERS):
            await traffic.join()
        delivery = Delivery([first, second], traffic.departures, traffic.counts)
        agents = await delivery.start(_LEASE_SECONDS / 4)
        scenario, end = Scenario(traffic, delivery, watcher), time.monotonic() + seconds
        await asyncio.gather(
            repeat(0.08, scenario.change_members),
            repeat(0.5, scenario.place),
            repeat(1, scenario.change_works),
            repeat(2, scenario.renew_pool),
            repeat(_UP_SECONDS, partial(scenario.restart, victim)),
            # Early, since a restore empties the log, whose compaction the rest of the run must show.
            scenario.restore(steady.data_dir, url, after_seconds=seconds / 20),
            repeat(3, sample),
        )
        await scenario.compare()
        missed = await watcher.missed(traffic.acknowledged)
        for task in (beating, agents):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task  # Raises what ended it early.

    errors = [line for line in (steady.output() + victim.output()).splitlines() if _is_error(line)]
    for fault in (*traffic.departures, *(f"the watcher missed {fact}" for fact in missed), *errors):
        print(fault, file=sys.stderr)
    delays = [1000 * seconds for seconds in traffic.visible_after]
    return [
        Figure("Writes acknowledged", traffic.counts["acknowledged"], ""),
        Figure("Writes that a kill failed", traffic.counts["failed"], ""),
        Figure("Kills", traffic.counts["kills"], ""),
        Figure("Restores", traffic.counts["restores"], ""),
        Figure("Edits of works", traffic.counts["edits"], ""),
        Figure("Pools that ended", traffic.counts["pools"], ""),
        _at_most("Departures from the model", len(traffic.departures), "", 0),
        _at_most("Writes that the watcher missed", len(missed), "", 0),
        _at_most("Members wrongly Unreachable", len(watcher.unreachable), "", 0),
        _at_most("Errors logged", len(errors), "", 0),
        Figure("A write is visible on the other replica, median", percentile(delays, 50), "ms"),
        Figure("The same, p99", percentile(delays, 99), "ms"),
        _at_most("The same, longest", max(delays), "ms", 1000),
        *_growth(samples, warm=seconds >= 60 * _WARM_MINUTES),
    ]


def _is_error(line: str) -> bool:
    return '"error"' in line or '"critical"' in line or "Traceback" in line


def _summary(summarise: Callable[[Any], Any], samples: list[Sample]) -> Sample:
    return Sample(*map(summarise, zip(*samples, strict=True)))


def _growth(samples: list[Sample], *, warm: bool) -> list[Figure]:
    """From the second quarter, by when caches have filled, to the last."""
    quarter = len(samples) // 4
    early, late = (_summary(statistics.mean, part) for part in (samples[quarter : 2 * quarter], samples[-quarter:]))
    most = _summary(max, samples)

    def once_warm(name: str, value: float, unit: str, limit: float) -> Figure:
        return _at_most(name, value, unit, limit) if warm else Figure(name, value, unit, "not judged in a short run")

    return [
        Figure("Resident memory", late.resident_mib, "MiB"),
        once_warm("Growth in memory", late.resident_mib - early.resident_mib, "MiB", 4),
        _at_most("Growth in open files and sockets", late.descriptors - early.descriptors, "", 4),
        _at_most("Growth in database connections", late.connections - early.connections, "", 3),
        _at_most("Most database connections", most.connections, "", 20),
        _at_most("Most replicas on record", most.replicas, "", 3),
        once_warm("Growth in stored batches of heartbeats", late.heartbeat_batches - early.heartbeat_batches, "", 30),
        Figure("Most entries in the log", most.log_entries, ""),
        # Compaction runs every half of the retention.
        _at_most("Age of the log's oldest entry", most.log_seconds, "s", 2 * _LOG_SECONDS),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--minutes", type=float, default=20, help="default: 20; under 10, growth is not judged")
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
