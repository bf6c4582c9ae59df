"""The queries that the benchmarks ask, and what else they share."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from registry.schema.names import REGION_LABEL
from testbed.processes import Process

_REPLICAS = {"replicas": 100, "requests": {"cpu": "500m", "memory": "1Gi"}}
Q1 = {"labelSelector": "env=prod,provider in (aws,gcp)", "maxClusters": 10, **_REPLICAS}
Q2 = {
    "labelSelector": "env=prod",
    "minClusters": 6,
    "maxClusters": 6,
    "spread": [{"by": REGION_LABEL, "minGroups": 3, "maxGroups": 3}],
    **_REPLICAS,
}
TWELVE_REGIONS = Q2 | {
    "minClusters": 24,
    "maxClusters": 24,
    "spread": [{"by": REGION_LABEL, "minGroups": 12, "maxGroups": 12}],
}


def variations(query: dict[str, Any], count: int = 1000) -> list[dict[str, Any]]:
    """The same work with no two alike, so that a cache of answers would not help."""
    rng = random.Random(1)
    return [
        query
        | {
            "replicas": rng.randint(80, 120),
            "requests": {"cpu": f"{rng.randint(400, 600)}m", "memory": f"{rng.randint(900, 1100)}Mi"},
            "key": f"workload-{number}",
        }
        for number in range(count)
    ]


def resident_mib(*processes: Process) -> float:
    return float(sum(psutil.Process(process.pid).memory_info().rss for process in processes)) / 2**20


@contextmanager
def scratch_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        yield Path(directory)
