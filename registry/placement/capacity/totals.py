"""How many replicas fit on each cluster: by its totals, and node by node where node sizes are known.

Room may be understated, and is never overstated. All of it is integer arithmetic.
"""

from collections.abc import Mapping, Sized
from dataclasses import dataclass

import numpy as np

from registry.placement.capacity.nodes import ONE_POD, PODS, UNLIMITED, NodeColumns
from registry.placement.cluster_info import ClusterInfo
from registry.placement.storage.cells import Extent, Ints
from registry.placement.storage.tables import NOT_REPORTED, AmountTable

__all__ = ["NO_RESERVATION", "ONE_POD", "PODS", "UNLIMITED", "Reservation", "RoomColumns", "needs_of"]


@dataclass(frozen=True, slots=True)
class Reservation:
    """What is subtracted from one cluster's available resources, and the most that one reserved pod requests."""

    total: Mapping[str, int]
    largest_pod: Mapping[str, int]


NO_RESERVATION = Reservation({}, {})


class RoomColumns:
    """The capacity of every row: what is free after reservations, in total and on its nodes."""

    def __init__(self, extent: Extent, clusters: Sized) -> None:
        self._clusters = clusters
        self.free = AmountTable(extent)
        self._reserved = AmountTable(extent)
        self._largest_pod = AmountTable(extent)
        self.nodes = NodeColumns(extent, self._reserved, self._largest_pod)

    def change(self, row: int, old: ClusterInfo, new: ClusterInfo, before: Reservation, after: Reservation) -> None:
        reserved = after.total
        free = {name: max(amount - reserved.get(name, 0), 0) for name, amount in new.available.items()}
        self.free.change(row, old.available, free)
        if before is not after:
            self._reserved.change(row, before.total, after.total)
            self._largest_pod.change(row, before.largest_pod, after.largest_pod)
        if old.node_room != new.node_room:
            self.nodes.change(row, old.node_room, new.node_room)

    def fit(self, rows: Ints, requests: Mapping[str, int]) -> Ints:
        """How many more replicas each row can take. `requests` is not empty."""
        fit = self.fit_in_total(rows, requests)
        if not self.nodes.is_empty():
            self.nodes.lower_to_fit(fit, rows, needs_of(requests))
        return fit

    def fit_at_most(self, rows: Ints, requests: Mapping[str, int]) -> Ints:
        """A cheap upper bound on `fit`, which treats each cluster's nodes as one large node."""
        fit = self.fit_in_total(rows, requests)
        self.nodes.lower_to_sums(fit, rows, needs_of(requests))
        return fit

    def fit_in_total(self, rows: Ints, requests: Mapping[str, int]) -> Ints:
        """How many replicas fit by the cluster's totals, ignoring node sizes."""
        fit = None
        for name, need in needs_of(requests).items():
            times = self.free.read(name, rows)
            if self.free.covers(name, len(self._clusters)):
                unsigned = times.view(np.uint64)  # No amount is negative, and unsigned division is quicker.
                unsigned //= need
            else:
                times //= need  # Leaves NOT_REPORTED as it is.
                # The pod that every replica takes counts only where pods are reported.
                times[times == NOT_REPORTED] = 0 if requests.get(name) else UNLIMITED
            fit = times if fit is None else np.minimum(fit, times, out=fit)
        assert fit is not None
        return fit


def needs_of(requests: Mapping[str, int]) -> dict[str, int]:
    """What one replica takes: its requests that are not zero, and at least one pod."""
    return {name: need for name, need in requests.items() if need} | {PODS: max(requests.get(PODS, 0), ONE_POD)}
