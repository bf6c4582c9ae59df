"""Tables of clusters' room, by pool and by holder."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from registry.cli.output import Columns, first_few, print_section
from registry.schema.node_pools import HOSTNAME_LABEL, ElasticPool
from registry.schema.node_rules import NODE_NAME
from registry.schema.quantities import format_resources, parse_quantity, parse_resources
from registry.schema.room import ClusterRoom, Holder, PoolRoom
from registry.schema.taints import Taint

_SHOWN_LABELS = 4
_SHOWN_HOLDERS = 3
_OTHERS = "(other namespaces)"
_NODE_NAMES = (HOSTNAME_LABEL, NODE_NAME)


class PoolRow(NamedTuple):
    cluster: str
    pool: str
    nodes: object
    taints: list[Taint]
    free: str | None
    reserved: str | None
    elastic: str | None
    holders: list[str]


POOL_COLUMNS: Columns[PoolRow] = {
    "POOL": lambda row: row.pool,
    "NODES": lambda row: row.nodes,
    "TAINTS": lambda row: row.taints,
    "FREE": lambda row: row.free,
    "RESERVED": lambda row: row.reserved,
    "ELASTIC": lambda row: row.elastic,
    "HELD-BY": lambda row: row.holders,
}
_HOLDER_COLUMNS: Columns[Holder] = {
    "PLACEMENT": lambda holder: holder.placement or _OTHERS,
    "RUNNING": lambda holder: brief(holder.running),
    "RESERVED": lambda holder: brief(holder.reserved),
}


def print_room(room: ClusterRoom) -> None:
    print_section("Pools", POOL_COLUMNS, pool_rows(room))
    print_section("Held by", _HOLDER_COLUMNS, room.holders)
    print_section("Quotas", {"NAMESPACE": str, "LEFT": room.quota_room.get}, sorted(room.quota_room))


def pool_rows(room: ClusterRoom) -> list[PoolRow]:
    rows = [
        PoolRow(
            room.name,
            _name_of(pool, room.pools),
            pool.nodes,
            pool.taints,
            free=brief(pool.free),
            reserved=brief(pool.reserved),
            elastic=None,
            holders=first_few([holder.placement or _OTHERS for holder in pool.holders], _SHOWN_HOLDERS),
        )
        for pool in room.pools
    ]
    return rows + [_elastic_row(room.name, pool) for pool in room.elastic_pools]


def _elastic_row(cluster: str, pool: ElasticPool) -> PoolRow:
    total = {name: amount * pool.max_nodes for name, amount in parse_resources(pool.allocatable).items()}
    name = pool.name or ",".join(first_few([f"{key}={value}" for key, value in pool.labels.items()], _SHOWN_LABELS))
    return PoolRow(cluster, name, f"+{pool.max_nodes}", pool.taints, None, None, brief(format_resources(total)), [])


def _name_of(pool: PoolRoom, pools: Sequence[PoolRoom]) -> str:
    """The labels that tell it from the cluster's other pools, without their prefixes."""
    telling = {
        f"{key.rpartition('/')[2]}={value}"
        for key, value in pool.labels.items()
        if key not in _NODE_NAMES and any(other.labels.get(key) != value for other in pools)
    }
    return ",".join(first_few(sorted(telling), _SHOWN_LABELS)) or ("(all)" if len(pools) == 1 else "(rest)")


def brief(quantities: Mapping[str, str]) -> str | None:
    """CPU, memory and devices; the other resources only if there are none of those."""
    names = [name for name in quantities if name in ("cpu", "memory") or "/" in name] or list(quantities)
    return ",".join(f"{name}={rounded(quantities, name)}" for name in names) or None


def rounded(quantities: Mapping[str, str], resource: str) -> str:
    """Rounded down to tenths, and memory in GiB."""
    if resource not in quantities:
        return "-"
    unit, suffix = (2**30, "Gi") if resource == "memory" else (1, "")
    return f"{parse_quantity(quantities[resource]) // (100 * unit) / 10:.1f}".removesuffix(".0") + suffix
