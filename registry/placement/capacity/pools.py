"""How many replicas fit in the pools that a workload's node rules allow, on the clusters that have pools.

Pools and node groups have tables of their own, in which each takes one *slot*. The usable pools of a cluster are
fitted together, as if they were all that it has, so a reservation that could land in several is subtracted once.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from registry.placement.capacity.demand import NO_RULES, Amounts, Demand, NodeRules, needs_of
from registry.placement.capacity.matching import NO_RESERVATION, Reservation, held_against, pools_of
from registry.placement.capacity.nodes import (
    UNLIMITED,
    Pending,
    fit_beside,
    fit_on_each,
    in_batches,
    saturating_dot,
)
from registry.placement.capacity.pool_labels import PoolLabelColumns
from registry.placement.cluster_info import ClusterInfo, Pool
from registry.placement.storage.cells import Cells, Extent, Ints, Mask, Slots
from registry.placement.storage.tables import NOT_REPORTED, AmountTable
from registry.schema.limits import MAX_ELASTIC_POOLS, MAX_POOL_GROUPS

_MOST = 2**46  # Room is cut to this, which floating point holds exactly.
_STATES = {"Existing": 1, "Unknown": 2, "Elastic": 3}  # 0 is a vacant slot, or a pool with no node.
_REMEMBERED = 4  # Results kept by each of the small caches below.
_FEW = 100  # Up to so many clusters are read directly, with no batches or masks over the whole fleet.
_ROUNDING = 1 + 1e-12  # A factor that covers any rounding error of floating point.


class _Usable(NamedTuple):
    """The pools that some node rules allow."""

    mask: Mask
    slots: Ints
    rows: Ints
    """The cluster of each of `slots`."""


@dataclass(slots=True)
class _Cluster:
    pools: Sequence[Pool] = ()
    pool_slots: list[int] = field(default_factory=list)
    groups: Sequence[tuple[int, int, Amounts]] = ()
    """Each is the position of its pool, a number of nodes, and what each has free."""
    group_slots: list[int] = field(default_factory=list)
    reservation: Reservation = NO_RESERVATION
    held: dict[int, Reservation] = field(default_factory=dict)
    """Recent results of `held_against`, by a bit mask of positions in `pools`."""

    def chosen(self, bits: int) -> list[Pool]:
        return [pool for position, pool in enumerate(self.pools) if bits >> position & 1]

    def held_against(self, bits: int) -> Reservation:
        if bits not in self.held:
            if len(self.held) == _REMEMBERED:
                self.held.clear()
            self.held[bits] = held_against(self.chosen(bits), self.reservation)
        return self.held[bits]


class PoolColumns:
    def __init__(self, extent: Extent) -> None:
        self._extent = extent
        self._clusters: dict[int, _Cluster] = {}
        self._recent: deque[tuple[NodeRules, bool, _Usable]] = deque(maxlen=_REMEMBERED)
        """Recent results of `_match`. They hold until the labels or taints of a pool change."""

        # By cluster.
        self.reports_pools = Cells(extent, np.int8)
        self.has_elastic = Cells(extent, np.int8)
        self._group_slots = Cells(extent, np.int32, shape=(MAX_POOL_GROUPS + MAX_ELASTIC_POOLS,))
        self._width = Cells(extent, np.int8)
        self._reserved = AmountTable(extent)
        self._is_capped = Cells(extent, np.int8)  # Whether a pool's `available` is less than its groups add up to.

        # By pool.
        self._pools = Slots(row=np.intp, state=np.int8, one_node=np.float64)
        self._labels = PoolLabelColumns(self._pools.extent)
        self._sums = AmountTable(self._pools.extent)

        # By node group.
        self._groups = Slots(pool=np.intp, bit=np.uint64, count=np.int64)
        self._free = AmountTable(self._groups.extent)

    def change(self, row: int, old: ClusterInfo, new: ClusterInfo, reservation: Reservation) -> None:
        is_kept = new.node_pools is not None or bool(new.elastic)
        if not is_kept and row not in self._clusters:
            return
        cluster = self._clusters.setdefault(row, _Cluster())
        if old is not new:
            pools = pools_of(new) if is_kept else []
            self.reports_pools.change(row, old.node_pools is not None, new.node_pools is not None)
            self.has_elastic.change(row, bool(old.elastic), bool(new.elastic))
            if pools != cluster.pools:
                self._is_capped.change(row, any(map(_is_capped, cluster.pools)), any(map(_is_capped, pools)))
                self._change_pools(row, cluster, pools)
                self._change_groups(row, cluster)
        reservation = reservation if is_kept else NO_RESERVATION
        self._reserved.change(row, cluster.reservation.total, reservation.total)
        cluster.reservation, cluster.held = reservation, {}
        if not is_kept:
            del self._clusters[row]

    def any_usable(self, rows: Ints, rules: NodeRules, *, grow: bool) -> Mask:
        if len(rows) <= _FEW:
            groups = self._group_slots.read(rows, int(self._width.read(rows).max(initial=0)))
            return np.count_nonzero(self._usable_nodes(groups, rules, grow), axis=1) > 0  # type: ignore[no-any-return]
        found = np.zeros(self._extent.rows, np.bool_)
        found[self._match(rules, grow).rows] = True
        return found[rows]

    def bounds(self, rows: Ints, rules: NodeRules, needs: Amounts) -> tuple[Ints, Ints]:
        """Cheap lower and upper bounds on `fit` without `grow` and overhead: one node of each pool, and its sums.

        Floating point is quicker here, and each bound is moved outward by more than any rounding error.
        """
        usable, size = self._match(rules, False), self._extent.rows
        is_asked = np.zeros(size, np.bool_)
        is_asked[rows] = True
        asked = is_asked.take(usable.rows).nonzero()[0]
        slots, owners = usable.slots.take(asked), usable.rows.take(asked)
        one_node = self._pools["one_node"].take(slots)
        in_sums = {name: self._sums.read(name, slots) * (_ROUNDING / need) for name, need in needs.items()}
        upper = reduce(np.minimum, in_sums.values())
        if self._reserved.is_empty():
            lower = upper * one_node
        else:
            reserved = {name: np.maximum(self._reserved.read(name, owners), 0) * _ROUNDING for name in needs}
            lower = reduce(np.minimum, (in_sums[name] * one_node - reserved[name] / needs[name] for name in needs))

        def summed(each: Any) -> Ints:
            whole = np.floor(np.maximum(each, 0, out=each), out=each)
            return np.minimum(np.bincount(owners, whole, size).take(rows), _MOST).astype(np.int64)

        return summed(lower), summed(upper)

    def fit(self, rows: Ints, demand: Demand, *, grow: bool) -> Ints:
        """With `grow`, elastic pools count too, and a cluster where none of them helps gets 0."""
        if not demand.requests and not demand.overhead:
            return self.any_usable(rows, demand.nodes or NO_RULES, grow=grow) * np.int64(UNLIMITED)
        widths = self._width.read(rows)
        if len(rows) <= _FEW and (width := int(widths.max(initial=0))):
            return self._fit(rows, self._group_slots.read(rows, width), demand, grow)
        fit = np.zeros(len(rows), np.int64)
        for batch, width in in_batches(widths):
            fit[batch] = self._fit(rows[batch], self._group_slots.read(rows[batch], width), demand, grow)
        return fit

    def most_on_one(self, rows: Ints, resource: str, rules: NodeRules) -> Ints:
        """The most that is free on one usable node, elastic ones included, or `NOT_REPORTED`."""
        most = np.full(len(rows), NOT_REPORTED)
        for batch, width in in_batches(self._width.read(rows)):
            groups = self._group_slots.read(rows[batch], width)
            usable = self._usable_nodes(groups, rules, True) > 0
            most[batch] = self._read_free(resource, groups).max(axis=1, where=usable, initial=NOT_REPORTED)
        return most

    def knows(self, rows: Ints) -> Mask:
        """Whether each row has a node here."""
        return self._width.read(rows) > 0

    def _fit(self, rows: Ints, groups: Ints, demand: Demand, grow: bool) -> Ints:
        groups = groups.astype(np.intp)  # Each `take` would convert it otherwise.
        counts = self._usable_nodes(groups, demand.nodes, grow)
        if demand.requests:
            needs = needs_of(demand.requests)
            free = {name: self._read_free(name, groups) for name in needs}
            each = fit_on_each(free, needs)
            if self._reserved.is_empty() and not (demand.overhead or self._is_capped.used or grow):
                return np.minimum(saturating_dot(counts, each), _MOST)
            counts *= each > 0  # What is reserved in a pool that fits no replica takes nothing from them.
            bits = self._bits(groups, counts)
            pending = self._pending(rows, bits, needs).plus(demand.overhead)
            fit = np.minimum(fit_beside(pending, counts, each, free, needs), _MOST)
            if self._is_capped.used:
                self._lower_to_totals(fit, rows, bits, pending, needs)
        else:
            fit = np.where(counts.any(axis=1), UNLIMITED, 0)
        if demand.overhead:
            fit *= self._holds_overhead(rows, groups, demand, grow)
        if grow and demand.requests:
            is_elastic = self._pools["state"][self._groups["pool"][groups]] == _STATES["Elastic"]
            fit *= (is_elastic & (counts > 0)).any(axis=1)
        return fit

    def _usable_nodes(self, groups: Ints, rules: NodeRules | None, grow: bool) -> Ints:
        usable = self._match(rules or NO_RULES, grow).mask.take(self._groups["pool"].take(groups))
        counts: Ints = self._groups["count"].take(groups) * usable
        return counts

    def _read_free(self, name: str, groups: Ints) -> Ints:
        return self._free.read(name, groups.ravel()).reshape(groups.shape)

    def _bits(self, groups: Ints, counts: Ints) -> Ints:
        """For each cluster, the pools that have any of these nodes."""
        bits: Ints = np.bitwise_or.reduce(self._groups["bit"].take(groups) * (counts > 0), axis=1)
        return bits

    def _pending(self, rows: Ints, bits: Ints, needs: Amounts) -> Pending:
        total, largest = ({name: np.zeros(len(rows), np.int64) for name in needs} for _ in range(2))
        if not self._reserved.is_empty():
            some = np.any([self._reserved.read(name, rows) > 0 for name in needs], axis=0).nonzero()[0]
            pairs = zip(rows[some].tolist(), bits[some].tolist(), strict=True)
            held = [self._clusters[row].held_against(pools) for row, pools in pairs]
            for name in needs:
                total[name][some] = [each.total.get(name, 0) for each in held]
                largest[name][some] = [each.largest_pod.get(name, each.total.get(name, 0)) for each in held]
        return Pending(total, largest)

    def _lower_to_totals(self, fit: Ints, rows: Ints, bits: Ints, pending: Pending, needs: Amounts) -> None:
        for position in self._is_capped.read(rows).nonzero()[0].tolist():
            pools = self._clusters[int(rows[position])].chosen(int(bits[position]))
            for name, need in needs.items():
                left = sum(pool.available.get(name, 0) for pool in pools) - int(pending.total[name][position])
                fit[position] = min(int(fit[position]), max(left, 0) // need)

    def _holds_overhead(self, rows: Ints, groups: Ints, demand: Demand, grow: bool) -> Mask:
        counts = self._usable_nodes(groups, demand.overhead_nodes, grow)
        pending = self._pending(rows, self._bits(groups, counts), demand.overhead)
        holds = np.ones(len(rows), np.bool_)
        for name, amount in demand.overhead.items():
            holds &= (
                saturating_dot(counts, np.maximum(self._read_free(name, groups), 0)) - pending.total[name] >= amount
            )
        return holds

    def _match(self, rules: NodeRules, grow: bool) -> _Usable:
        grow = grow and self.has_elastic.used > 0
        for known, with_elastic, usable in self._recent:
            if with_elastic == grow and (known is rules or known == rules):
                return usable
        state = self._pools["state"]
        is_elastic = state == _STATES["Elastic"]
        mask = state == _STATES["Unknown"] if grow and rules.terms else np.zeros(len(state), np.bool_)
        for term in rules.terms:
            mask |= self._labels.meets(term, is_elastic)
        mask &= state > 0 if grow else state == _STATES["Existing"]
        self._labels.remove_untolerated(mask, rules)
        slots = mask.nonzero()[0]
        usable = _Usable(mask, slots, self._pools["row"].take(slots))
        self._recent.appendleft((rules, grow, usable))
        return usable

    def _change_pools(self, row: int, cluster: _Cluster, pools: Sequence[Pool]) -> None:
        for slot, old, new in self._pools.reassign(cluster.pool_slots, cluster.pools, pools):
            state = _STATES[new.state] if new and new.groups else 0
            if self._labels.change(slot, old, new) or not (old and new) or state != self._pools["state"][slot]:
                self._recent.clear()
            self._pools["row"][slot], self._pools["state"][slot] = row, state
            self._sums.change(slot, _sums_of(old), _sums_of(new))
            self._pools["one_node"][slot] = _part_on_one_node(new)
        cluster.pools = pools

    def _change_groups(self, row: int, cluster: _Cluster) -> None:
        groups = [(position, *group) for position, pool in enumerate(cluster.pools) for group in pool.groups]
        slots, width = cluster.group_slots, len(cluster.groups)
        for slot, old, new in self._groups.reassign(slots, cluster.groups, groups):
            self._free.change(slot, old[2] if old else {}, new[2] if new else {})
            if new:
                position, count, _free = new
                self._groups["pool"][slot], self._groups["bit"][slot] = cluster.pool_slots[position], 1 << position
                self._groups["count"][slot] = count
        cluster.groups = groups
        if width != len(groups):
            self._width.change(row, width, len(groups))
            if width:
                self._group_slots.drop(row)
            if groups:
                self._group_slots.add(row, slots + [0] * (MAX_POOL_GROUPS + MAX_ELASTIC_POOLS - len(slots)))


def _sums_of(pool: Pool | None) -> Amounts:
    sums: dict[str, int] = {}
    for count, free in pool.groups if pool else ():
        for name, amount in free.items():
            sums[name] = min(sums.get(name, 0) + count * amount, UNLIMITED)
    return sums


def _part_on_one_node(pool: Pool | None) -> float:
    """One node has at least this part of the pool's sum of every resource. Agents put their roomiest group first."""
    if not (pool and pool.groups):
        return 0
    free = pool.groups[0][1]
    parts = (
        min(free.get(name, 0), pool.available.get(name, 0)) / total for name, total in _sums_of(pool).items() if total
    )
    return min(parts, default=0) / _ROUNDING**2


def _is_capped(pool: Pool) -> bool:
    return any(pool.available.get(name, 0) < amount for name, amount in _sums_of(pool).items())
