"""Says why a cluster has too little room: the selector, the taint, the quota or the resource."""

from collections.abc import Sequence

from registry.placement.capacity.demand import NO_RULES, Amounts, Demand, NodeRules, needs_of
from registry.placement.capacity.matching import (
    Reservation,
    held_against,
    held_against_untainted,
    meets_term,
    pools_of,
    total_of,
    usable_pools,
)
from registry.placement.capacity.nodes import PODS
from registry.placement.capacity.quotas import quota_left
from registry.placement.cluster_info import ClusterInfo, Pool
from registry.schema.base import quote
from registry.schema.node_pools import some_may_match
from registry.schema.quantities import format_quantity


def why_no_room(info: ClusterInfo, reservation: Reservation, demand: Demand) -> str:
    """For a cluster that has room for no replica."""
    if demand.stated_rules and demand.nodes and not usable_pools(info, demand, elastic=True):
        return why_no_nodes(info, demand.nodes)
    left = quota_left(info, reservation, demand.namespace)
    why = why_over_quota if _first_over_quota(left, demand, 1) else why_too_full
    return why(info, reservation, demand, 1)


def why_no_nodes(info: ClusterInfo, rules: NodeRules) -> str:
    if not rules.terms:
        return "nodeAffinity has only empty terms, which match no node"
    pools = [pool for pool in pools_of(info) if pool.groups]
    if not pools:
        return "it has no node that is Ready and not cordoned"
    if taint := _untolerated_among(pools, rules):
        return taint
    if len(rules.terms) > 1:
        return "no node is known to match any term of nodeAffinity"
    for requirement in rules.terms[0]:
        if not any(meets_term(pool, (requirement,)) for pool in pools):
            wanted = quote(str(requirement))
            if any(some_may_match(pool, requirement) for pool in pools):
                return f"some nodes may match {wanted}, but its report does not tell them from the rest of their pool"
            return f"no node matches {wanted}"
    return f"no node is known to match all of {quote(','.join(map(str, rules.terms[0])))}"


def why_over_quota(info: ClusterInfo, reservation: Reservation, demand: Demand, needed: int) -> str:
    left = quota_left(info, reservation, demand.namespace)
    name = _first_over_quota(left, demand, needed)
    subject = f"the ResourceQuotas of namespace {demand.namespace} leave"
    if name is None:
        return f"{subject} too little"
    return f"{subject} {format_quantity(max(left[name], 0), name)} of {name}, and {_needs_text(demand, name)}"


def why_too_full(info: ClusterInfo, reservation: Reservation, demand: Demand, needed: int) -> str:
    free, where = _free_for(info, reservation, demand)
    for name in {**(needs_of(demand.requests) if demand.requests else {}), **demand.overhead}:
        if name not in free and name == PODS and not demand.requests.get(PODS):
            continue
        if free.get(name, 0) < _wanted(demand, name, needed):
            has = f"has {format_quantity(free[name], name)} of {name} free" if name in free else f"reports no {name}"
            return f"it {has}{where}, and {_needs_text(demand, name)}{_elsewhere(info, demand, {name: 1})}"
    elsewhere = _elsewhere(info, demand, demand.requests)
    return f"its free resources are split across nodes that are each too small{elsewhere}"


def _first_over_quota(left: Amounts, demand: Demand, needed: int) -> str | None:
    return next((name for name, amount in left.items() if _wanted(demand, name, needed) > max(amount, 0)), None)


def _wanted(demand: Demand, name: str, needed: int) -> int:
    return _each(demand, name) * needed + demand.overhead.get(name, 0)


def _each(demand: Demand, name: str) -> int:
    return needs_of(demand.requests)[PODS] if name == PODS and demand.requests else demand.requests.get(name, 0)


def _needs_text(demand: Demand, name: str) -> str:
    each, overhead = _each(demand, name), format_quantity(demand.overhead.get(name, 0), name)
    if not each:
        return f"the overhead needs {overhead}"
    beside = f" beside an overhead of {overhead}" if name in demand.overhead else ""
    return f"a replica needs {format_quantity(each, name)}{beside}"


def _free_for(info: ClusterInfo, reservation: Reservation, demand: Demand) -> tuple[Amounts, str]:
    """What is free in all after reservations, and words that say on which nodes."""
    available, where = info.available, ""
    if info.elastic or (demand.nodes is not None and info.node_pools is not None):
        pools = usable_pools(info, demand, elastic=True)
        available, reservation = total_of(pool.available for pool in pools), held_against(pools, reservation)
        if len(pools) < len(pools_of(info)):
            where = " on the nodes that these pods could use"
        if any(pool.state == "Elastic" for pool in pools):
            where += ", counting the nodes that it can add"
    else:
        reservation = held_against_untainted(info, reservation)
    return {name: max(amount - reservation.total.get(name, 0), 0) for name, amount in available.items()}, where


def _elsewhere(info: ClusterInfo, demand: Demand, wanted: Amounts) -> str:
    """Names the taint that keeps the pods from other nodes that have this much free."""
    if info.node_pools is None and not info.elastic:
        return ""
    rules = demand.nodes or NO_RULES
    others = [
        pool
        for pool in pools_of(info)
        if any(all(free.get(name, 0) >= need for name, need in wanted.items()) for _, free in pool.groups)
    ]
    taint = _untolerated_among(others, rules)
    return f"; {taint}" if taint else ""


def _untolerated_among(pools: Sequence[Pool], rules: NodeRules) -> str | None:
    for pool in pools:
        if (taint := rules.untolerated(pool.taints)) and any(meets_term(pool, term) for term in rules.terms):
            return f"nodes that would suit have the taint {taint}, which is not in nodeTolerations"
    return None
