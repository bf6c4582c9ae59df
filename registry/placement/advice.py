"""For a query that is not met: the one thing to change so that more clusters are eligible.

A name that no cluster has comes first (`spelling.py`). Otherwise it is the last rule that alone keeps clusters out,
since those passed all the earlier ones. That is checked by filtering again without the rule.
"""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

import numpy as np

from registry.placement.capacity.demand import EVERY_NODE, NO_RULES, NodeRules, demand_of_query
from registry.placement.capacity.matching import pools_of
from registry.placement.capacity.nodes import UNLIMITED
from registry.placement.capacity.totals import RoomColumns
from registry.placement.eligibility import DescribeRows, FilterResult, filter_clusters, free_amounts
from registry.placement.filters import FILTERS
from registry.placement.index.columns import FleetReader
from registry.placement.references import References
from registry.placement.spelling import Vocabulary, did_you_mean
from registry.placement.storage.cells import Ints, Mask
from registry.schema.placement import PlacementQuery
from registry.schema.quantities import format_quantity

_MAX_RULES_TRIED = 3
_ROOM = "InsufficientRoom"
_STEP_CAUSES = {
    "Pending": "membership",
    "Revoked": "membership",
    "AffinityMismatch": "affinity",
    "AntiAffinityConflict": "antiAffinity",
    "UntoleratedTaint": "tolerations",
    "ZeroWeight": "weights",
    "MissingSpreadKey": "spread",
    "QuotaExceeded": "the namespace's quota",
    "RecentlyUnschedulable": "what kept its replicas from starting",
    "NoMatchingNodes": "nodeSelector, nodeAffinity or nodeTolerations",
    "ResourceQuotaExceeded": "the members' ResourceQuotas",
    _ROOM: "the room needed",
}
"""For the steps of `filter_clusters` that are not a `Filter`."""
_CAUSES = _STEP_CAUSES | {each.reason: each.cause() for each in FILTERS}
_Refilter = Callable[[FilterResult], object]


class _Trial(FilterResult):
    """For filtering again, among some clusters only and perhaps without one step."""

    def __init__(self, fleet: FleetReader, among: Mask, *, left_out: int = 0, explain: bool = False) -> None:
        super().__init__(fleet, None, explain)
        self.remaining, self.count_remaining = among, int(np.count_nonzero(among))
        self._left_out, self._steps = left_out, 0
        self.rejections: list[tuple[int, str, Mask]] = []
        """Each step that rejected clusters: its number, its reason, and those clusters."""

    def keep(self, passed: Mask, reason: str, describe: DescribeRows | str) -> None:
        self._steps += 1
        if self._steps != self._left_out and (rejected := self.remaining & ~passed).any():
            self.rejections.append((self._steps, reason, rejected))
            super().keep(passed, reason, describe)


def how_to_widen(
    fleet: FleetReader, query: PlacementQuery, now: datetime, references: References, filtered: FilterResult
) -> str:
    if not filtered.rejected:
        return "add clusters"

    def refilter(trial: FilterResult) -> None:
        trial.closed = filtered.closed
        filter_clusters(fleet, query, now, references, trial)

    refilter(traced := _Trial(fleet, filtered.visible))
    _, reason, rejected = traced.rejections[-1]
    advice = None
    if not filtered.count_remaining and reason == _ROOM:
        advice = next(_too_large(fleet, query, np.flatnonzero(rejected)), None)
    elif not filtered.count_remaining:
        advice = next(Vocabulary(fleet, filtered.visible).unknown_names(query), None)
    counts = ", ".join(f"{n} {reason}" for reason, n in sorted(filtered.rejected.items(), key=lambda item: -item[1]))
    return f"{advice or _rule_to_change(fleet, traced, refilter)} (rejected: {counts})"


def _rule_to_change(fleet: FleetReader, traced: _Trial, refilter: _Refilter) -> str:
    for step, reason, rejected in traced.rejections[::-1][:_MAX_RULES_TRIED]:
        without = _Trial(fleet, rejected, left_out=step)
        if reason != _ROOM:  # No rule comes after that one.
            refilter(without)
        if without.count_remaining:
            return f"{_remedy(reason)}, which alone keeps out {_example(fleet, without.remaining, refilter)}"
    _, reason, rejected = traced.rejections[-1]
    return f"{_remedy(reason)} first: more than one rule keeps out {_example(fleet, rejected, refilter)}"


def _remedy(reason: str) -> str:
    return f"change {_CAUSES.get(reason, 'the rule behind ' + reason)}"


def _example(fleet: FleetReader, kept_out: Mask, refilter: _Refilter) -> str:
    """These clusters, with what `explain` says of the first."""
    names = fleet.names_of(kept_out.nonzero()[0])
    first, only = min(names), np.zeros_like(kept_out)
    only[fleet.rows_of([first])] = True
    refilter(trial := _Trial(fleet, only, explain=True))
    [(_, _, [cause])] = trial.verdicts
    return f"{first if len(names) == 1 else f'{len(names)} clusters, such as {first}'}: {cause}"


def _too_large(fleet: FleetReader, query: PlacementQuery, rows: Ints) -> Iterator[str]:
    """A request that by itself fits on none of these clusters, which passed every other rule."""
    demand = demand_of_query(query)
    has_pools = fleet.read_room(rows, lambda room, rows: room.pools.knows(rows))
    for resource, need in demand.requests.items():
        in_usable, in_any = (
            fleet.read_room(rows, partial(_most_in_pools, resource, rules))
            for rules in (demand.nodes or NO_RULES, EVERY_NODE)
        )
        if in_any.max() >= need:
            continue  # A node is large enough. If a node rule keeps the pods off it, that is the thing to change.
        in_total = np.where(has_pools, in_any, free_amounts(fleet, resource, rows))
        if need and in_total.max() < 0:
            reported = set().union(*(pool.available for info in fleet.infos_of(rows) for pool in pools_of(info)))
            yield f"requests: no matching cluster reports {resource}{did_you_mean(resource, reported)}"
        on_a_node = fleet.read_room(rows, partial(_most_on_a_node, resource))
        on_a_node = np.where(has_pools, np.maximum(in_usable, 0), on_a_node)
        if need and (most := int(np.minimum(in_total, on_a_node).max())) < need:
            # Where nodes have more, reservations or the want of node sizes leave only the totals to go by.
            where = "largest node" if most == on_a_node[on_a_node < UNLIMITED].max(initial=-1) else "roomiest cluster"
            needs, has = (format_quantity(amount, resource) for amount in (need, most))
            yield f"requests: a replica needs {needs} of {resource}, and the {where} has {has} free"


def _most_on_a_node(resource: str, room: RoomColumns, rows: Ints) -> Ints:
    return room.nodes.most_on_one(rows, resource)


def _most_in_pools(resource: str, rules: NodeRules, room: RoomColumns, rows: Ints) -> Ints:
    return room.pools.most_on_one(rows, resource, rules)
