"""A placement's room on the clusters that it already uses, when it is resized or rebalanced.

Normally the engine takes that room to be the current share plus what is free. This fails in two cases: after
`requests` change, the current replicas are of another size, and in a rebalance the engine is not told the shares. The
engine then gets an overlay in which the placement has given back what it takes on those clusters.

A report does not say which nodes a placement's pods run on, so the room that they would free is a lower bound.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from registry.placement.capacity.totals import NO_RESERVATION, ONE_POD, PODS, UNLIMITED, needs_of
from registry.placement.cluster_info import NodeGroups
from registry.placement.index.columns import FleetReader
from registry.placement.index.overlay import FleetOverlay
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState, WhatIf
from registry.schema.quantities import MAX_MILLI, parse_resources

Shares = dict[str, int | None]
Amounts = Mapping[str, int]


class _Room(NamedTuple):
    """What a cluster offers the placement once its own share is given back."""

    replicas: int
    free: Amounts


def engine_inputs(state: FleetState, record: PlacementRecord, *, rebalance: bool) -> tuple[FleetReader, Shares]:
    """The fleet to query for this placement, and the shares to pass as `current`.

    After a resize the shares are cut to what still fits, and in a rebalance there are none. Use both at once: they
    describe `state` as it is now.
    """
    rules, fleet = record.rules, state.fleet
    shares = {name: share for name, share in record.shares.items() if name in fleet}
    requests = parse_resources(rules.requests)
    resized = requests != parse_resources(record.sized_for) or (rules.reserves and not record.reserving)
    if not (requests and shares and (rebalance or resized)):
        return fleet, {} if rebalance else shares
    needs = needs_of(requests)
    rooms = (
        _room_after_resize(state, record, shares, requests) if resized else _room_with_shares(state, shares, requests)
    )
    kept = {} if rebalance else {name: min(share or 1, rooms[name].replicas) for name, share in shares.items()}
    if rules.replicas is None:
        # Such a placement may use the whole fleet, and needs only to fit once: most clusters can stay as they are.
        rooms = {name: rooms[name] for name, fit in _fits(fleet, shares, requests).items() if rebalance and not fit}
    overlay = FleetOverlay(fleet)
    for name, room in rooms.items():
        # The engine adds the kept share back. One node for each further replica makes it find exactly this room.
        keeps = kept.get(name, 0)
        free, nodes = _plus(room.free, needs, -keeps), [(room.replicas - keeps, needs)]
        overlay.edit(name, partial(replace, available=free, node_room=nodes))
        overlay.override_reservation(name, lambda: NO_RESERVATION)
    return overlay if rooms else fleet, {name: share for name, share in kept.items() if share}


def _room_with_shares(state: FleetState, shares: Shares, requests: Amounts) -> dict[str, _Room]:
    needs = needs_of(requests)
    rooms = {}
    for name, fit in _fits(state.fleet, shares, requests).items():
        share = shares[name] or 1
        rooms[name] = _Room(min(fit + share, UNLIMITED), _plus(_free(state, name, {}), needs, share))
    return rooms


def _room_after_resize(
    state: FleetState, record: PlacementRecord, shares: Shares, requests: Amounts
) -> dict[str, _Room]:
    old_needs, needs = needs_of(parse_resources(record.sized_for)), needs_of(requests)
    smaller = all(need <= old_needs.get(name, 0) for name, need in needs.items())
    share_still_fits = smaller and (record.reserving or not record.rules.reserves)
    without_it = WhatIf(state)
    without_it.replace(record, None)
    rooms = {}
    for name, fit in _fits(without_it.fleet, shares, requests).items():
        used = state.usage(record.key, name)
        free = _free(without_it, name, used)
        if used:
            nodes = state.fleet[name].node_room
            on_nodes = UNLIMITED if nodes is None else fit_once_vacated(nodes, used, without_it.excess(name), needs)
            fit = max(fit, min(times_in(free, needs), on_nodes))
        rooms[name] = _Room(max(fit, (shares[name] or 1) if share_still_fits else 0), free)
    return rooms


def _fits(fleet: FleetReader, shares: Shares, requests: Amounts) -> dict[str, int]:
    fits = fleet.read_room(np.array(fleet.rows_of(shares)), lambda room, rows: room.fit(rows, requests))
    return dict(zip(shares, fits.tolist(), strict=True))


def _free(state: FleetState, cluster: str, given_back: Amounts) -> Amounts:
    return _plus(_plus(state.fleet[cluster].available, given_back, 1), state.excess(cluster), -1)


def _plus(amounts: Amounts, more: Amounts, times: int) -> Amounts:
    return {name: min(max(amount + more.get(name, 0) * times, 0), MAX_MILLI) for name, amount in amounts.items()}


def times_in(free: Amounts, needs: Amounts) -> int:
    """How many replicas fit in `free`. Pods are unlimited where they are not reported."""
    return min(free.get(name, UNLIMITED if name == PODS else 0) // need for name, need in needs.items())


def fit_once_vacated(groups: NodeGroups, used: Amounts, reserved: Amounts, needs: Amounts) -> int:
    """A lower bound on the replicas that fit on the nodes once the placement's running pods are gone.

    `used` is what those pods request in all, and `reserved` what other placements have yet to start.
    """
    nodes = sum(count for count, _ in groups)
    fit = sum(count * times_in(free, needs) for count, free in groups)
    if nodes:
        fit += _least_gained(groups, nodes, used, needs)
    if any(reserved.get(name) for name in needs):
        # A node that takes reserved pods loses one replica, and at most one more for each request's worth of them.
        touched = min(nodes, -(-reserved.get(PODS, 0) // ONE_POD) or nodes)
        fit -= touched + sum(reserved.get(name, 0) // need for name, need in needs.items())
    return max(fit, 0)


def _least_gained(groups: NodeGroups, nodes: int, used: Amounts, needs: Amounts) -> int:
    """The fewest further replicas that the departing pods make room for, wherever they run."""
    pods = max(used.get(PODS, 0) // ONE_POD, 1)
    one = {name: used.get(name, 0) // pods for name in needs}
    useful, scarce = pods, set()
    for count, reported in groups:
        free = {name: reported.get(name, UNLIMITED if name == PODS else 0) for name in needs}
        most = times_in({name: free[name] + one[name] * pods for name in needs}, needs)
        binding = [name for name, need in needs.items() if free[name] // need <= most]
        if not all(one[name] for name in binding):
            return 0
        # This many pods can leave such a node without making room for another replica.
        one_more = times_in(free, needs) + 1
        useful -= count * max((one_more * needs[name] - free[name] - 1) // one[name] for name in binding)
        scarce.update(binding)
    if useful <= 0:
        return 0
    pods_per_replica = max(Fraction(needs[name], one[name]) for name in scarce)
    # Rounding costs either a part of a pod for each replica, or one pod for each node.
    by_replica = -(-useful // ceil(pods_per_replica)) * max(floor(1 / pods_per_replica), 1)
    by_node = floor((useful - min(nodes, pods)) / pods_per_replica) + 1
    return max(by_replica, by_node)
