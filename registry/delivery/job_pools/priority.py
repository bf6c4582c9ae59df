"""Gives job pools their placement's priority: they preempt, are preempted, and leave room to higher priorities.

The search is that of standing placements (`scheduling/preemption.py`), to which a pool is shown as a `JobShares`.
"""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from registry.delivery.job_pools.candidates import EligibleClusters
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.records import PoolRecord
from registry.delivery.job_pools.transitions import PoolTransitions
from registry.fleet.transaction import Transaction
from registry.placement.capacity.nodes import ONE_POD, PODS
from registry.scheduling.causes import Preemptor
from registry.scheduling.expressions import are_evaluated, victims_expressions
from registry.scheduling.job_shares import JobShares
from registry.scheduling.placements import Placements
from registry.scheduling.preemption import clusters_awaited, preempt
from registry.scheduling.reconciler import PREEMPTED_SECONDS, PlacementReconciler
from registry.scheduling.records import PlacementRecord, StoredSpec, describe_move
from registry.scheduling.reservations import Reservations
from registry.schema.placement import MAX_NAMES, Decision
from registry.schema.quantities import format_resources
from registry.schema.standing import PlacementStatus

_MAX_WAITING_TRIED = 8
_RETRY_SECONDS = 5
"""How long a placement that no pool's room would help is left out of the check."""
_RULES_KEPT = ("tolerations", "addon", "affinity", "antiAffinity", "priority")


class PoolPriorities:
    def __init__(
        self, indexes: PoolIndexes, state: Reservations, placements: Placements, reconciler: PlacementReconciler
    ) -> None:
        self._indexes = indexes
        self.state = state
        self._reconciler = reconciler
        self._waiting = placements.waiting_by_priority
        self._active = indexes.pools.group_by(
            lambda pool: [pool.placement_key] if pool.origin.requests and pool.phase in ("Running", "Paused") else []
        )
        self._preemptible = indexes.placements.group_by(
            lambda record: [str(record.priority)] if record.spec.root.get("preemptible") else []
        )
        self._not_helped: dict[tuple[str, int], float] = {}
        """By placement and revision, until when."""

    def any_preemptible_below(self, priority: int) -> bool:
        return next(self._preemptible_pools(priority), None) is not None

    def preemptible_below(self, priority: int) -> list[JobShares]:
        return list(map(self._shares_of, self._preemptible_pools(priority)))

    def evict(self, tx: Transaction, lowered: JobShares, actor: str, winner: Preemptor) -> None:
        assert lowered.before and lowered.preemption
        tx.apply_staged()
        pool, left = self._indexes.pools[self._indexes.key_by_uid[lowered.uid]], lowered.shares
        transitions = PoolTransitions(self._indexes, pool, tx.now)
        evicted = {}
        for cluster, share in lowered.before.shares.items():
            if count := (share or 0) - (left.get(cluster) or 0):
                transitions.preempt(cluster, count)
                evicted[cluster] = count
        transitions.pool = transitions.pool.replace(preemption=lowered.preemption.replace(shares_left={}))
        transitions.store(tx)
        tx.audit(actor, "preempt", f"{describe_move(lowered.before, lowered)}, for {winner.name}")
        for cluster, count in evicted.items():
            message, detail = winner.cause.after(f"{count} of its jobs on {cluster} must run again")
            event = pool.event("Preempted", message)._replace(detail=detail, topic=winner.name)
            tx.note_events([event._replace(cluster=cluster, cluster_set=transitions.cluster_jobs(cluster).cluster_set)])

    def waiting_above(self, priority: int) -> list[PoolRecord]:
        """The first few pools of a higher priority that would take more room."""
        keys = (key for key in self._active if (each := self._indexes.placements.get(key)) and each.priority > priority)
        pools = (self._indexes.pools[pool] for key in keys for pool in self._active[key])
        waiting = (pool for pool in pools if pool.unsent and pool.offered + pool.running < pool.parallelism)
        return sorted(waiting, key=self._indexes.turn)[:_MAX_WAITING_TRIED]

    def clusters_to_leave(self, pool: PoolRecord, now: float) -> set[str]:
        """The clusters whose room a placement of higher priority is waiting for, and can have once jobs end."""
        priority, clusters = self._indexes.priority(pool), set[str]()
        levels = sorted((level for level in map(int, self._waiting) if level > priority), reverse=True)
        if not (levels and pool.origin.requests):
            return clusters
        self._not_helped = {version: until for version, until in self._not_helped.items() if until > now}
        records = (self._indexes.placements[key] for level in levels for key in sorted(self._waiting[str(level)]))
        untried = (
            each for each in records if each.rules.reserves and (each.key, each.revision) not in self._not_helped
        )
        for record in islice(untried, _MAX_WAITING_TRIED):
            if not are_evaluated(self.state.fleet, [record.rules.expression]):
                continue
            lower = (self._shares_of(each) for each in self._pools_below(record.priority))
            awaited = clusters_awaited(self._reconciler, record, list(lower), self._shares_of(pool), now)
            if awaited is None:
                self._not_helped[record.key, record.revision] = now + _RETRY_SECONDS
            clusters.update(awaited or ())
        return clusters

    def preempt_for(
        self, pool: PoolRecord, eligible: EligibleClusters, wanted: int, now: float, revision: int
    ) -> list[PlacementRecord]:
        """As `preempt`: first where the pool's further jobs go, then the victims."""
        state, priority = self.state, self._indexes.priority(pool)
        if not (pool.origin.requests and state.preemptible.any_below(priority)):
            return []
        wanted -= self._about_to_be_freed(pool)
        if wanted <= 0 or not are_evaluated(state.fleet, victims_expressions(state, priority)):
            return []
        held = dict.fromkeys(cluster for victim in state.preemptible.below(priority) for cluster in victim.set_of)
        clusters = [name for name in held if name in eligible]
        if clusters:
            left_to_others = self.clusters_to_leave(pool, now)
            clusters = [name for name in clusters if name not in left_to_others][:MAX_NAMES]
        if not clusters:
            return []
        record = self._as_placement(pool, {}, replicas=wanted, allowPartial=True, clusters=clusters)
        return preempt(self._reconciler, record, now, revision)

    def _about_to_be_freed(self, pool: PoolRecord) -> int:
        """The pods of ended jobs that reports still show. Their places need no eviction."""
        owner, state = pool.placement_key, self.state
        return sum(
            max(state.usage(owner, jobs.cluster).get(PODS, 0) // ONE_POD - state.pods_reserved(owner, jobs.cluster), 0)
            for jobs in self._indexes.cluster_jobs_of(pool.origin.uid)
        )

    def _preemptible_pools(self, priority: int) -> Iterator[PoolRecord]:
        for level, keys in self._preemptible.items() if self._active else ():
            if int(level) < priority:
                yield from self._pools_of(keys & self._active.keys())

    def _pools_below(self, priority: int) -> Iterator[PoolRecord]:
        placements = self._indexes.placements
        return self._pools_of(
            [key for key in self._active if key in placements and placements[key].priority < priority]
        )

    def _pools_of(self, placements: Collection[str]) -> Iterator[PoolRecord]:
        return (self._indexes.pools[key] for placement in sorted(placements) for key in sorted(self._active[placement]))

    def _shares_of(self, pool: PoolRecord) -> JobShares:
        shares = {
            jobs.cluster: count
            for jobs in self._indexes.busy_cluster_jobs(pool)
            if self._indexes.cluster_of(jobs) and (count := sum(map(len, jobs.held_for(pool.placement))))
        }
        return self._as_placement(pool, shares, replicas=sum(shares.values()))

    def _as_placement(self, pool: PoolRecord, shares: dict[str, int], **fields: Any) -> JobShares:
        placement, origin = self._indexes.placements[pool.placement_key], pool.origin
        requests = format_resources(origin.requests)
        node_rules = origin.node_rules.model_dump(mode="json", exclude_defaults=True) if origin.node_rules else {}
        kept = {field: placement.spec.root[field] for field in _RULES_KEPT if field in placement.spec.root}
        spec = StoredSpec(kept | node_rules | {"namespace": origin.job_namespace, "requests": requests} | fields)
        decisions = [Decision(cluster, count) for cluster, count in shares.items()]
        return JobShares.model_construct(
            uid=origin.uid,
            namespace=origin.namespace,
            name=placement.name,
            spec=spec,
            cluster_sets=None,
            team_sets=placement.team_sets,
            created_at=pool.created_at,
            created=pool.edited,
            edited=pool.edited,
            status=PlacementStatus(revision=0, satisfied=False).replace(decisions=decisions),
            set_of={name: self._indexes.clusters[name].cluster_set for name in shares},
            sized_for=requests,
            sized_with=spec.rules.pod_rules,
            reserving=True,
            preemption=pool.preemption,
        )


def was_preempted(pool: PoolRecord, now: float) -> bool:
    return pool.preemption is not None and now < pool.preemption.at + PREEMPTED_SECONDS
