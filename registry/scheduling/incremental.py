"""Reconciles a large placement for a few changed clusters, without visiting its other decisions.

This is possible when the placement takes every eligible cluster, so that no cluster's decision depends on another's.
The result is then that of `reconciler.py`, provided that the record was up to date for all the other clusters.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from operator import attrgetter, indexOf

import numpy as np

from registry.placement.eligibility import FilterResult, filter_clusters
from registry.placement.engine import decisions_on
from registry.placement.index.columns import FleetReader
from registry.placement.references import NO_REFERENCES
from registry.scheduling import difference
from registry.scheduling.engine_call import query_of
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState
from registry.schema.placement import CurrentShare, Decision

MAX_CHANGED_CLUSTERS = 64
"""Past this many, a full reconcile costs no more."""


def reconcile_clusters(
    state: FleetState, record: PlacementRecord, clusters: Collection[str], now: float, revision: int
) -> PlacementRecord | None:
    """The next record, or `record` itself if nothing changes. None if it takes a full reconcile."""
    if len(clusters) > MAX_CHANGED_CLUSTERS or not _takes_every_eligible_cluster(state, record):
        return None
    fleet, old = state.fleet, record.status.decisions
    filtered = _filter(fleet, record, datetime.fromtimestamp(now, UTC))
    rows = np.array(fleet.rows_of(sorted(clusters)), np.intp)
    rows = rows[filtered.remaining[rows]]
    chosen = {each.cluster: each for each in decisions_on(fleet, record.rules, rows)}
    sets = {name: fleet[name].cluster_set for name in chosen}

    removed = {}
    for name in filter(record.set_of.__contains__, clusters):
        position = indexOf(map(attrgetter("cluster"), old), name)
        if (old[position], record.set_of[name]) == (chosen.get(name), sets.get(name)):
            del chosen[name], sets[name]
        else:
            removed[name] = position
    if not (removed or chosen):
        return record
    decisions, inserted = _edited(old, removed, chosen)
    if len(decisions) < max(record.rules.min_clusters, 1):
        return None
    set_of = record.set_of | sets
    for name in removed.keys() - chosen.keys():
        del set_of[name]
    moved = sets != {name: record.set_of[name] for name in removed}
    status = record.status
    if {name: old[position] for name, position in removed.items()} != chosen:
        status = status.replace(revision=revision, decisions=decisions, rejected=filtered.rejected)
    return record.replace(
        status=status,
        set_of=set_of,
        decided=revision + 1 if moved else record.decided,
        difference=difference.Difference(since=record.revision, removed=removed, inserted=inserted),
    )


def _takes_every_eligible_cluster(state: FleetState, record: PlacementRecord) -> bool:
    rules, status = record.rules, record.status
    whole_copies = rules.division == "Duplicate" or (rules.division == "Capacity" and rules.replicas is None)
    compares_clusters = rules.max_clusters or rules.spread or rules.fallbacks or rules.affinity or rules.anti_affinity
    has_quota = rules.reserves and state.quota_usage.quota_of(record.namespace) is not None
    has_history = rules.failover or record.preemption or record.avoided or record.unschedulable or status.conditions
    return (
        len(status.decisions) >= difference.LARGE
        and status.satisfied
        and whole_copies
        and not (compares_clusters or has_quota or has_history)
    )


def _filter(fleet: FleetReader, record: PlacementRecord, now: datetime) -> FilterResult:
    """Filter the whole fleet, as array operations, naming as `current` only the clusters for which that matters."""

    def run(current: list[CurrentShare]) -> FilterResult:
        result = FilterResult(fleet, record.cluster_sets, explain=False)
        filter_clusters(fleet, query_of(record, current), now, NO_REFERENCES, result)
        return result

    as_new = run([])
    spared = [
        CurrentShare(cluster=name, replicas=record.rules.replicas)
        for name in fleet.names_of(np.flatnonzero(as_new.matching & ~as_new.remaining))
        if name in record.set_of
    ]
    return run(spared) if spared else as_new


def _edited(
    old: list[Decision], removed: dict[str, int], chosen: dict[str, Decision]
) -> tuple[list[Decision], dict[str, int]]:
    """The new decisions, and the positions of the chosen ones. One that replaces another takes its place."""
    decisions, inserted = old.copy(), {}
    for name in sorted(removed, key=removed.__getitem__):
        position = removed[name] - (len(old) - len(decisions))
        if name in chosen:
            decisions[position], inserted[name] = chosen[name], position
        else:
            del decisions[position]
    for name in sorted(chosen.keys() - removed.keys()):
        inserted[name] = len(decisions)
        decisions.append(chosen[name])
    return decisions, inserted
