"""A cluster's room as the API shows it: its report and the reservations on it, as far as the caller may see."""

from collections.abc import Mapping

from registry.fleet.records import ClusterRecord, Quantities, StoredNodePool
from registry.identity.callers import User
from registry.scheduling.reservations import Reservations
from registry.schema.pod_requests import Amounts, add, sum_of
from registry.schema.quantities import format_resources, parse_resources
from registry.schema.room import ClusterRoom, Holder, PoolRoom


def room_of(
    cluster: ClusterRecord, reservations: Reservations, user: User, *, totals_only: bool = False
) -> ClusterRoom:
    pools = _pools_of(cluster)
    available = sum_of(parse_resources(pool.available) for pool in pools)
    reserved = reservations.excess(cluster.name)
    elastic: Amounts = {}
    for each in cluster.effective_elastic:
        add(elastic, parse_resources(each.allocatable), each.max_nodes)
    room = ClusterRoom(
        name=cluster.name,
        allocatable=format_resources(sum_of(parse_resources(pool.allocatable) for pool in pools)),
        reserved=format_resources(reserved),
        free=format_resources(_less(available, reserved)),
        elastic=format_resources(_less(elastic, _less(reserved, available))),
    )
    if totals_only:
        return room

    pending: dict[str, Amounts] = {}
    pending_by_pool: list[dict[str, Amounts]] = [{} for _ in pools]
    for holder in reservations.holders(cluster.name):
        if holder.pending:
            pending[holder.owner] = holder.pending
            for number in range(len(pools)) if cluster.node_pools is None else holder.pools:
                pending_by_pool[number][holder.owner] = holder.pending
    return room.replace(
        holders=_holders(cluster.usage, pending, user),
        pools=[_pool_room(pool, held, user) for pool, held in zip(pools, pending_by_pool, strict=True)],
        elastic_pools=list(cluster.effective_elastic),
        quota_room={name: left for name, left in (cluster.quota_room or {}).items() if user.sees_namespace(name)},
    )


def _pools_of(cluster: ClusterRecord) -> tuple[StoredNodePool, ...]:
    if cluster.node_pools is not None:
        return cluster.node_pools
    if not (cluster.allocatable or cluster.available):
        return ()
    whole = StoredNodePool(
        labels={},
        varying_labels={},
        more_labels=True,
        taints=(),
        allocatable=cluster.allocatable,
        available=cluster.available,
        node_room=cluster.node_room or (),
        usage=cluster.usage,
    )
    return (whole,)


def _pool_room(pool: StoredNodePool, pending: Mapping[str, Amounts], user: User) -> PoolRoom:
    reserved = sum_of(pending.values())
    return PoolRoom(
        labels=pool.labels,
        varying_labels=pool.varying_labels,
        more_labels=pool.more_labels,
        taints=list(pool.taints),
        nodes=sum(count for count, _ in pool.node_room) or None,
        allocatable=pool.allocatable,
        reserved=format_resources(reserved),
        free=format_resources(_less(parse_resources(pool.available), reserved)),
        holders=_holders(pool.usage, pending, user),
    )


def _holders(usage: Mapping[str, Quantities], pending: Mapping[str, Amounts], user: User) -> list[Holder]:
    """By name, with those of other namespaces last, as one."""
    amounts: dict[str | None, tuple[Amounts, Amounts]] = {}
    for owner in sorted(usage.keys() | pending.keys()):
        shown = owner if user.sees_namespace(owner.partition("/")[0]) else None
        running, reserved = amounts.setdefault(shown, ({}, {}))
        add(running, parse_resources(usage.get(owner, {})))
        add(reserved, pending.get(owner, {}))
    return [
        Holder(placement=owner, running=format_resources(running), reserved=format_resources(reserved))
        for owner, (running, reserved) in sorted(amounts.items(), key=lambda item: item[0] is None)
    ]


def _less(amounts: Mapping[str, int], taken: Mapping[str, int]) -> Amounts:
    return {name: max(amount - taken.get(name, 0), 0) for name, amount in amounts.items()}
