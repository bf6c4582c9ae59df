"""The last step of filtering: rejects the clusters with too little room, each under the cause."""

from collections.abc import Callable
from functools import partial

import numpy as np

from registry.placement.capacity.causes import why_no_nodes, why_over_quota, why_too_full
from registry.placement.capacity.demand import Demand
from registry.placement.capacity.fit import Rooms
from registry.placement.capacity.matching import Reservation
from registry.placement.cluster_info import ClusterInfo
from registry.placement.index.columns import FleetReader
from registry.placement.storage.cells import Ints, Mask

Keep = Callable[[Mask, str, Callable[[Ints], list[str]]], None]
"""`FilterResult.keep`."""
_Why = Callable[[ClusterInfo, Reservation, Demand, int], str]


def reject_for_room(
    fleet: FleetReader,
    rows: Ints,
    room: Rooms,
    enough: Mask,
    demand: Demand,
    current: Ints | None,
    needed: int,
    keep: Keep,
) -> None:
    """`enough` has an entry for each of `rows`, and `current` one for every row of the fleet."""
    failed = rows[~enough]
    shares = np.zeros(len(failed), np.int64) if current is None else np.maximum(current[failed], 0)
    unexplained = np.ones(len(failed), np.bool_)

    def reject(some: Mask, reason: str, describe: Callable[[Ints], list[str]]) -> None:
        passed = np.ones(fleet.row_count, np.bool_)
        passed[failed[some & unexplained]] = False
        unexplained[some] = False
        keep(passed, reason, describe)

    def describe(why: _Why, some: Ints) -> list[str]:
        fits = room.with_elastic(rows.searchsorted(some)).tolist() if needed > 1 else [0] * len(some)
        messages = []
        for info, share, fit in zip(
            fleet.infos_of(some), shares[failed.searchsorted(some)].tolist(), fits, strict=True
        ):
            cause = why(info, fleet.reservation_of(info.name), demand.without_overhead() if share else demand, needed)
            messages.append(f"{fit} of {needed} replicas fit: {cause}" if needed > 1 else cause)
        return messages

    if demand.stated_rules is not None and (rules := demand.nodes) is not None:
        matched = fleet.read_room(failed, lambda room, rows: room.has_nodes_for(rows, rules))
        reject(~matched, "NoMatchingNodes", lambda some: [why_no_nodes(info, rules) for info in fleet.infos_of(some)])
    if demand.namespace is not None and fleet.any_columns(lambda columns: columns.room.quotas.applies_to(demand)):
        admitted = np.where(
            shares > 0,
            fleet.read_room(failed, lambda room, rows: room.quotas.fit(rows, demand.without_overhead())),
            fleet.read_room(failed, lambda room, rows: room.quotas.fit(rows, demand)),
        )
        reject(admitted < needed - shares, "ResourceQuotaExceeded", partial(describe, why_over_quota))
    reject(unexplained, "InsufficientRoom", partial(describe, why_too_full))
