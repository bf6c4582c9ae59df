"""What events add to the largest writes, and how long a scrape of a large fleet holds the event loop.

The registry runs in this process with no server, once as it is and once with a recorder that stores nothing.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from itertools import pairwise
from unittest.mock import patch

from benchmarks.figures import Figure
from benchmarks.workload import scratch_directory
from registry.fleet.clock import Clock
from registry.fleet.events import EventRecorder
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.identity.callers import User
from registry.schema.clusters import ClusterImport
from registry.server.lifecycle import running_registry
from registry.server.settings import Settings
from registry.server.tls import ServerCertificate
from registry.wiring import Registry
from testbed.fleet import make_fleet

_ADMIN = User("bench", "bench", "admin")
_PER_TRANSACTION = 200
"""As in the leader's check of leases."""


def run(scale: float) -> list[Figure]:
    size = max(round(10_000 * scale), _PER_TRANSACTION)
    without, _ = asyncio.run(_measure(size, recording=False))
    with_events, figures = asyncio.run(_measure(size, recording=True))
    ratios = [
        Figure(f"{name}: CPU with events over without", with_events[name] / without[name], "x") for name in without
    ]
    return [*ratios, *figures]


async def _measure(size: int, *, recording: bool) -> tuple[dict[str, float], list[Figure]]:
    async with AsyncExitStack() as stack:
        if not recording:
            stack.enter_context(patch.object(EventRecorder, "store", lambda *_: None))
        settings = Settings(data_dir=stack.enter_context(scratch_directory()), plain_http=True)
        registry = await stack.enter_async_context(running_registry(settings, ServerCertificate(settings), Clock()))
        fleet = ClusterImport.model_validate({"items": make_fleet(size)})
        costs = {
            f"Import {size:,} clusters": await _cpu(lambda: registry.core.importer.run(fleet, _ADMIN)),
            f"Mark {size:,} clusters Unreachable": await _cpu(partial(_lose_all, registry)),
        }
        return costs, await _reading(registry) if recording else []


async def _cpu(work: Callable[[], Awaitable[object]]) -> float:
    """In milliseconds, on all threads."""
    started = time.process_time()
    await work()
    return 1000 * (time.process_time() - started)


async def _lose_all(registry: Registry) -> None:
    def lose(clusters: list[ClusterRecord], tx: Transaction) -> None:
        for cluster in clusters:
            silent = cluster.replace(source="Agent").with_condition("Unreachable", "LeaseExpired", "silent", tx.now)
            tx.put(CLUSTER, cluster.name, silent)

    clusters = list(registry.core.cluster_index.clusters.values())
    for start in range(0, len(clusters), _PER_TRANSACTION):
        await registry.core.fleet.write(partial(lose, clusters[start : start + _PER_TRANSACTION]))


async def _reading(registry: Registry) -> list[Figure]:
    one = {"kind": "Cluster", "name": next(iter(registry.core.cluster_index.clusters.values())).name}
    page = partial(registry.events.page, _ADMIN, since=None, after_revision=0, before_id=None)
    await page(one, limit=10)
    figures = [
        Figure("One cluster's events: CPU", await _cpu(lambda: page(one, limit=10)), "ms"),
        Figure("A page of 500 events: CPU", await _cpu(lambda: page({}, limit=500)), "ms"),
        Figure("Retention over all those events: CPU", await _cpu(registry.event_retention.enforce), "ms"),
    ]
    await registry.core.fleet.follower.catch_up()
    times, series = [time.thread_time()], 0
    for piece in registry.object_metrics.exposition(_ADMIN):
        times.append(time.thread_time())
        series += piece.count(b"} ")
    return [
        *figures,
        Figure("A scrape: series that name objects", series, "series"),
        Figure("A scrape: CPU", 1000 * (times[-1] - times[0]), "ms"),
        Figure("A scrape: its longest step", 1000 * max(end - start for start, end in pairwise(times)), "ms"),
    ]
