"""Summarizes the free capacity of single nodes in a bounded number of groups (`nodeRoom` in the API).

A group reports the minimum of each resource over its nodes, so the summary never overstates what fits. The nodes of
each pool start in one group. The split that recovers the most capacity is made repeatedly, until the limit on groups is
reached or each group holds only equal nodes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from registry.schema.limits import MAX_NODE_GROUPS
from registry.schema.node_pools import NodeGroup
from registry.schema.quantities import format_resources

FrozenAmounts = tuple[tuple[str, int], ...]
_Free = tuple[int, ...]
_MAX_COUNT = 2**31 - 1


class _Group(NamedTuple):
    shapes: list[_Free]
    gain: float
    """What the best split recovers, as a share of the pool's free total, so that a rare GPU outweighs some memory."""
    column: int
    threshold: int


class _Pool:
    def __init__(self, nodes: Mapping[FrozenAmounts, int]) -> None:
        self._names = sorted({name for free in nodes for name, _ in free})
        self._counts: Counter[_Free] = Counter()
        for free, count in nodes.items():
            amounts = dict(free)
            self._counts[tuple(amounts.get(name, 0) for name in self._names)] += count
        self._totals = [
            sum(free[column] * count for free, count in self._counts.items()) for column in range(len(self._names))
        ]
        self._groups = [self._with_best_split(list(self._counts))] if nodes else []

    def __len__(self) -> int:
        return len(self._groups)

    def gain(self) -> float:
        return max(group.gain for group in self._groups) if 0 < len(self) < MAX_NODE_GROUPS else 0

    def split(self) -> None:
        best = max(self._groups, key=lambda group: group.gain)
        self._groups.remove(best)
        self._groups += (
            self._with_best_split([free for free in best.shapes if free[best.column] < best.threshold]),
            self._with_best_split([free for free in best.shapes if free[best.column] >= best.threshold]),
        )

    def summary(self) -> list[NodeGroup]:
        floors = [
            (
                [min(column) for column in zip(*group.shapes, strict=True)],
                sum(map(self._counts.__getitem__, group.shapes)),
            )
            for group in self._groups
        ]
        return [
            NodeGroup(count=min(count, _MAX_COUNT), free=format_resources(dict(zip(self._names, floor, strict=True))))
            for floor, count in sorted(floors, reverse=True)
        ]

    def _with_best_split(self, shapes: list[_Free]) -> _Group:
        best = _Group(shapes, 0.0, 0, 0)
        for column, total in enumerate(self._totals):
            ordered = sorted(shapes, key=itemgetter(column), reverse=True)
            least, above = ordered[-1][column], 0
            for free in ordered:
                if free[column] == least:
                    break
                above += self._counts[free]
                if (gain := (free[column] - least) * above / total) > best.gain:
                    best = _Group(shapes, gain, column, free[column])
        return best


def group_pools(nodes_by_pool: Sequence[Mapping[FrozenAmounts, int]], max_groups: int) -> list[list[NodeGroup]]:
    """Group each pool's nodes, given as a count for each free amount, in at most `max_groups` for all pools."""
    pools = [_Pool(nodes) for nodes in nodes_by_pool]
    while pools and sum(map(len, pools)) < max_groups and (best := max(pools, key=_Pool.gain)).gain():
        best.split()
    return [pool.summary() for pool in pools]


def group_nodes(nodes: Sequence[Mapping[str, int]], max_groups: int = MAX_NODE_GROUPS) -> list[NodeGroup]:
    return group_pools([Counter(tuple(node.items()) for node in nodes)], max_groups)[0]
