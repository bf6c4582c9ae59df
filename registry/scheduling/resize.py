"""A placement's room on the clusters that it already uses, when it is resized or rebalanced.

Normally the engine takes that room to be the current share plus what is free. This fails in two cases: after
`requests`, `overhead`, `namespace` or a node rule changes, the current replicas are of another kind, and in a rebalance
the engine is not told the shares. The engine then gets an overlay that states the room on those clusters, once the
placement has given back what it takes there.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from registry.placement.capacity.demand import Demand, demand_of_query, needs_of
from registry.placement.capacity.fit import room_for
from registry.placement.capacity.matching import NO_RESERVATION, held_against, total_of, usable_pools
from registry.placement.capacity.nodes import UNLIMITED
from registry.placement.capacity.quotas import quota_left
from registry.placement.capacity.vacated import fit_once_vacated, plus, times_in
from registry.placement.cluster_info import ClusterInfo
from registry.placement.index.columns import FleetReader
from registry.placement.index.overlay import FleetOverlay
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState, WhatIf, decided_demand
from registry.schema.quantities import parse_resources

Shares = dict[str, int | None]


class _Room(NamedTuple):
    """In replicas."""

    existing: int
    with_elastic: int

    def plus(self, replicas: int) -> "_Room":
        return _Room(*(min(max(each + replicas, 0), UNLIMITED) for each in self))

    def between(self, least: int, most: int) -> "_Room":
        return _Room(*(max(min(each, most), least) for each in self))


def engine_inputs(state: FleetState, record: PlacementRecord, *, rebalance: bool) -> tuple[FleetReader, Shares]:
    """The fleet to query for this placement, and the shares to pass as `current`.

    After a resize the shares are cut to what still fits, and in a rebalance there are none. Use both at once: they
    describe `state` as it is now.
    """
    rules, fleet = record.rules, state.fleet
    shares = {name: share for name, share in record.shares.items() if name in fleet}
    resized = (
        parse_resources(rules.requests) != parse_resources(record.sized_for)
        or rules.pod_rules != record.sized_with
        or (rules.reserves and not record.reserving)
    )
    if not (shares and (rebalance or resized) and (demand := demand_of_query(rules, record.namespace)).is_checked):
        return fleet, {} if rebalance else shares
    rooms = _Resize(state, record, demand, shares).rooms(resized)
    kept = {} if rebalance else {name: min(share or 1, rooms[name].with_elastic) for name, share in shares.items()}
    if rules.replicas is None:
        # Such a placement may use the whole fleet, and needs only to fit once: most clusters can stay as they are.
        fits = _fits(fleet, shares, demand) if rebalance else {}
        rooms = {name: rooms[name] for name, fit in fits.items() if not fit.existing}
    overlay = FleetOverlay(fleet)
    for name, room in rooms.items():
        keeps = kept.get(name, 0)
        overlay.fix_room(name, *room.plus(-keeps if demand.requests else 0))  # The engine adds the kept share back.
        if any(preference.resource for preference in rules.prefer):
            given_back = plus(fleet[name].available, needs_of(parse_resources(record.sized_for)), shares[name] or 1)
            free = plus(plus(given_back, state.excess(name), -1), needs_of(demand.requests), -keeps)
            overlay.edit(name, partial(replace, available=free))
            overlay.override_reservation(name, lambda: NO_RESERVATION)
    return overlay if rooms else fleet, {name: share for name, share in kept.items() if share}


class _Resize:
    def __init__(self, state: FleetState, record: PlacementRecord, demand: Demand, shares: Shares) -> None:
        self._state, self._record, self._shares = state, record, shares
        self._old, self._new = decided_demand(record), demand
        self._used = {name: state.usage(record.key, name) for name in shares}
        self._without_it = WhatIf(state)
        self._without_it.replace(record, None)

    def rooms(self, resized: bool) -> dict[str, _Room]:
        rooms = self._after_resize() if resized else self._with_shares()
        return {
            name: room.between(self._share_that_stays(name) if resized else 0, self._quota_admits(name))
            for name, room in rooms.items()
        }

    def _with_shares(self) -> dict[str, _Room]:
        """What is free, and the places of its own replicas. A share that no node could run has no places."""
        fleet, demand = self._state.fleet, self._new._replace(namespace=None)
        rooms = {}
        for name, fit in _fits(fleet, self._shares, demand.without_overhead()).items():
            has_nodes = demand.stated_rules is None or usable_pools(fleet[name], demand, elastic=True)
            rooms[name] = fit.plus(self._shares[name] or 1) if has_nodes else fit
        # Where nothing has started, the share may be waiting for nodes that do not exist yet.
        waiting = [name for name in rooms if self._record.reserving and fleet[name].elastic and not self._used[name]]
        return rooms | _fits(self._without_it.fleet, waiting, demand)

    def _after_resize(self) -> dict[str, _Room]:
        fleet, demand = self._without_it.fleet, self._new._replace(namespace=None)
        rooms = _fits(fleet, [name for name in self._shares if not self._used[name]], demand)
        # Where its pods run, so does its overhead, and only an increase needs room.
        increase = {name: more for name, more in plus(demand.overhead, self._old.overhead, -1).items() if more}
        demand = demand._replace(overhead=needs_of(increase) if increase else {})
        for name, fit in _fits(fleet, [name for name in self._shares if self._used[name]], demand).items():
            vacated = self._fit_once_vacated(fleet[name], demand) if demand.requests else 0
            rooms[name] = fit.plus(max(vacated - fit.existing, 0))
        return rooms

    def _fit_once_vacated(self, info: ClusterInfo, demand: Demand) -> int:
        """The room on the nodes that exist, once the running replicas have left them."""
        pools, used = usable_pools(info, demand, elastic=False), self._used[info.name]
        if info.node_pools is not None:
            used = total_of(parse_resources(pool.usage.get(self._record.key, {})) for pool in pools)
        used = plus(used, self._old.overhead, -1)
        if not (pools and any(used.values())):
            return 0
        others = held_against(pools, self._without_it.fleet.reservation_of(info.name)).total
        pending, needs = total_of([others, demand.overhead]), needs_of(demand.requests)
        free = plus(total_of(pool.available for pool in pools), used)
        if any(free.get(name, 0) < pending[name] for name in demand.overhead):
            return 0
        fit = times_in(plus(free, pending, -1), needs)
        if info.node_pools is None and info.node_room is None:
            return fit
        return min(fit, fit_once_vacated([group for pool in pools for group in pool.groups], used, pending, needs))

    def _quota_admits(self, name: str) -> int:
        new, fleet = self._new, self._without_it.fleet
        if not (fleet[name].quota_room and (new.requests or new.overhead)):
            return UNLIMITED
        used = self._used[name] if new.namespace == self._old.namespace else {}
        left = quota_left(fleet[name], fleet.reservation_of(name), new.namespace)
        left = {key: amount + used.get(key, 0) - new.overhead.get(key, 0) for key, amount in left.items()}
        if any(left.get(key, 0) < 0 for key in new.overhead):
            return 0
        needs = needs_of(new.requests) if new.requests else {}
        return min((max(left[key], 0) // need for key, need in needs.items() if key in left), default=UNLIMITED)

    def _share_that_stays(self, name: str) -> int:
        """The whole share if each new replica fits wherever an old one does, and otherwise 0."""
        old, new, record, info = self._old, self._new, self._record, self._state.fleet[name]
        if (record.rules.reserves and not record.reserving) or (info.quota_room and new.namespace != old.namespace):
            return 0
        for before, after in ((needs_of(old.requests), needs_of(new.requests)), (old.overhead, new.overhead)):
            if any(need > before.get(key, 0) for key, need in after.items()):
                return 0
        if new.nodes != old.nodes:
            were, are = (usable_pools(info, demand, elastic=True) for demand in (old, new))
            if not are or any(pool not in are for pool in were):
                return 0
        return self._shares[name] or 1


def _fits(fleet: FleetReader, names: Collection[str], demand: Demand) -> dict[str, _Room]:
    if not names:
        return {}
    rows = np.array(fleet.rows_of(names))
    existing = room_for(fleet, rows, demand)
    with_elastic = room_for(fleet, rows, demand, grow=True) if fleet.has_elastic() else existing
    return dict(zip(names, map(_Room, existing.tolist(), with_elastic.tolist()), strict=True))
