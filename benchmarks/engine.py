"""The placement engine in process, at 10,000 and 100,000 clusters."""

import dataclasses
import statistics
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from benchmarks.figures import Figure
from benchmarks.workload import Q1, Q2, TWELVE_REGIONS, variations
from registry.placement.capacity.matching import pool_of_groups
from registry.placement.cluster_info import NodeGroups, Pool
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
    pools = _with_pools(int(10_000 * scale))
    return [
        Figure("Q1", small["Q1"], "ms", "about 0.3"),
        Figure("Q2", small["Q2"], "ms"),
        Figure("Q1 with node sizes, to Q1", small["Q1 on nodes"] / small["Q1"], "x"),
        Figure("Six pools in each cluster: Q1 with node rules, to Q1", pools["rules"] / pools["Q1"], "x", "at most 3"),
        Figure("The same, to Q1 where no node is known", pools["rules"] / pools["plain"], "x"),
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

    def time_query(query: dict[str, Any]) -> float:
        return _median_ms(
            partial(_ask, columns), [PlacementQuery.model_validate(each) for each in variations(query, 300)]
        )

    figures |= {"Q1": time_query(Q1), "Q2": time_query(Q2), "regions": time_query(TWELVE_REGIONS)}
    changed = [
        dataclasses.replace(each, labels={**each.labels, "tier": "new"}, available={**each.available, "cpu": 1000})
        for each in facts[:: max(1, size // 1000)]
    ]
    figures["update"] = _median_ms(columns.put, changed)
    for each in facts:
        columns.put(dataclasses.replace(each, node_room=_four_sizes_of_node(each.available)))
    return figures | {"Q1 on nodes": time_query(Q1)}


def _with_pools(size: int) -> dict[str, float]:
    """The queries take turns. Node rules change with each, so that none finds its pools already matched."""
    plain, pooled = FleetColumns(), FleetColumns()
    for cluster in map(_facts, make_fleet(size)):
        plain.put(cluster)
        nodes = _four_sizes_of_node(cluster.available)
        pooled.put(dataclasses.replace(cluster, node_room=nodes, node_pools=_six_pools(cluster)))
    samples: dict[str, list[float]] = {"plain": [], "Q1": [], "rules": []}
    for number, query in enumerate(variations(Q1, 300)):
        rules = {
            "nodeSelector": {"kubernetes.io/arch": ("amd64", "arm64")[number % 2]},
            "nodeTolerations": [{"key": "dedicated", "value": "batch"}, {"key": f"team-{number}", "value": "yes"}],
        }
        for name, columns, asked in (("plain", plain, query), ("Q1", pooled, query), ("rules", pooled, query | rules)):
            samples[name].append(_median_ms(partial(_ask, columns), [PlacementQuery.model_validate(asked)]))
    return {name: statistics.median(each) for name, each in samples.items()}


def _six_pools(cluster: ClusterInfo) -> list[Pool]:
    """Each has a sixth of what is free, and no two in the fleet have the same labels."""
    sixth = {name: amount // 6 for name, amount in cluster.available.items()}
    return [
        pool_of_groups(
            "Existing",
            sixth,
            _four_sizes_of_node(sixth),
            labels={"kubernetes.io/arch": arch, "kubernetes.io/os": "linux", "pool": f"{cluster.name}-{arch}-{use}"},
            varying_labels={"kubernetes.io/hostname": []},
            taints=[] if use == "general" else [Taint(key="dedicated", value=use, effect="NoSchedule")],
        )
        for arch in ("amd64", "arm64")
        for use in ("general", "batch", "system")
    ]


def _ask(columns: FleetColumns, query: PlacementQuery) -> None:
    if not place(columns, query, now=_NOW, revision=1).satisfied:
        raise RuntimeError(f"not satisfied: {query}")


def _four_sizes_of_node(free: Mapping[str, int]) -> NodeGroups:
    """Nodes that share out what a cluster has free, in the proportions 7:5:3:1."""
    count = free["pods"] // 110_000 // 4 + 1
    return [(count, {name: total * part // 16 // count for name, total in free.items()}) for part in (7, 5, 3, 1)]


def _median_ms(work: Callable[[T], object], inputs: Sequence[T]) -> float:
    samples = []
    for each in inputs:
        started = time.thread_time()  # On a busy machine, longer work would be interrupted more often.
        work(each)
        samples.append(time.thread_time() - started)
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
