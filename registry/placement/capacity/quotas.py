"""What each namespace's ResourceQuotas leave on each cluster, after the reservations made for that namespace."""

from collections.abc import Iterable, Mapping

import numpy as np

from registry.placement.capacity.demand import Amounts, Demand, needs_of
from registry.placement.capacity.matching import Reservation
from registry.placement.capacity.nodes import UNLIMITED
from registry.placement.cluster_info import ClusterInfo
from registry.placement.storage.cells import Extent, Ints
from registry.placement.storage.tables import NOT_REPORTED, AmountTable


class QuotaColumns:
    def __init__(self, extent: Extent) -> None:
        self._left = AmountTable(extent)  # By `namespace/resource`.

    def change(self, row: int, old: ClusterInfo, new: ClusterInfo, before: Reservation, after: Reservation) -> None:
        if not (old.quota_room or new.quota_room):
            return
        was, now, reserved = old.quota_room or {}, new.quota_room or {}, after.by_namespace()
        changed = {*before.by_namespace(), *reserved}
        if was is not now:
            changed.update(name for name in was.keys() | now.keys() if was.get(name) != now.get(name))
        self._left.change(row, _cells_of(was, changed, {}), _cells_of(now, changed, reserved))

    def applies_to(self, demand: Demand) -> bool:
        return demand.namespace is not None and not self._left.is_empty() and bool(demand.requests or demand.overhead)

    def fit(self, rows: Ints, demand: Demand) -> Ints:
        """How many more replicas the quotas admit, beside the overhead."""
        fit = np.full(len(rows), UNLIMITED)
        needs = needs_of(demand.requests) if demand.requests else {}
        for name in needs.keys() | demand.overhead.keys():
            if self._left.has(key := f"{demand.namespace}/{name}"):
                left = self._left.read(key, rows)
                is_limited = left != NOT_REPORTED
                left -= demand.overhead.get(name, 0)
                times = left // needs[name] if name in needs else np.where(left < 0, 0, UNLIMITED)
                np.minimum(fit, np.maximum(times, 0), out=fit, where=is_limited)
        return fit


def quota_left(info: ClusterInfo, reservation: Reservation, namespace: str | None) -> Amounts:
    """Of the resources that have a quota. An amount is negative where more is reserved than the quota leaves."""
    quota = (info.quota_room or {}).get(namespace or "", {})
    reserved = reservation.in_namespace(namespace) if quota else {}
    return {name: amount - reserved.get(name, 0) for name, amount in quota.items()}


def _cells_of(quotas: Mapping[str, Amounts], namespaces: Iterable[str], reserved: Mapping[str, Amounts]) -> Amounts:
    return {
        f"{namespace}/{name}": max(amount - reserved.get(namespace, {}).get(name, 0), 0)
        for namespace in namespaces
        for name, amount in quotas.get(namespace, {}).items()
    }
