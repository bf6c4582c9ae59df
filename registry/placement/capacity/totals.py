"""How many replicas fit on each cluster: by its totals, node by node where node sizes are known, and within quotas.

A workload with no node rules reads a cluster's `available` and `node_room`, which describe its untainted nodes. So does
any workload on a cluster that reports no pools. The others read `pools.py`.

Room may be understated, and is never overstated. All of it is integer arithmetic.
"""

from collections.abc import Sequence, Sized

import numpy as np

from registry.placement.capacity.demand import Amounts, Demand, NodeRules, needs_of
from registry.placement.capacity.matching import NO_RESERVATION, Reservation, held_against_untainted
from registry.placement.capacity.nodes import PODS, UNLIMITED, NodeColumns
from registry.placement.capacity.pools import PoolColumns
from registry.placement.capacity.quotas import QuotaColumns
from registry.placement.cluster_info import ClusterInfo
from registry.placement.storage.cells import Extent, Ints, Mask
from registry.placement.storage.tables import NOT_REPORTED, AmountTable, by_key


class RoomColumns:
    """The capacity of every row: what is free after reservations, in total, on its nodes and in its pools."""

    def __init__(self, extent: Extent, clusters: Sized) -> None:
        self._clusters = clusters
        self.free = AmountTable(extent)
        self._reserved = AmountTable(extent)
        self._largest_pod = AmountTable(extent)
        self._on_untainted: dict[int, Reservation] = {}
        """What those two tables hold, for the rows where that is only a part of the reservation."""
        self.nodes = NodeColumns(extent, self._reserved, self._largest_pod)
        self.pools = PoolColumns(extent)
        self.quotas = QuotaColumns(extent)

    def change(self, row: int, old: ClusterInfo, new: ClusterInfo, before: Reservation, after: Reservation) -> None:
        self.pools.change(row, old, new, after)
        self.quotas.change(row, old, new, before, after)
        before, part = self._on_untainted.pop(row, before), held_against_untainted(new, after)
        if part is not after:
            self._on_untainted[row] = after = part
        reserved = after.total
        free = {name: max(amount - reserved.get(name, 0), 0) for name, amount in new.available.items()}
        self.free.change(row, old.available, free)
        if before is not after:
            self._reserved.change(row, before.total, after.total)
            self._largest_pod.change(row, before.largest_pod, after.largest_pod)
        if old.node_room != new.node_room:
            self.nodes.change(row, old.node_room, new.node_room)

    def fill(self, blank: ClusterInfo, infos: Sequence[ClusterInfo]) -> None:
        """Set every row of new columns, where nothing is reserved."""
        for name, (rows, amounts) in by_key(info.available for info in infos).items():
            self.free.fill(name, rows, np.maximum(amounts, 0))
        self.nodes.fill([info.node_room for info in infos])
        for row, info in enumerate(infos):
            self.pools.change(row, blank, info, NO_RESERVATION)
            self.quotas.change(row, blank, info, NO_RESERVATION, NO_RESERVATION)

    @property
    def has_node_sizes(self) -> bool:
        return bool(self.pools.reports_pools.used) or not self.nodes.is_empty()

    def room_for(self, rows: Ints, demand: Demand, *, grow: bool = False) -> Ints:
        """How many more replicas each row can take, beside the overhead. With `grow`, elastic pools count too."""
        if demand.nodes is None:
            fit = self._fit_untainted(rows, demand)
        elif self._all_report_pools():
            fit = self.pools.fit(rows, demand, grow=False)
        else:
            fit = np.zeros(len(rows), np.int64)
            pooled, others = self._split(rows, demand.nodes)
            if len(pooled):
                fit[pooled] = self.pools.fit(rows[pooled], demand, grow=False)
            if len(others):
                fit[others] = self._fit_untainted(rows[others], demand)
        if grow and self.pools.has_elastic.used:
            some = self.pools.has_elastic.read(rows).nonzero()[0]
            fit[some] = np.maximum(fit[some], self.pools.fit(rows[some], demand, grow=True))
        return np.minimum(fit, self.quotas.fit(rows, demand)) if self.quotas.applies_to(demand) else fit

    def bounds(self, rows: Ints, demand: Demand) -> Ints:
        """For each row, a cheap lower and upper bound on `room_for`. The demand has requests, and no overhead."""
        bounds = np.zeros((2, len(rows)), np.int64)
        if demand.nodes is None:
            bounds[:] = self._bounds_untainted(rows, demand.requests)
        elif self._all_report_pools():
            bounds[:] = self.pools.bounds(rows, demand.nodes, needs_of(demand.requests))
        else:
            pooled, others = self._split(rows, demand.nodes)
            if len(pooled):
                bounds[:] = self.pools.bounds(rows, demand.nodes, needs_of(demand.requests))
            if len(others):
                bounds[:, others] = self._bounds_untainted(rows[others], demand.requests)
        if self.quotas.applies_to(demand):
            np.minimum(bounds, self.quotas.fit(rows, demand), out=bounds)
        return bounds.T

    def has_nodes_for(self, rows: Ints, rules: NodeRules) -> Mask:
        """Whether the rules allow any node, full or not, that exists or can be made."""
        unchecked: Mask = (self.pools.reports_pools.read(rows) == 0) & bool(rules.terms)
        return unchecked | self.pools.any_usable(rows, rules, grow=True)

    def _all_report_pools(self) -> bool:
        return self.pools.reports_pools.used == len(self._clusters)

    def _split(self, rows: Ints, rules: NodeRules) -> tuple[Ints, Ints]:
        """The positions of the rows that report pools, and of the others. Neither has any if no node can match."""
        reports_pools = self.pools.reports_pools.read(rows if rules.terms else rows[:0]) > 0
        return reports_pools.nonzero()[0], (~reports_pools).nonzero()[0]

    def _fit_untainted(self, rows: Ints, demand: Demand) -> Ints:
        requests, overhead = demand.requests, demand.overhead
        fit = self._fit_in_total(rows, requests, overhead) if requests else np.full(len(rows), UNLIMITED)
        for name, amount in overhead.items():
            free = self.free.read(name, rows)
            fit *= (free >= amount) | ((free == NOT_REPORTED) & (name == PODS))
        if requests and not self.nodes.is_empty():
            self.nodes.lower_to_fit(fit, rows, needs_of(requests), overhead)
        return fit

    def _bounds_untainted(self, rows: Ints, requests: Amounts) -> tuple[Ints, Ints]:
        """One of a cluster's nodes gives a lower bound, and all of them taken as one large node an upper bound."""
        needs = needs_of(requests)
        upper = self._fit_in_total(rows, requests, {})
        self.nodes.lower_to_sums(upper, rows, needs)
        return np.where(self.nodes.knows(rows), np.minimum(self.nodes.fit_on_one(rows, needs), upper), upper), upper

    def _fit_in_total(self, rows: Ints, requests: Amounts, overhead: Amounts) -> Ints:
        """How many replicas fit by the cluster's totals, ignoring node sizes."""
        fit = None
        count = len(self._clusters)
        for name, need in needs_of(requests).items():
            times = self.free.read(name, rows)
            if name in overhead:
                times -= np.clip(times, 0, overhead[name])
            if self.free.covers(name, count):
                unsigned = times.view(np.uint64)  # No amount is negative, and unsigned division is quicker.
                unsigned //= need
            else:
                times //= need  # Leaves NOT_REPORTED as it is.
                # The pod that every replica takes counts only where pods are reported.
                times[times == NOT_REPORTED] = 0 if requests.get(name) else UNLIMITED
            fit = times if fit is None else np.minimum(fit, times, out=fit)
        assert fit is not None
        return fit
