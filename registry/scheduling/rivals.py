"""Whether room that one workload gives up on a cluster can be of use to another."""

from collections.abc import Callable
from datetime import UTC, datetime

from registry.placement.capacity.demand import Demand, demand_of_query
from registry.placement.capacity.matching import PodKind, could_land, usable_pools
from registry.placement.cluster_info import Pool
from registry.placement.eligibility import FilterResult, filter_clusters
from registry.placement.inputs import JOB_POOL_FIELDS
from registry.scheduling.records import PlacementRecord
from registry.scheduling.references import references_of
from registry.scheduling.reservations import FleetState, decided_demand
from registry.schema.placement import PlacementQuery

_ANY_CLUSTER = PlacementQuery()


def rivals_of(state: FleetState, record: PlacementRecord, now: float) -> Callable[[PlacementRecord, str], bool]:
    """A test of whether a holder's pods on a cluster may be in the way of `record`. In doubt, they are."""
    fleet, rules = state.fleet, record.rules
    query = _ANY_CLUSTER.replace(division=rules.division, **{field: getattr(rules, field) for field in JOB_POOL_FIELDS})
    filtered = FilterResult(fleet, record.cluster_sets, explain=False)
    references = references_of(state, rules, record.team_sets, now)
    eligible = set(
        fleet.names_of(filter_clusters(fleet, query, datetime.fromtimestamp(now, UTC), references, filtered).rows)
    )
    demand = demand_of_query(rules, record.namespace)
    has_quota = state.quota_usage.quota_of(record.namespace) is not None

    def is_rival(holder: PlacementRecord, cluster: str) -> bool:
        if cluster not in eligible:
            return False
        info, held = fleet[cluster], decided_demand(holder)
        pools = [pool for pool in usable_pools(info, demand, elastic=True) if _has_resources(pool, demand)]
        shares_a_quota = (has_quota and holder.namespace == record.namespace) or (
            held.namespace == demand.namespace and held.namespace in (info.quota_room or ())
        )
        if shares_a_quota or demand.overhead:
            return bool(pools)
        reachable = (pool for pool in pools if could_land(PodKind((), held.overhead_nodes), pool))
        return any(held.overhead or _has_resources(pool, held) for pool in reachable)

    return is_rival


def _has_resources(pool: Pool, demand: Demand) -> bool:
    return all(name in pool.available or name in pool.resources for name, need in demand.requests.items() if need)
