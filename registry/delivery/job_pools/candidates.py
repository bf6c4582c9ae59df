"""The clusters that can take a pool's jobs now, found with the placement engine's filter, rank and divide steps.

A pool obeys its placement's filters, affinity, tolerations, weights and fallbacks (`JOB_POOL_FIELDS`), not its counts.
"""

from collections.abc import Collection
from datetime import UTC, datetime

import numpy as np

from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.records import PoolRecord
from registry.placement.candidates import rank_candidates
from registry.placement.capacity.causes import why_no_room
from registry.placement.capacity.demand import Demand
from registry.placement.capacity.elastic import divide_existing_first
from registry.placement.capacity.fit import room_for
from registry.placement.eligibility import FilterResult, filter_clusters
from registry.placement.index.columns import FleetColumns
from registry.placement.inputs import JOB_POOL_FIELDS
from registry.placement.storage.cells import Ints
from registry.schema.job_pools import MAX_PARALLELISM
from registry.schema.placement import PlacementQuery

_ANY_CLUSTER = PlacementQuery()


class EligibleClusters:
    """Valid for one revision, and for a pool whose placement exists. Arrays have an entry for each eligible cluster."""

    def __init__(self, indexes: PoolIndexes, columns: FleetColumns, pool: PoolRecord, now: float) -> None:
        rules = indexes.placements[pool.placement_key].rules
        taken = {field: getattr(rules, field) for field in JOB_POOL_FIELDS}
        query = _ANY_CLUSTER.replace(key=pool.key, division="Weighted" if rules.weights else "Capacity", **taken)
        blocked = [jobs.cluster for jobs in indexes.blocked_cluster_jobs(pool)]

        result = FilterResult(columns, indexes.allowed_sets(pool), explain=False)
        # Whatever the placement tolerates, only an agent that is listening can start a job.
        result.keep(~columns.health.has_any(["Unmonitored"]), "NoAgent", "")
        result.keep(~columns.health.has_any(["Unreachable"]), "Unreachable", "")
        result.keep(~columns.named(blocked), "JobsRefused", "")
        references = indexes.references(pool, now)
        candidates = rank_candidates(
            columns,
            query,
            references,
            filter_clusters(columns, query, datetime.fromtimestamp(now, UTC), references, result),
        )
        self.rejected = result.rejected
        self._columns, self._rows, self._tiers = columns, candidates.rows, candidates.tier
        self._eligible = np.zeros(columns.extent.rows, np.bool_)
        self._eligible[self._rows] = True

        in_flight = np.zeros(columns.extent.rows, np.int64)
        for jobs in indexes.busy_cluster_jobs(pool):
            if jobs.cluster in columns.row_of:
                in_flight[columns.row_of[jobs.cluster]] = len(jobs.offered) + len(jobs.running)
        self._in_flight = in_flight[self._rows]
        self._demand = demand = pool.origin.demand
        self._existing = self._room = self._room_for(demand, grow=False)
        if columns.has_elastic():
            self._room = self._room_for(demand, grow=True)
        stated = candidates.weight if rules.weights else None
        self._weights = (self._room, self._existing) if stated is None else (stated, stated)

    def _room_for(self, demand: Demand, *, grow: bool) -> Ints:
        fit = np.minimum(room_for(self._columns, self._rows, demand, grow=grow), MAX_PARALLELISM)
        return fit + self._in_flight if demand.requests else np.maximum(fit, self._in_flight)

    def why_no_room(self) -> str:
        """The cause on one cluster, for a pool that has eligible clusters and room on none."""
        info = self._columns[min(self._columns.names_of(self._rows))]
        return f"on {info.name}, {why_no_room(info, self._columns.reservation_of(info.name), self._demand)}"

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, cluster: str) -> bool:
        return cluster in self._columns.row_of and bool(self._eligible[self._columns.row_of[cluster]])

    @property
    def any_fits(self) -> bool:
        """Whether some cluster has room now, or will have when one of the pool's own jobs ends."""
        return bool(self._room.any())

    @property
    def free(self) -> int:
        return int((self._room - self._in_flight).sum())

    def limit_to_quota(self, cluster_sets: Collection[str] | None, jobs: int, wanted: int) -> bool:
        """Leave room for at most `jobs` more in these sets together. Returns whether that takes any room away."""
        covered = (
            np.ones(len(self._rows), np.bool_)
            if cluster_sets is None
            else self._columns.in_sets(cluster_sets)[self._rows]
        )
        if int((self._room - self._in_flight)[covered].sum()) <= jobs or wanted <= jobs:
            return False
        whole = self._room
        self._room = np.where(covered, whole, self._in_flight)
        allowed = self._divide(jobs)
        self._room = np.where(covered, self._in_flight + allowed, whole)
        return True

    def hold_back(self, clusters: Collection[str]) -> None:
        """Leave room for no more jobs on these clusters."""
        self._room = np.where(self._columns.named(clusters)[self._rows], self._in_flight, self._room)

    def share_out(self, count: int) -> dict[str, int]:
        """Divide `count` more jobs, at most `free`, so that all jobs in flight come nearest to the weights."""
        more = self._divide(count)
        given = np.flatnonzero(more)
        return dict(zip(self._columns.names_of(self._rows[given]), more[given].tolist(), strict=True))

    def _divide(self, count: int) -> Ints:
        more, some = np.zeros(len(self._rows), np.int64), np.flatnonzero(self._room)
        if count:
            in_flight, tiers = self._in_flight[some], None if self._tiers is None else self._tiers[some]
            total = int(in_flight.sum()) + count
            weights, existing_weights = (each[some] for each in self._weights)
            room, existing = self._room[some], self._existing[some]
            shares = divide_existing_first(total, weights, in_flight, room, tiers, existing, existing_weights)
            more[some] = shares - in_flight
        return more
