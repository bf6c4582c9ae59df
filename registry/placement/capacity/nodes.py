"""How many replicas fit node by node, on the clusters that report what their nodes have free.

A report summarises nodes as groups: a count, and what each node in the group has free. Reserved pods that have not
started could land on any node, so they are assumed to land where they cost the most.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import mul
from typing import NamedTuple

import numpy as np

from registry.placement.cluster_info import NodeGroups
from registry.placement.storage.cells import Cells, Extent, Ints, Mask
from registry.placement.storage.tables import NOT_REPORTED, AmountTable, by_key
from registry.schema.limits import MAX_NODE_GROUPS
from registry.schema.quantities import MAX_MILLI

UNLIMITED = MAX_MILLI
PODS = "pods"
ONE_POD = 1000

_NODE_COUNT = ""  # Stored beside the node groups' resources, none of which can have this name.
_BATCH = 512  # Clusters whose node groups are worked on at once, so that they stay in the processor's cache.


class Pending(NamedTuple):
    """The pods that have yet to land on each of some clusters, by resource: in all, and the most that one requests."""

    total: Mapping[str, Ints]
    largest_pod: Mapping[str, Ints]

    def plus(self, amounts: Mapping[str, int]) -> "Pending":
        """With these further pods on every cluster."""
        if not amounts:
            return self
        more = {name: amounts.get(name, 0) for name in self.total}
        return Pending(
            {name: np.minimum(self.total[name], UNLIMITED - amount) + amount for name, amount in more.items()},
            {name: np.maximum(self.largest_pod[name], amount) for name, amount in more.items()},
        )


class NodeColumns:
    def __init__(self, extent: Extent, reserved: AmountTable, largest_pod: AmountTable) -> None:
        self._reserved = reserved
        self._largest_pod = largest_pod
        self._groups = AmountTable(extent, (MAX_NODE_GROUPS,))
        self._width = Cells(extent, np.int8)  # Node groups, or 0 where node sizes are unknown.
        # Cheap upper and lower bounds, because reading every cluster's groups in each query would be too slow.
        self._sums = AmountTable(extent)
        self._one_node = AmountTable(extent)

    def is_empty(self) -> bool:
        return not self._width.used

    def change(self, row: int, old: NodeGroups | None, new: NodeGroups | None) -> None:
        tables = self._groups, self._sums, self._one_node
        for table, before, after in zip(tables, _cells_of(old), _cells_of(new), strict=True):
            table.change(row, before, after)
        if old is not None:
            self._width.drop(row)
        if new is not None:
            self._width.add(row, len(new) or 1)

    def fill(self, every_row: Sequence[NodeGroups | None]) -> None:
        """Give new columns the cells that `change` would, a resource at a time."""
        known = np.flatnonzero([groups is not None for groups in every_row])
        widths = np.array([len(groups or ()) for groups in every_row], np.int64)
        groups = [group for each in every_row if each for group in each]
        owners = np.repeat(np.arange(len(widths)), widths)
        positions = np.arange(len(groups)) - (widths.cumsum() - widths)[owners]
        counts = np.zeros((len(widths), MAX_NODE_GROUPS), np.int64)
        counts[owners, positions] = [count for count, _ in groups]
        self._width.fill(known, np.maximum(widths[known], 1))
        self._groups.fill(_NODE_COUNT, known, counts[known])
        has_nodes, first = np.count_nonzero(counts, axis=1) > 0, (counts > 0).argmax(axis=1)
        pods = np.full(len(widths), UNLIMITED)
        for name, (numbers, amounts) in by_key(free for _, free in groups).items():
            found = np.array(numbers)
            rows, of_group = np.unique(owners[found], return_inverse=True)
            cells = np.zeros((len(rows), MAX_NODE_GROUPS), np.int64)
            cells[of_group, positions[found]] = amounts
            self._groups.fill(name, rows, cells)
            self._sums.fill(name, rows, saturating_dot(counts[rows], cells))
            on_first = cells[np.arange(len(rows)), first[rows]]
            if name == PODS:
                pods[rows] = on_first
            else:
                self._one_node.fill(name, rows[has_nodes[rows]], on_first[has_nodes[rows]])
        self._one_node.fill(PODS, has_nodes.nonzero()[0], pods[has_nodes])

    def knows(self, rows: Ints) -> Mask:
        """Whether each row's node sizes are known."""
        return self._width.read(rows) > 0

    def most_on_one(self, rows: Ints, resource: str) -> Ints:
        """The most that one node of each row has free, before reservations. Unlimited where sizes are unknown."""
        width = self._width.read(rows)
        most = self._groups.read(resource, rows, int(width.max(initial=1))).max(axis=1, initial=0)
        return np.where(width > 0, most, UNLIMITED)

    def lower_to_fit(self, fit: Ints, rows: Ints, needs: Mapping[str, int], overhead: Mapping[str, int]) -> None:
        """Lower each row's `fit` to what its nodes take."""
        for batch, width in in_batches(self._width.read(rows) * (fit > 0)):
            fit[batch] = np.minimum(fit[batch], self._fit_on_nodes(rows[batch], width, needs, overhead))

    def lower_to_sums(self, fit: Ints, rows: Ints, needs: Mapping[str, int]) -> None:
        """Lower each row's `fit` to what its nodes would take if they were all one node."""
        unsigned = fit.view(np.uint64)
        for name, need in needs.items():
            # Unsigned, NOT_REPORTED is more than any amount.
            sums = self._sums.read(name, rows).view(np.uint64)
            # Only pods can be without a limit in a cluster's totals, and so allow more than the largest sum does.
            np.minimum(unsigned, sums // need, out=unsigned, where=name != PODS or sums < UNLIMITED)

    def fit_on_one(self, rows: Ints, needs: Mapping[str, int]) -> Ints:
        """A lower bound on the fit: what one large node takes even if every reserved pod lands on it."""
        free = {name: self._one_node.read(name, rows) for name in needs}
        if not self._reserved.is_empty():
            for name, amounts in free.items():
                amounts -= np.maximum(self._reserved.read(name, rows), 0)
        return fit_on_each(free, needs)

    def _fit_on_nodes(self, rows: Ints, width: int, needs: Mapping[str, int], overhead: Mapping[str, int]) -> Ints:
        counts = self._groups.read(_NODE_COUNT, rows, width)
        free = {name: self._groups.read(name, rows, width) for name in needs}
        # A summary that names pods for no node leaves them to the cluster's total.
        free[PODS][free[PODS][:, 0] == NOT_REPORTED] = UNLIMITED
        each = fit_on_each(free, needs)
        if self._reserved.is_empty() and not overhead:
            return saturating_dot(counts, each)
        total = {name: np.maximum(self._reserved.read(name, rows), 0) for name in needs}
        stated = {name: self._largest_pod.read(name, rows) for name in needs}
        largest = {name: np.where(amounts < 0, total[name], amounts) for name, amounts in stated.items()}
        return fit_beside(Pending(total, largest).plus(overhead), counts, each, free, needs)


def in_batches(widths: Ints) -> Iterator[tuple[Ints, int]]:
    """The positions whose width is not 0, in batches of similar width, each with its greatest."""
    narrowest_first = widths.argsort(kind="stable")[len(widths) - np.count_nonzero(widths) :]
    for start in range(0, len(narrowest_first), _BATCH):
        batch = narrowest_first[start : start + _BATCH]
        yield batch, int(widths[batch[-1]])


def fit_beside(pending: Pending, counts: Ints, each: Ints, free: Mapping[str, Ints], needs: Mapping[str, int]) -> Ints:
    """How many replicas fit wherever the pending pods land. Arrays have a row of node groups for each cluster."""
    fit = saturating_dot(counts, each)
    some = np.flatnonzero(np.any(list(pending.total.values()), axis=0))
    if len(some):
        free = {name: amounts[some] for name, amounts in free.items()}
        pending = Pending(*({name: amounts[some] for name, amounts in part.items()} for part in pending))
        lost = _most_lost(pending, counts[some], each[some], free, needs)
        # Whatever the pods are, no node can lose more than the whole reservation.
        remaining = {name: np.maximum(free[name], 0) - pending.total[name][:, None] for name in needs}
        fit[some] = np.maximum(fit[some] - lost, saturating_dot(counts[some], fit_on_each(remaining, needs)))
    return fit


def _most_lost(pending: Pending, counts: Ints, each: Ints, free: Mapping[str, Ints], needs: Mapping[str, int]) -> Ints:
    """The most replicas that pending pods can displace, wherever they land: the lower of two bounds."""
    reserved = pending.total
    useful = (each > 0) & (counts > 0)
    nodes = (counts * useful).sum(axis=1)
    pods = np.where(reserved[PODS] > 0, -(-reserved[PODS] // ONE_POD), UNLIMITED)
    # A node loses its first place once its slack is used up, and one more for each further request's worth.
    by_amount: Ints = np.minimum(nodes, pods)
    # One pod takes at most as many places as it is times larger than the request.
    per_pod: Ints = np.ones(len(counts), np.int64)
    for name, need in needs.items():
        slack = np.where(useful, free[name] - each * need, UNLIMITED).min(axis=1)
        further = np.maximum(reserved[name] - 1 - slack, 0) // need
        by_amount = by_amount + np.minimum(further, UNLIMITED - by_amount)
        if name != PODS:
            per_pod = np.maximum(per_pod, -(-pending.largest_pod[name] // need))
    return np.minimum(by_amount, saturating_dot(pods[:, None], per_pod[:, None]))


def _cells_of(groups: NodeGroups | None) -> tuple[Mapping[str, object], ...]:
    """By resource: the amount in each group, on all nodes together, and on one node."""
    if groups is None:
        return {}, {}, {}
    padding = [0] * (MAX_NODE_GROUPS - len(groups))
    counts = [count for count, _ in groups]
    amounts = {name: [free.get(name, 0) for _, free in groups] for name in set().union(*(free for _, free in groups))}
    sums = {name: min(sum(map(mul, counts, each)), UNLIMITED) for name, each in amounts.items()}
    # Agents put their roomiest group first.
    first = next((number for number, count in enumerate(counts) if count), None)
    one_node = {} if first is None else {PODS: UNLIMITED} | {name: each[first] for name, each in amounts.items()}
    return {name: each + padding for name, each in (amounts | {_NODE_COUNT: counts}).items()}, sums, one_node


def fit_on_each(free: Mapping[str, Ints], needs: Mapping[str, int]) -> Ints:
    each = free[PODS] // needs[PODS]
    for name, need in needs.items():
        if name != PODS:
            np.minimum(each, free[name] // need, out=each)
    return np.maximum(each, 0, out=each)


def saturating_dot(left: Ints, right: Ints) -> Ints:
    """Each row's sum of products, or `UNLIMITED` where that is less."""
    total: Ints = np.einsum("ij,ij->i", left, right)
    if int(left.max()) * int(right.max()) * left.shape[1] > UNLIMITED:
        # A true sum that rounds to less than 1.5 x 2^63 has wrapped at most once, which shows in its sign.
        rough = np.einsum("ij,ij->i", left.astype(np.float64), right.astype(np.float64))
        total[(rough > 1.5 * UNLIMITED) | (total < 0)] = UNLIMITED
    return total
