"""Summarizes the free capacity of single nodes in a bounded number of groups (`nodeRoom` in the API).

A group reports the minimum of each resource over its nodes, so the summary never overstates what fits. All nodes start
in one group. The split that recovers the most capacity is made repeatedly, until the limit on groups is reached or each
group holds only equal nodes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from registry.schema.clusters import NodeGroup
from registry.schema.limits import MAX_NODE_GROUPS
from registry.schema.quantities import format_resources

Free = tuple[int, ...]


class _Group(NamedTuple):
    shapes: list[Free]
    gain: float
    """What the best split recovers, as a share of the cluster's free total, so that a rare GPU outweighs some memory.
    """
    column: int
    threshold: int


def group_nodes(nodes: Sequence[Mapping[str, int]], max_groups: int = MAX_NODE_GROUPS) -> list[NodeGroup]:
    names = sorted({name for node in nodes for name in node})
    shapes = [tuple(node.get(name, 0) for name in names) for node in nodes]
    counts, totals = Counter(shapes), [sum(column) for column in zip(*shapes, strict=True)]
    groups = [_with_best_split(list(counts), counts, totals)] if nodes else []
    while 0 < len(groups) < max_groups and (best := max(groups, key=lambda group: group.gain)).gain:
        groups.remove(best)
        groups.append(
            _with_best_split([free for free in best.shapes if free[best.column] < best.threshold], counts, totals)
        )
        groups.append(
            _with_best_split([free for free in best.shapes if free[best.column] >= best.threshold], counts, totals)
        )

    floors = [
        ([min(column) for column in zip(*group.shapes, strict=True)], sum(counts[free] for free in group.shapes))
        for group in groups
    ]
    return [
        NodeGroup(count=count, free=format_resources(dict(zip(names, floor, strict=True))))
        for floor, count in sorted(floors, reverse=True)
    ]


def _with_best_split(shapes: list[Free], counts: Counter[Free], totals: list[int]) -> _Group:
    best = _Group(shapes, 0.0, 0, 0)
    for column, total in enumerate(totals):
        ordered = sorted(shapes, key=itemgetter(column), reverse=True)
        least, above = ordered[-1][column], 0
        for free in ordered:
            if free[column] == least:
                break
            above += counts[free]
            if (gain := (free[column] - least) * above / total) > best.gain:
                best = _Group(shapes, gain, column, free[column])
    return best
