"""What the fleet would offer one placement if replicas of others were evicted. Room is never overstated."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from registry.placement.capacity.totals import ONE_POD, PODS, needs_of
from registry.placement.cluster_info import ClusterInfo
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState, WhatIf
from registry.scheduling.resize import fit_once_vacated
from registry.schema.quantities import MAX_MILLI, parse_resources

Amounts = Mapping[str, int]


class Evictions:
    """A what-if whose evictions can be set again and again, each time at the cost of one cluster."""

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
                self._victims_on[cluster][victim.key] = victim

    def set(self, victim: PlacementRecord, cluster: str, count: int) -> None:
        before = without(victim, self.counts[victim.key])
        self.counts[victim.key][cluster] = count
        self.what_if.replace(before, without(victim, self.counts[victim.key]))
        self._victims_on[cluster][victim.key] = victim
        info = vacated(self._state.fleet[cluster], list(self._leaving(cluster)), self._preemptor)
        self.what_if.fleet.edit(cluster, lambda _: info)

    def _leaving(self, cluster: str) -> Iterator[Amounts]:
        """For each victim, what its running pods there would give back. Replicas that have not started go first."""
        for key, victim in self._victims_on[cluster].items():
            count, usage = self.counts[key].get(cluster, 0), self._state.usage(key, cluster)
            earlier = victim.preemption.replicas.get(cluster, 0) if victim.preemption else 0
            running = usage.get(PODS, 0) // ONE_POD
            pods = min(running - ((victim.shares.get(cluster) or 0) - count), count + earlier)
            if pods > 0:
                size = needs_of(parse_resources(victim.sized_for))
                yield {name: min(need, usage.get(name, 0) // running) * pods for name, need in size.items()}


def without(record: PlacementRecord, evicted: Mapping[str, int]) -> PlacementRecord:
    """The record with so many fewer replicas on these clusters."""
    lowered = (
        replace(each, replicas=(each.replicas or 0) - evicted[each.cluster]) if each.cluster in evicted else each
        for each in record.status.decisions
    )
    return record.replace(status=record.status.replace(decisions=[each for each in lowered if each.replicas]))


def vacated(info: ClusterInfo, leaving: Sequence[Amounts], record: PlacementRecord) -> ClusterInfo:
    """The cluster as `record` may count on it once these pods are gone. Each entry is the total of equal pods."""
    if not leaving:
        return info
    total: Counter[str] = Counter()
    for amounts in leaving:
        total.update(amounts)
    available = _plus(info.available, total)
    nodes = info.node_room
    if nodes is None or sum(count for count, _ in nodes) == 1:
        return replace(info, available=available, node_room=nodes and [(n, _plus(free, total)) for n, free in nodes])
    # A report does not say which nodes the pods are on, so this assumes the worst. The bound needs equal pods: those of
    # any one victim, or all of them counted at the size of the smallest.
    pods = total[PODS] // ONE_POD
    smallest = {name: min(each.get(name, 0) * ONE_POD // each[PODS] for each in leaving) * pods for name in total}
    needs = needs_of(parse_resources(record.rules.requests))
    fit = max(fit_once_vacated(nodes, used, {}, needs) for used in (*leaving, smallest))
    return replace(info, available=available, node_room=[(fit, needs)])


def _plus(free: Amounts, more: Amounts) -> Amounts:
    return {name: min(amount + more.get(name, 0), MAX_MILLI) for name, amount in free.items()}
