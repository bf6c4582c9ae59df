"""The room on single nodes, in a bounded number of groups.

A group promises only the least that any of its nodes has, so the summary never overstates. All nodes start in one
group, and the split that wins back the most room is made until the groups run out or each holds only equal nodes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from registry.schema.clusters import NodeGroup
from registry.schema.limits import MAX_NODE_GROUPS
from registry.schema.quantities import format_resources

Room = tuple[int, ...]


class _Group(NamedTuple):
    rooms: list[Room]
    gain: float
    """Of the best split, as a share of the cluster's free total, so that one rare GPU outweighs a little memory."""
    column: int
    threshold: int


def group_nodes(nodes: Sequence[Mapping[str, int]], max_groups: int = MAX_NODE_GROUPS) -> list[NodeGroup]:
    names = sorted({name for node in nodes for name in node})
    rooms = [tuple(node.get(name, 0) for name in names) for node in nodes]
    counts, totals = Counter(rooms), [sum(column) for column in zip(*rooms, strict=True)]
    groups = [_plan(list(counts), counts, totals)] if nodes else []
    while 0 < len(groups) < max_groups and (best := max(groups, key=lambda group: group.gain)).gain:
        groups.remove(best)
        groups.append(_plan([room for room in best.rooms if room[best.column] < best.threshold], counts, totals))
        groups.append(_plan([room for room in best.rooms if room[best.column] >= best.threshold], counts, totals))

    floors = [
        ([min(column) for column in zip(*group.rooms, strict=True)], sum(counts[room] for room in group.rooms))
        for group in groups
    ]
    return [
        NodeGroup(count=count, free=format_resources(dict(zip(names, floor, strict=True))))
        for floor, count in sorted(floors, reverse=True)
    ]


def _plan(rooms: list[Room], counts: Counter[Room], totals: list[int]) -> _Group:
    best = _Group(rooms, 0.0, 0, 0)
    for column, total in enumerate(totals):
        ordered = sorted(rooms, key=itemgetter(column), reverse=True)
        least, above = ordered[-1][column], 0
        for room in ordered:
            if room[column] == least:
                break
            above += counts[room]
            if (gain := (room[column] - least) * above / total) > best.gain:
                best = _Group(rooms, gain, column, room[column])
    return best
