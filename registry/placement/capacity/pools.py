"""How many replicas fit in the pools that a workload's node rules allow, on the clusters that have pools.

Pools and node groups have tables of their own, in which each takes one *slot*. The usable pools of a cluster are
fitted together, as if they were all that it has, so a reservation that could land in several is subtracted once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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

_MOST = 2**46  # Room is cut to this, so that a cluster's pools add up exactly in floating point.
_STATES = {"Existing": 1, "Unknown": 2, "Elastic": 3}  # 0 is a vacant slot, or a pool with no node.
_REMEMBERED = 4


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
        self._usable: dict[tuple[NodeRules, bool], _Usable] = {}
        """Recent matches, since one query needs its match several times."""

        # By cluster.
        self.reports_pools = Cells(extent, np.int8)
        self.has_elastic = Cells(extent, np.int8)
        self._group_slots = Cells(extent, np.int32, shape=(MAX_POOL_GROUPS + MAX_ELASTIC_POOLS,))
        self._width = Cells(extent, np.int8)
        self._reserved = AmountTable(extent)
        self._is_capped = Cells(extent, np.int8)  # Whether a pool's `available` is less than its groups add up to.

        # By pool.
        self._pools = Slots(row=np.intp, state=np.int8)
        self._labels = PoolLabelColumns(self._pools.extent)
        self._sums = AmountTable(self._pools.extent)
        self._one_node = AmountTable(self._pools.extent)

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
        found = np.zeros(self._extent.rows, np.bool_)
        found[self._match(rules, grow).rows] = True
        return found[rows]

    def bounds(self, rows: Ints, rules: NodeRules, needs: Amounts) -> tuple[Ints, Ints]:
        """Cheap lower and upper bounds on `fit` without `grow` and overhead: one node of each pool, and its sums."""
        usable = self._match(rules, False)
        position_of = np.zeros(self._extent.rows, np.int32)  # From 1.
        position_of[rows] = np.arange(1, len(rows) + 1)
        positions = position_of.take(usable.rows)
        wanted = (positions > 0).nonzero()[0]
        slots, positions = usable.slots.take(wanted), positions.take(wanted)
        one_node = {name: self._one_node.read(name, slots) for name in needs}
        if not self._reserved.is_empty():
            owners = usable.rows.take(wanted)
            for name, amounts in one_node.items():
                amounts -= np.maximum(self._reserved.read(name, owners), 0)

        def summed(free: Mapping[str, Ints]) -> Ints:
            each = np.minimum(fit_on_each(free, needs), _MOST)
            return np.minimum(np.bincount(positions, each, len(rows) + 1)[1:], _MOST).astype(np.int64)

        return summed(one_node), summed({name: self._sums.read(name, slots) for name in needs})

    def fit(self, rows: Ints, demand: Demand, *, grow: bool) -> Ints:
        """With `grow`, elastic pools count too, and a cluster where none of them helps gets 0."""
        if not demand.requests and not demand.overhead:
            return self.any_usable(rows, demand.nodes or NO_RULES, grow=grow) * np.int64(UNLIMITED)
        fit = np.zeros(len(rows), np.int64)
        for batch, width in in_batches(self._width.read(rows)):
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
        if (usable := self._usable.get((rules, grow))) is None:
            state = self._pools["state"]
            is_elastic = state == _STATES["Elastic"]
            mask = (state == _STATES["Unknown"]) & bool(rules.terms)
            for term in rules.terms:
                mask |= self._labels.meets(term, is_elastic)
            mask &= self._labels.tolerated(rules)
            mask &= state > 0 if grow else state == _STATES["Existing"]
            slots = mask.nonzero()[0]
            if len(self._usable) == _REMEMBERED:
                self._usable.clear()
            usable = self._usable[rules, grow] = _Usable(mask, slots, self._pools["row"].take(slots))
        return usable

    def _change_pools(self, row: int, cluster: _Cluster, pools: Sequence[Pool]) -> None:
        for slot, old, new in self._pools.reassign(cluster.pool_slots, cluster.pools, pools):
            state = _STATES[new.state] if new and new.groups else 0
            if self._labels.change(slot, old, new) or not (old and new) or state != self._pools["state"][slot]:
                self._usable.clear()
            self._pools["row"][slot], self._pools["state"][slot] = row, state
            self._sums.change(slot, _sums_of(old), _sums_of(new))
            self._one_node.change(slot, _one_node_of(old), _one_node_of(new))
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


def _one_node_of(pool: Pool | None) -> Amounts:
    """Agents put their roomiest group first."""
    if not (pool and pool.groups):
        return {}
    return {name: min(amount, pool.available.get(name, 0)) for name, amount in pool.groups[0][1].items()}


def _is_capped(pool: Pool) -> bool:
    return any(pool.available.get(name, 0) < amount for name, amount in _sums_of(pool).items())
