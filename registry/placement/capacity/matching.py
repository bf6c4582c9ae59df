"""Node rules and reservations against the pools of one cluster. `pool_labels.py` matches all pools at once.

A pool's summary may leave open whether a node matches. Such a pool gives no room, yet a reserved pod may land in it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from registry.placement.capacity.demand import NO_RULES, Amounts, Demand, NodeRules
from registry.placement.capacity.nodes import PODS, UNLIMITED
from registry.placement.cluster_info import ClusterInfo, Pool, PoolState
from registry.schema.node_pools import all_match, some_may_match, values_in
from registry.schema.selectors import Requirements


class PodKind(NamedTuple):
    """What reserved pods have in common, as far as room is concerned."""

    size: tuple[tuple[str, int], ...]
    nodes: NodeRules | None = None
    namespace: str | None = None
    is_overhead: bool = False
    """Overhead stands for several pods, and each may need only some of its resources."""


@dataclass(frozen=True, slots=True)
class Reservation:
    """What is subtracted from one cluster's available resources, and the most that one reserved pod requests."""

    total: Amounts
    largest_pod: Amounts
    by_kind: Mapping[PodKind, Amounts] | None = None
    """At most how much of `total` is for each kind of pod. Without it, all is held against every pool."""

    def in_namespace(self, namespace: str | None) -> Amounts:
        return self.by_namespace().get(namespace or "", {})

    def by_namespace(self) -> dict[str, dict[str, int]]:
        sums: dict[str, dict[str, int]] = {}
        for kind, amounts in (self.by_kind or {}).items():
            if kind.namespace is not None:
                own = sums.setdefault(kind.namespace, {})
                for name, amount in amounts.items():
                    own[name] = min(own.get(name, 0) + amount, self.total.get(name, 0))
        return sums


NO_RESERVATION = Reservation({}, {})


def pools_of(info: ClusterInfo) -> list[Pool]:
    """Those that exist, then the elastic ones. A cluster that reports no pools is one pool, which meets any rule."""
    if info.node_pools is not None:
        return [*info.node_pools, *info.elastic]
    groups = [(1, info.available)] if info.node_room is None else info.node_room
    return [pool_of_groups("Unknown", info.available, groups), *info.elastic]


def pool_of_groups(state: PoolState, available: Amounts, groups: Sequence[tuple[int, Amounts]], **others: Any) -> Pool:
    """Fills in `pods` where it is left out: a pool that does not count them takes any number."""
    pods = available.get(PODS, UNLIMITED)
    if not any(PODS in free for _, free in groups):
        groups = [(count, {**free, PODS: pods}) for count, free in groups]
    return Pool(state=state, available={**available, PODS: pods}, groups=groups, **others)


def meets_term(pool: Pool, term: Requirements) -> bool:
    """Whether every node is known to meet the term or, in an elastic pool, whether a node can be made that does."""
    if pool.state != "Elastic":
        return pool.state == "Unknown" or all(all_match(pool, each) for each in term)
    return all(
        any(all(each.matches(value) for each in term if each.key == key) for value in values_in(pool, key))
        for key in {each.key for each in term}
    )


def gives_room(pool: Pool, rules: NodeRules | None) -> bool:
    rules = rules or NO_RULES
    return bool(pool.groups) and not rules.untolerated(pool.taints) and any(meets_term(pool, t) for t in rules.terms)


def could_land(kind: PodKind, pool: Pool) -> bool:
    if not kind.is_overhead and not all(pool.available.get(name) or name in pool.resources for name, _ in kind.size):
        return False
    rules = kind.nodes or NO_RULES
    if pool.taints and rules.untolerated(pool.taints):
        return False
    return pool.state == "Unknown" or any(all(some_may_match(pool, each) for each in term) for term in rules.terms)


def held_against(pools: Sequence[Pool], reservation: Reservation) -> Reservation:
    """The part of a cluster's reservation that could land in these of its pools."""
    if reservation.by_kind is None:
        return reservation
    total: dict[str, int] = {}
    largest: dict[str, int] = {}
    for kind, amounts in reservation.by_kind.items():
        if reachable := [pool for pool in pools if could_land(kind, pool)]:
            for name, amount in amounts.items():
                if most := min(amount, sum(pool.available.get(name, 0) for pool in reachable)):
                    total[name] = min(total.get(name, 0) + most, reservation.total.get(name, 0))
            for name, need in kind.size:
                largest[name] = max(largest.get(name, 0), need)
    return Reservation(total, largest)


def held_against_untainted(info: ClusterInfo, reservation: Reservation) -> Reservation:
    """The part that bears on `available` and `node_room`."""
    if reservation.by_kind is None or (info.node_pools is None and not info.elastic):
        return reservation
    untainted = [pool for pool in pools_of(info) if pool.state != "Elastic" and gives_room(pool, None)]
    return held_against(untainted, reservation)


def usable_pools(info: ClusterInfo, demand: Demand, *, elastic: bool) -> list[Pool]:
    return [pool for pool in pools_of(info) if (elastic or pool.state != "Elastic") and gives_room(pool, demand.nodes)]


def total_of(parts: Iterable[Amounts]) -> dict[str, int]:
    total: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = min(total.get(name, 0) + amount, UNLIMITED)
    return total
