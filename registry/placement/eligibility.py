"""The filter step: narrows the fleet to the clusters that a query may use.

The order is membership, the filters of `filters.py`, affinity, taints, weights, spread keys, and room last because it
costs the most. A rejected cluster is counted under the first that it fails. The step that rejects it also writes its
explanation, so the two cannot disagree.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np

from registry.placement.affinity import affinity_rules
from registry.placement.capacity.demand import demand_of_query
from registry.placement.capacity.fit import Rooms
from registry.placement.cluster_info import ClusterInfo
from registry.placement.filters import filters_of, tiers_of
from registry.placement.index.columns import FleetColumns, FleetReader
from registry.placement.references import References
from registry.placement.room_filter import reject_for_room
from registry.placement.storage.cells import Ints, Mask
from registry.placement.taints import TaintEffects, Tolerations, describe_untolerated
from registry.schema.placement import PlacementQuery, SpreadRule
from registry.schema.selectors import requirements_of
from registry.schema.taints import Effect

DescribeRows = Callable[[Ints], list[str]]
Verdicts = tuple[Ints, str, list[str]]
"""Rows, their reason, and a message for each."""
NOT_CURRENT = -1

_NOT_MEMBERS = {"Pending": "it is waiting for approval", "Revoked": "its membership was revoked"}


@dataclass(slots=True)
class Eligible:
    """Arrays with one entry for each eligible cluster. One is None where all clusters would have the same value."""

    rows: Ints
    room: Rooms
    current: Ints | None
    """The current share, or `NOT_CURRENT`."""
    tier: Ints | None
    """0 for a match of `labelSelector`, 1 for the first of `fallbacks`, and so on."""
    discouraged: Ints | None
    """The number of untolerated PreferNoSchedule taints."""
    weight: Ints | None


@dataclass(frozen=True, slots=True)
class Closed:
    """Clusters that keep their current share and take no more, for a reason that only the caller knows of."""

    reason: str
    clusters: Collection[str] = ()
    cluster_sets: Collection[str] = ()

    def mask(self, fleet: FleetColumns) -> Mask:
        return fleet.named(self.clusters) | fleet.in_sets(self.cluster_sets)


class FilterResult:
    """The clusters that have passed every step so far, and why the others were rejected."""

    def __init__(
        self, fleet: FleetReader, visible_sets: Collection[str] | None, explain: bool, closed: Sequence[Closed] = ()
    ) -> None:
        self.closed = closed
        self._fleet = fleet
        self._explain = explain
        self.remaining = fleet.occupied()
        if visible_sets is not None:
            self.remaining = self.remaining & fleet.compute(lambda columns: columns.in_sets(visible_sets))
        self.count_remaining = int(np.count_nonzero(self.remaining))
        self.rejected: dict[str, int] = {}
        self.verdicts: list[Verdicts] = []
        self.visible = self.remaining
        self.matching = self.remaining
        """Those that passed every step that does not look at `current`."""

    def keep(self, passed: Mask, reason: str, describe: DescribeRows | str) -> None:
        """Reject the clusters that did not pass. `describe` is called with their rows, and only for `explain`."""
        before, self.remaining = self.remaining, self.remaining & passed
        count = self.count_remaining - int(np.count_nonzero(self.remaining))
        if count:
            self.count_remaining -= count
            self.rejected[reason] = self.rejected.get(reason, 0) + count
            if self._explain:
                failed = np.flatnonzero(before & ~passed)
                messages = [describe] * count if isinstance(describe, str) else describe(failed)
                self.verdicts.append((failed, reason, messages))

    def by_cluster(self, describe: Callable[[Sequence[ClusterInfo]], list[str]]) -> DescribeRows:
        """Adapt a function that describes clusters to one that takes their rows."""
        return lambda rows: describe(self._fleet.infos_of(rows))


def filter_clusters(
    fleet: FleetReader, query: PlacementQuery, now: datetime, references: References, result: FilterResult
) -> Eligible:
    """Run every step. Rejections go into `result`, where the caller may already have made some of its own."""
    if fleet.any_columns(_has_non_members):
        for membership, message in _NOT_MEMBERS.items():
            result.keep(fleet.compute(partial(_lacks_membership, membership)), membership, message)
    for each in filters_of(query):
        result.keep(fleet.compute(each.mask), each.reason, result.by_cluster(each.describe))
    if query.affinity or query.anti_affinity:
        for term in affinity_rules(fleet, query, references):
            result.keep(fleet.compute(term.mask), term.reason, term.message)
    result.matching = result.remaining
    current = _current_shares(fleet, query) if query.current else None
    taints = _filter_taints(fleet, query, now, current, result)
    weight = fleet.compute(partial(_weights, query)) if query.division == "Weighted" else None
    if weight is not None:
        result.keep(weight > 0, "ZeroWeight", "weights gives it 0, or no entry matches it")
    for rule in query.spread:
        if rule.is_hard:
            message = f"it has no {'label' if rule.by else 'claim'} {rule.key} to spread by"
            result.keep(group_codes(fleet, rule) > 0, "MissingSpreadKey", message)
    no_growth = taints.no_schedule
    for each_closed in result.closed:
        closed = fleet.compute(each_closed.mask)
        too_small = closed if current is None else closed & (current < _replicas_on_each(query))
        result.keep(~too_small, each_closed.reason, "it takes no more of this placement for now")
        no_growth = closed if no_growth is None else no_growth | closed
    rows, room = _filter_room(fleet, query, current, no_growth, result)
    return Eligible(
        rows=rows,
        room=room,
        current=None if current is None else current[rows],
        tier=fleet.compute(partial(_tiers, query))[rows] if query.fallbacks else None,
        discouraged=None if taints.prefer_no_schedule is None else taints.prefer_no_schedule[rows],
        weight=None if weight is None else weight[rows],
    )


def group_codes(fleet: FleetReader, rule: SpreadRule) -> Ints:
    """Every row's group under the rule, or 0 for none."""
    return fleet.value_codes("labels" if rule.by else "claims", rule.key)[0]


def free_amounts(fleet: FleetReader, resource: str, rows: Ints) -> Ints:
    """What each row has free of one resource after reservations, or `NOT_REPORTED`."""
    return fleet.read_room(rows, lambda room, rows: room.free.read(resource, rows))


def _has_non_members(fleet: FleetColumns) -> bool:
    return not fleet.membership.codes.keys().isdisjoint(_NOT_MEMBERS)


def _lacks_membership(membership: str, fleet: FleetColumns) -> Mask:
    return ~fleet.membership.has_any([membership])


def _replicas_on_each(query: PlacementQuery) -> int:
    return (query.replicas or 1) if query.division == "Duplicate" else query.min_replicas_per_cluster


def _filter_taints(
    fleet: FleetReader, query: PlacementQuery, now: datetime, current: Ints | None, result: FilterResult
) -> TaintEffects:
    """NoExecute rejects any cluster. NoSchedule spares one that already has a sufficient share."""
    tolerations = Tolerations(query.tolerations)
    taints = fleet.taint_effects(tolerations, now)

    def reject(failed: Mask | None, effect: Effect) -> None:
        if failed is not None:
            result.keep(
                ~failed, "UntoleratedTaint", result.by_cluster(partial(_describe_taints, effect, tolerations, now))
            )

    reject(taints.no_execute, "NoExecute")
    if taints.no_schedule is None or current is None:
        reject(taints.no_schedule, "NoSchedule")
    else:
        reject(taints.no_schedule & (current < _replicas_on_each(query)), "NoSchedule")
    return taints


def _describe_taints(
    effect: Effect, tolerations: Tolerations, now: datetime, failed: Sequence[ClusterInfo]
) -> list[str]:
    return [describe_untolerated(info.taints, effect, tolerations, now) for info in failed]


def _current_shares(fleet: FleetReader, query: PlacementQuery) -> Ints:
    known = [share for share in query.current if share.cluster in fleet]
    if query.replicas is None:  # Nothing is divided, so a current cluster holds the one copy that it needs.
        amounts = [int(share.replicas != 0 or not query.requests) for share in known]
    else:
        amounts = [share.replicas or 0 for share in known]
    shares = np.full(fleet.row_count, NOT_CURRENT)
    shares[fleet.rows_of(share.cluster for share in known)] = amounts
    return shares


def _weights(query: PlacementQuery, fleet: FleetColumns) -> Ints:
    # The earliest match wins, so each entry leaves its distance from the end and the largest is kept.
    best = np.zeros(fleet.row_count, np.int16)
    for distance, entry in enumerate(reversed(query.weights), start=1):
        if entry.clusters is not None:
            best[fleet.rows_of(entry.clusters)] = distance
        else:
            matched = fleet.labels.meets_all(requirements_of(entry.label_selector))
            np.maximum(best, matched * np.int16(distance), out=best)
    return np.array([0, *(entry.weight for entry in reversed(query.weights))])[best]


def _tiers(query: PlacementQuery, fleet: FleetColumns) -> Ints:
    tier: Ints = np.argmax([fleet.labels.meets_all(requirements) for requirements in tiers_of(query)], axis=0)
    return tier


def _filter_room(
    fleet: FleetReader, query: PlacementQuery, current: Ints | None, no_schedule: Mask | None, result: FilterResult
) -> tuple[Ints, Rooms]:
    """The rows that remain, and the room of each."""
    rows = result.remaining.nonzero()[0]
    demand, needed = demand_of_query(query), _replicas_on_each(query)
    if current is None:
        room = Rooms(fleet, rows, demand, None, None)
    else:
        shares = np.maximum(current[rows], 0)
        room = Rooms(fleet, rows, demand, shares, None if no_schedule is None else no_schedule[rows])
    enough = room.at_least(needed)
    if np.count_nonzero(enough) == len(rows):
        return rows, room
    reject_for_room(fleet, rows, room, enough, demand, current, needed, result.keep)
    room.keep(enough)
    return rows[enough], room
