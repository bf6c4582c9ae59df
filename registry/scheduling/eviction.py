"""What the fleet would offer one placement if replicas of others were evicted. Room is never overstated."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from registry.placement.capacity.demand import Amounts, needs_of
from registry.placement.capacity.matching import gives_room, total_of
from registry.placement.capacity.nodes import ONE_POD, PODS
from registry.placement.capacity.vacated import fit_once_vacated, plus
from registry.placement.cluster_info import ClusterInfo, NodeGroups, Pool
from registry.scheduling.job_shares import JobShares, holder_id
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState, WhatIf, decided_demand
from registry.schema.quantities import parse_resources


class Leaving(NamedTuple):
    """The running pods of one victim that would leave a cluster."""

    owner: str
    namespace: str
    size: Amounts
    pods: int
    staying: int

    def total(self, pods: int) -> Amounts:
        return {name: need * pods for name, need in self.size.items()}

    def pods_in(self, pool: Pool) -> int:
        """How many certainly leave this pool. Those that stay might all be in it."""
        running = parse_resources(pool.usage.get(self.owner, {})).get(PODS, 0) // ONE_POD
        return min(max(running - self.staying, 0), self.pods)


class Evictions:
    """A what-if whose evictions can be set again and again."""

    def __init__(self, state: FleetState, preemptor: PlacementRecord, victims: Sequence[PlacementRecord]) -> None:
        self._state = state
        self._preemptor = preemptor
        self.what_if = WhatIf(state)
        self.counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """The replicas evicted, by victim and cluster."""
        self._victims_on: defaultdict[str, dict[str, PlacementRecord]] = defaultdict(dict)
        # Pods that an earlier preemption evicted may still be running. Their room is already promised, and ignoring
        # that they will go would evict others to make it a second time.
        for victim in victims:
            for cluster in victim.preempted_from:
                self._victims_on[cluster][holder_id(victim)] = victim

    def set(self, victim: PlacementRecord, evicted: Mapping[str, int]) -> None:
        """Each call visits all of the victim's decisions, so give it many clusters at once."""
        counts = self.counts[holder_id(victim)]
        before = without(victim, counts)
        counts.update(evicted)
        self.what_if.replace(before, without(victim, counts))
        for cluster in evicted:
            self._victims_on[cluster][holder_id(victim)] = victim
            self._vacate(cluster)

    def _vacate(self, cluster: str) -> None:
        info = vacated(self._state.fleet[cluster], list(self._leaving(cluster)), self._preemptor)
        self.what_if.fleet.edit(cluster, lambda _: info)

    def _leaving(self, cluster: str) -> Iterator[Leaving]:
        """The running pods that the evictions take from this cluster. Replicas that have not started go first."""
        counted: set[str] = set()
        for holder, victim in self._victims_on[cluster].items():
            key = victim.key
            count, usage = self.counts[holder].get(cluster, 0), self._state.usage(key, cluster)
            earlier = victim.preemption.replicas.get(cluster, 0) if victim.preemption else 0
            running = usage.get(PODS, 0) // ONE_POD
            held = victim.shares.get(cluster) or 0
            if isinstance(victim, JobShares):  # The pods of all pools of one placement have the same label.
                held = self._state.pods_reserved(key, cluster)
                earlier = earlier if key not in counted else 0
            pods = min(running - (held - count), count + earlier)
            if pods > 0:
                counted.add(key)
                size = needs_of(parse_resources(victim.sized_for))
                size = {name: min(need, usage.get(name, 0) // running) for name, need in size.items()}
                yield Leaving(key, decided_demand(victim).namespace or "", size, pods, running - pods)


def without(record: PlacementRecord, evicted: Mapping[str, int]) -> PlacementRecord:
    """The record with so many fewer replicas on these clusters."""
    lowered = (
        replace(each, replicas=(each.replicas or 0) - evicted[each.cluster]) if each.cluster in evicted else each
        for each in record.status.decisions
    )
    return record.replace(status=record.status.replace(decisions=[each for each in lowered if each.replicas]))


def vacated(info: ClusterInfo, leaving: Sequence[Leaving], record: PlacementRecord) -> ClusterInfo:
    """The cluster as `record` may count on it once these pods are gone."""
    if not leaving:
        return info
    needs = needs_of(parse_resources(record.rules.requests))
    pools, untainted = None, [each.total(each.pods) for each in leaving]
    if info.node_pools is not None:
        pools = [_vacated_pool(pool, leaving, needs) for pool in info.node_pools]
        plain = [pool for pool in info.node_pools if gives_room(pool, None)]
        untainted = [each.total(pods) for each in leaving if (pods := min(sum(map(each.pods_in, plain)), each.pods))]
    quotas = dict(info.quota_room or {})
    for each in leaving:
        if each.namespace in quotas:
            quotas[each.namespace] = plus(quotas[each.namespace], each.total(each.pods))
    return replace(
        info,
        available=plus(info.available, total_of(untainted)),
        node_room=info.node_room and _vacated_nodes(info.node_room, untainted, needs),
        node_pools=pools,
        quota_room=quotas,
    )


def _vacated_pool(pool: Pool, leaving: Sequence[Leaving], needs: Amounts) -> Pool:
    freed = [each.total(pods) for each in leaving if (pods := each.pods_in(pool))]
    if not freed:
        return pool
    return replace(
        pool, available=plus(pool.available, total_of(freed)), groups=_vacated_nodes(pool.groups, freed, needs)
    )


def _vacated_nodes(nodes: NodeGroups, freed: Sequence[Amounts], needs: Amounts) -> NodeGroups:
    """Each entry of `freed` is the total of equal pods. It returns no more groups than it is given."""
    total = total_of(freed)
    if not freed or sum(count for count, _ in nodes) == 1:
        return [(count, plus(free, total)) for count, free in nodes]
    # A report does not say which nodes the pods are on, so this assumes the worst. The bound needs equal pods: those of
    # any one victim, or all of them counted at the size of the smallest.
    pods = total[PODS] // ONE_POD
    smallest = {name: min(each.get(name, 0) * ONE_POD // each[PODS] for each in freed) * pods for name in total}
    fit = max(fit_once_vacated(nodes, used, {}, needs) for used in (*freed, smallest))
    if not fit:
        return nodes
    # One node stands for each replica that fits. They share out the other resources, which overhead may need.
    others = total_of({name: amount * count for name, amount in free.items()} for count, free in nodes)
    return [(fit, {name: amount // fit for name, amount in others.items()} | dict(needs))]
