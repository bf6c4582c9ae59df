"""How many replicas fit on each cluster: by its totals, and node by node where node sizes are known.

Room may be understated, and is never overstated. All of it is integer arithmetic.
"""

from collections.abc import Mapping, Sized
from dataclasses import dataclass

import numpy as np

from registry.placement.cells import Cells, Extent, Ints
from registry.placement.facts import ClusterFacts, NodeGroups
from registry.placement.tables import NOT_REPORTED, AmountTable
from registry.schema.limits import MAX_NODE_GROUPS
from registry.schema.quantities import MAX_MILLI

UNLIMITED = MAX_MILLI
PODS = "pods"
ONE_POD = 1000

_NODE_COUNT = ""  # Stored beside the node groups' resources, none of which can have this name.
_BATCH = 512  # Clusters whose node groups are worked on at once, so that they stay in the processor's cache.


@dataclass(frozen=True, slots=True)
class Reservation:
    total: Mapping[str, int]
    largest_pod: Mapping[str, int]


NO_RESERVATION = Reservation({}, {})


class RoomColumns:
    def __init__(self, extent: Extent, clusters: Sized) -> None:
        self._clusters = clusters
        self.free = AmountTable(extent)
        self._reserved = AmountTable(extent)
        self._largest_pod = AmountTable(extent)
        self._nodes = AmountTable(extent, (MAX_NODE_GROUPS,))
        self._width = Cells(extent, np.int8)  # Node groups, or 0 where node sizes are unknown.

    def change(self, row: int, old: ClusterFacts, new: ClusterFacts, before: Reservation, after: Reservation) -> None:
        reserved = after.total
        free = {name: max(amount - reserved.get(name, 0), 0) for name, amount in new.available.items()}
        self.free.change(row, old.available, free)
        if before is not after:
            self._reserved.change(row, before.total, after.total)
            self._largest_pod.change(row, before.largest_pod, after.largest_pod)
        if old.node_room != new.node_room:
            self._nodes.change(row, _by_resource(old.node_room), _by_resource(new.node_room))
            if old.node_room is not None:
                self._width.drop(row)
            if new.node_room is not None:
                self._width.add(row, len(new.node_room) or 1)

    def fit(self, rows: Ints, requests: Mapping[str, int]) -> Ints:
        """How many more replicas each row can take. `requests` is not empty."""
        needs = needs_of(requests)
        fit = self._fit_in_total(rows, needs, requests)
        if self._width.used:
            width = self._width.read(rows) * (fit > 0)
            narrowest_first = width.argsort(kind="stable")[len(rows) - np.count_nonzero(width) :]
            for start in range(0, len(narrowest_first), _BATCH):
                batch = narrowest_first[start : start + _BATCH]
                fit[batch] = np.minimum(fit[batch], self._fit_on_nodes(rows[batch], int(width[batch[-1]]), needs))
        return fit

    def _fit_in_total(self, rows: Ints, needs: Mapping[str, int], requests: Mapping[str, int]) -> Ints:
        fit = None
        for name, need in needs.items():
            times = self.free.read(name, rows)
            times //= need  # Leaves NOT_REPORTED as it is.
            if not self.free.covers(name, len(self._clusters)):
                # The pod that every replica takes counts only where pods are reported.
                times[times == NOT_REPORTED] = 0 if requests.get(name) else UNLIMITED
            fit = times if fit is None else np.minimum(fit, times, out=fit)
        assert fit is not None
        return fit

    def _fit_on_nodes(self, rows: Ints, width: int, needs: Mapping[str, int]) -> Ints:
        counts = self._nodes.read(_NODE_COUNT, rows, width)
        free = {name: self._nodes.read(name, rows, width) for name in needs}
        # A summary that names pods for no node leaves them to the cluster's total.
        free[PODS][free[PODS][:, 0] == NOT_REPORTED] = UNLIMITED
        each = _fit_on_each(free, needs)
        fit = _saturating_dot(counts, each)
        if self._reserved.is_empty():
            return fit
        reserved = {name: np.maximum(self._reserved.read(name, rows), 0) for name in needs}
        some = np.flatnonzero(np.any(list(reserved.values()), axis=0))
        if len(some):
            free = {name: amounts[some] for name, amounts in free.items()}
            reserved = {name: amounts[some] for name, amounts in reserved.items()}
            lost = self._most_lost(rows[some], counts[some], each[some], free, reserved, needs)
            # Whatever the pods are, no node can lose more than the whole reservation.
            drained = {name: np.maximum(free[name], 0) - reserved[name][:, None] for name in needs}
            fit[some] = np.maximum(fit[some] - lost, _saturating_dot(counts[some], _fit_on_each(drained, needs)))
        return fit

    def _most_lost(
        self,
        rows: Ints,
        counts: Ints,
        each: Ints,
        free: Mapping[str, Ints],
        reserved: Mapping[str, Ints],
        needs: Mapping[str, int],
    ) -> Ints:
        """The most places that reserved pods can take from the nodes, wherever they land: the lower of two bounds."""
        useful = (each > 0) & (counts > 0)
        nodes = (counts * useful).sum(axis=1)
        pods = np.where(reserved[PODS] > 0, -(-reserved[PODS] // ONE_POD), UNLIMITED)
        # A node loses its first place once its slack is used up, and one more for each further request's worth.
        by_amount: Ints = np.minimum(nodes, pods)
        # One pod takes at most as many places as it is times larger than the request.
        per_pod: Ints = np.ones(len(rows), np.int64)
        for name, need in needs.items():
            slack = np.where(useful, free[name] - each * need, UNLIMITED).min(axis=1)
            further = np.maximum(reserved[name] - 1 - slack, 0) // need
            by_amount = by_amount + np.minimum(further, UNLIMITED - by_amount)
            if name != PODS:
                largest = self._largest_pod.read(name, rows)
                per_pod = np.maximum(per_pod, -(-np.where(largest < 0, reserved[name], largest) // need))
        return np.minimum(by_amount, _saturating_dot(pods[:, None], per_pod[:, None]))


def needs_of(requests: Mapping[str, int]) -> dict[str, int]:
    """What one replica takes: its requests that are not zero, and at least one pod."""
    return {name: need for name, need in requests.items() if need} | {PODS: max(requests.get(PODS, 0), ONE_POD)}


def _by_resource(groups: NodeGroups | None) -> dict[str, list[int]]:
    if groups is None:
        return {}
    padding = [0] * (MAX_NODE_GROUPS - len(groups))
    names = {name for _, free in groups for name in free}
    amounts = {name: [free.get(name, 0) for _, free in groups] + padding for name in names}
    return amounts | {_NODE_COUNT: [count for count, _ in groups] + padding}


def _fit_on_each(free: Mapping[str, Ints], needs: Mapping[str, int]) -> Ints:
    each = free[PODS] // needs[PODS]
    for name, need in needs.items():
        if name != PODS:
            np.minimum(each, free[name] // need, out=each)
    return np.maximum(each, 0, out=each)


def _saturating_dot(left: Ints, right: Ints) -> Ints:
    """Each row's sum of products, or `UNLIMITED` where that is less."""
    total: Ints = np.einsum("ij,ij->i", left, right)
    if int(left.max()) * int(right.max()) * left.shape[1] > UNLIMITED:
        # A true sum that rounds to less than 1.5 x 2^63 has wrapped at most once, which shows in its sign.
        rough = np.einsum("ij,ij->i", left.astype(np.float64), right.astype(np.float64))
        total[(rough > 1.5 * UNLIMITED) | (total < 0)] = UNLIMITED
    return total
