"""The placement engine in process, at 10,000 and 100,000 clusters."""

import dataclasses
import statistics
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from benchmarks.figures import Figure
from benchmarks.workload import Q1, Q2, TWELVE_REGIONS, variations
from registry.placement.cluster_info import NodeGroups
from registry.placement.engine import place
from registry.placement.index.columns import ClusterInfo, FleetColumns
from registry.schema.placement import PlacementQuery
from registry.schema.quantities import parse_resources
from registry.schema.taints import Taint
from testbed.fleet import make_fleet

T = TypeVar("T")

_NOW = datetime(2026, 1, 1, tzinfo=UTC)


def run(scale: float) -> list[Figure]:
    small, large = _measure(int(10_000 * scale)), _measure(int(100_000 * scale))
    return [
        Figure("Q1", small["Q1"], "ms", "about 0.3"),
        Figure("Q2", small["Q2"], "ms"),
        Figure("Q1 with node sizes, to Q1", small["Q1 on nodes"] / small["Q1"], "x"),
        Figure("12 of 24 regions, to Q1", small["regions"] / small["Q1"], "x", "at most 10"),
        Figure("One cluster's update", small["update"], "ms"),
        Figure("Ten times the fleet: Q1", large["Q1"] / small["Q1"], "x", "at most 12"),
        Figure("Ten times the fleet: Q2", large["Q2"] / small["Q2"], "x", "at most 12"),
        Figure("Ten times the fleet: the columns' memory", large["memory"] / small["memory"], "x", "at most 12"),
        Figure("Ten times the fleet: one cluster's update", large["update"] / small["update"], "x", "about 1"),
    ]


def _measure(size: int) -> dict[str, float]:
    facts = [_facts(cluster) for cluster in make_fleet(size)]
    columns = FleetColumns()
    tracemalloc.start()
    for each in facts:
        columns.put(each)
    figures = {"memory": float(tracemalloc.get_traced_memory()[0])}
    tracemalloc.stop()

    def ask(query: PlacementQuery) -> None:
        if not place(columns, query, now=_NOW, revision=1).satisfied:
            raise RuntimeError(f"not satisfied: {query}")

    def time_query(query: dict[str, Any]) -> float:
        return _median_ms(ask, [PlacementQuery.model_validate(each) for each in variations(query, 300)])

    figures |= {"Q1": time_query(Q1), "Q2": time_query(Q2), "regions": time_query(TWELVE_REGIONS)}
    changed = [
        dataclasses.replace(each, labels={**each.labels, "tier": "new"}, available={**each.available, "cpu": 1000})
        for each in facts[:: max(1, size // 1000)]
    ]
    figures["update"] = _median_ms(columns.put, changed)
    for each in facts:
        columns.put(dataclasses.replace(each, node_room=_four_sizes_of_node(each.available)))
    return figures | {"Q1 on nodes": time_query(Q1)}


def _four_sizes_of_node(free: Mapping[str, int]) -> NodeGroups:
    """Nodes that share out what a cluster has free, in the proportions 7:5:3:1."""
    count = free["pods"] // 110_000 // 4 + 1
    return [(count, {name: total * part // 16 // count for name, total in free.items()}) for part in (7, 5, 3, 1)]


def _median_ms(work: Callable[[T], object], inputs: Sequence[T]) -> float:
    samples = []
    for each in inputs:
        started = time.perf_counter()
        work(each)
        samples.append(time.perf_counter() - started)
    return statistics.median(samples) * 1000


def _facts(cluster: dict[str, Any]) -> ClusterInfo:
    return ClusterInfo(
        name=cluster["name"],
        cluster_set=cluster["clusterSet"],
        membership="Member",
        health="Unmonitored",
        labels=cluster["labels"],
        claims=cluster["claims"],
        taints=[Taint.model_validate(taint) for taint in cluster["taints"]],
        kubernetes_version=None,
        apis=(),
        available=parse_resources(cluster["resources"]["available"]),
        node_room=None,
        endpoint=None,
    )
