"""The work controller, which runs in the leader and decides when each work is reconciled.

Changes to specs, placements, clusters and status only put a work's key on the queue. The reconciler reads the present
state, so a repeated event does no harm. It also says when to requeue the work, such as at a rollout's deadline.

A change to one cluster, or to a few of a large placement's decisions, is tried for those clusters alone
(`incremental.py`). Status that cannot advance a rollout only needs the work's summary refreshed, in batches.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import structlog

from registry.core import Core
from registry.delivery.cluster_values import values_for
from registry.delivery.incremental import Pending, reconcile_some
from registry.delivery.indexes import WorkIndexes
from registry.delivery.prerequisites import Prerequisites
from registry.delivery.reconciler import reconcile, refresh_summary
from registry.delivery.records import (
    ASSIGNMENT,
    PROGRESS,
    REMOVAL,
    WORK,
    AssignmentRecord,
    WorkRecord,
    content_key,
    work_of,
)
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.view import Change
from registry.fleet.workqueue import DelayQueue
from registry.scheduling.records import PLACEMENT, PlacementRecord

_TICK_SECONDS = 0.1
_SUMMARY_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_WORKS_AT_ONCE = 50
_NOW = 0.0
"""A time that is always due."""

log = structlog.get_logger()


class WorkController:
    def __init__(self, core: Core, indexes: WorkIndexes) -> None:
        self._fleet = core.fleet
        self._indexes = indexes
        self._waiting = self._indexes.works.group_by(lambda work: ["waiting"] if _waits_for_clusters(work) else [])
        self._limited = self._indexes.works.group_by(lambda work: [_quota_of(work)] if work.is_limited else [])
        self._held_by = self._indexes.works.group_by(lambda work: work.unmet_dependencies)
        self._waiting_for = self._indexes.works.group_by(lambda work: work.dependents)
        self._running = self._sleeping = False
        self._queue = DelayQueue()
        """When to reconcile each work, by the registry's clock."""
        self._pending: dict[str, Pending] = {}
        """The works that have only some clusters to reconcile."""
        self._rechecks = DelayQueue()
        """When to look again at the assignments that each cluster has not been sent yet."""
        self._stale_summaries: set[str] = set()
        self._wake = asyncio.Event()
        core.fleet.feed.subscribe(self._on_changes)
        core.fleet.feed.on_reload(self._on_reload)

    @property
    def idle(self) -> bool:
        now = self._fleet.clock.now()
        queued = self._pending or self._stale_summaries or self._queue.has_due(now) or self._rechecks.has_due(now)
        return self._sleeping and not queued

    def _on_changes(self, changes: Sequence[Change[Any]]) -> None:
        if not self._running:
            return
        for change in changes:
            if change.kind is PROGRESS or change.kind is ASSIGNMENT:
                self._on_prerequisite(change.key)
            if change.kind is PROGRESS:
                self._on_status(work_of(change.key), self._indexes.assignments.get(change.key))
            elif change.kind is ASSIGNMENT:
                self._on_assignment(work_of(change.key), change.old, change.new)
            elif change.kind is REMOVAL or (change.kind is WORK and _edited(change.old) != _edited(change.new)):
                self._enqueue(change.key)
            elif change.kind is PLACEMENT:
                self._on_placement(change.key, change.old, change.new)
            elif change.kind is CLUSTER and _relevant_fields(change.old) != _relevant_fields(change.new):
                self._on_cluster(change.key)
            elif change.kind is CLUSTER and change.old and change.new and change.old.claims != change.new.claims:
                self._on_claims(change.new)

    def _on_reload(self) -> None:
        """A restored database may hold a work that was only partly assigned."""
        if self._running:
            self._enqueue_all()

    def _on_status(self, key: str, assignment: AssignmentRecord | None = None) -> None:
        """Reconcile only a work that is waiting for status, since a reconcile visits every one of its clusters."""
        work = self._indexes.works.get(key)
        waits = work and (_waits_for_clusters(work) or work.deleted_at or work.stable != work.generation)
        if work and waits and not (assignment and _only_waits_its_turn(work, assignment)):
            self._queue.add(key, _NOW)
        else:
            self._stale_summaries.add(key)

    def _on_prerequisite(self, key: str) -> None:
        """An assignment or its status changed, which others on its cluster may have been waiting for."""
        work, _, cluster = key.rpartition("/")
        if cluster in self._indexes.waiting_on:
            self._rechecks.add(cluster, _NOW)
            self._wake.set()
        self._enqueue(*self._held_by.get(work, ()))

    def _on_assignment(self, work: str, old: AssignmentRecord | None, new: AssignmentRecord | None) -> None:
        if old and not (new and new.generation == old.generation):
            self._enqueue(*self._waiting_for.get(work, ()))
        if new is None:
            self._on_status(work)
        elif new.withheld and old is None:
            self._enqueue(work)
        elif (
            new.action != "Apply"
            and (cluster := self._indexes.clusters.get(new.cluster))
            and cluster.source == "Declared"
        ):
            self._pending_for(work).clusters.add(new.cluster)

    def _on_placement(self, key: str, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        for work in self._indexes.works_by_placement.get(key, ()):
            if old and new and new.difference and new.difference.since == old.revision:
                self._pending_for(work).follow(new)
            else:
                self._enqueue(work)

    def _on_cluster(self, name: str) -> None:
        """Queue the cluster's works, and all waiting works: one may be waiting to give it a first assignment."""
        for key in self._indexes.assignment_keys(name):
            self._pending_for(work_of(key)).clusters.add(name)
        self._enqueue(*self._waiting.get("waiting", ()))

    def _on_claims(self, cluster: ClusterRecord) -> None:
        """Members change claims at will, so queue only the works that read one that changed."""
        for key in self._indexes.assignment_keys(cluster.name):
            work, assignment = work_of(key), self._indexes.assignments[key]
            if assignment.action == "Apply" and assignment.values != ():
                content = self._indexes.contents[content_key(work, assignment.generation)]
                if values_for(content, assignment.overrides, cluster) != assignment.values:
                    self._pending_for(work).clusters.add(cluster.name)

    def _pending_for(self, work: str) -> Pending:
        self._wake.set()
        return self._pending.setdefault(work, Pending())

    def _enqueue_limited(self) -> None:
        """In each namespace that has assignments to spare again, queue one of the works that lack some."""
        for work in [self._indexes.works[min(keys)] for keys in self._limited.values()]:
            if self._indexes.assignments_left(work.namespace, work.rights.privileged) > 0:
                self._enqueue(work.key)

    def _enqueue_unblocked(self) -> None:
        """Queue each unsent assignment whose wait has ended or changed, for its own cluster alone."""
        indexes, now = self._indexes, self._fleet.clock.now()
        prerequisites = cache(lambda work: Prerequisites(indexes, indexes.works[work], now))
        for cluster in self._rechecks.take_due(now):
            for key in indexes.waiting_on.get(cluster, ()):
                work, assignment = work_of(key), indexes.assignments[key]
                if work not in indexes.works or cluster not in indexes.clusters:
                    continue
                content = indexes.contents[content_key(work, assignment.generation)]
                wait = prerequisites(work).wait(content, cluster, assignment.issued_at)
                if wait.waits_for != assignment.waits_for:
                    self._pending_for(work).clusters.add(cluster)
                if wait.until < math.inf:
                    self._rechecks.add(cluster, wait.until)

    def _enqueue(self, *works: str) -> None:
        for key in works:
            self._queue.add(key, _NOW)
            self._wake.set()

    def _enqueue_all(self) -> None:
        indexes = self._indexes
        known = {
            work_of(key) for table in (indexes.assignments, indexes.contents, indexes.kept) for key, _ in table.items()
        }
        self._enqueue(*known, *(key for key, _ in indexes.removals.items()))
        for cluster in indexes.waiting_on:
            self._rechecks.add(cluster, _NOW)

    async def run(self) -> None:
        self._queue, self._pending = DelayQueue(), {}
        self._enqueue_all()
        self._running, summarized_at = True, 0.0
        try:
            while True:
                self._sleeping = False
                self._wake.clear()
                self._enqueue_unblocked()
                await self._reconcile_due()
                if time.monotonic() - summarized_at >= _SUMMARY_SECONDS:
                    await self._refresh_summaries()
                    self._enqueue_limited()
                    summarized_at = time.monotonic()
                self._sleeping = True
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_SECONDS):  # On Python 3.11, `wait_for` can swallow a cancel.
                        await self._wake.wait()
        finally:
            self._running = False

    async def _reconcile_due(self) -> None:
        due = self._queue.take_due(self._fleet.clock.now())
        for start in range(0, len(due), _WORKS_AT_ONCE):
            await asyncio.gather(*map(self._reconcile, due[start : start + _WORKS_AT_ONCE]))
        pending = list(self._pending)
        for start in range(0, len(pending), _WORKS_AT_ONCE):
            await asyncio.gather(*map(self._reconcile_some, pending[start : start + _WORKS_AT_ONCE]))

    async def _reconcile_some(self, key: str) -> None:
        if self._queue.is_due(key, self._fleet.clock.now()):
            return  # The full reconcile covers these clusters too.
        pending = self._pending.pop(key)
        step = partial(reconcile_some, indexes=self._indexes, key=key, pending=pending)
        try:
            left = await self._fleet.write(step)
        except Exception as error:  # The full reconcile retries.
            log.warning("a work could not be advanced", work=key, error=repr(error))
            left = None
        if left is None:
            self._enqueue(key)
        elif left:
            self._pending_for(key).merge(left)

    async def _reconcile(self, key: str) -> None:
        self._queue.set(key, None)  # This reconcile also covers events that came while it waited for its batch.
        self._pending.pop(key, None)
        try:
            requeue_at, backlog = await self._fleet.write(partial(reconcile, indexes=self._indexes, key=key))
        except Exception as error:  # One work must not hold up the rest.
            log.warning("a work could not be advanced", work=key, error=repr(error))
            requeue_at, backlog = self._fleet.clock.now() + _RETRY_SECONDS, {}
        if backlog:
            self._pending_for(key).backlog = backlog
        elif requeue_at < math.inf:
            self._queue.add(key, requeue_at)
        if requeue_at <= self._fleet.clock.now():
            self._wake.set()

    async def _refresh_summaries(self) -> None:
        keys, self._stale_summaries = list(self._stale_summaries), set()
        for start in range(0, len(keys), _WORKS_AT_ONCE):
            steps = (partial(refresh_summary, indexes=self._indexes, key=key) for key in keys[start:][:_WORKS_AT_ONCE])
            await asyncio.gather(*map(self._fleet.write, steps))


def _quota_of(work: WorkRecord) -> str:
    return f"{work.namespace} {work.rights.privileged}"


def _waits_for_clusters(work: WorkRecord) -> bool:
    return any(hold.reason != "Limit" for hold in work.holds) if work.holds else work.waiting > 0


def _only_waits_its_turn(work: WorkRecord, assignment: AssignmentRecord) -> bool:
    """Then its status changes nothing. An approval may take days, and most of the fleet reports meanwhile."""
    held_back = assignment.action == "Apply" and assignment.generation != work.generation and not work.rollback
    return held_back and [hold.reason for hold in work.holds] == ["Turn"]


def _edited(work: WorkRecord | None) -> object:
    """What users change. Their write reconciles the work once, but only the controller can keep its deadlines."""
    return work and (work.edited, work.paused_by, work.confirmed_removals, [stage.approved_by for stage in work.stages])


def _relevant_fields(cluster: ClusterRecord | None) -> object:
    """The fields of a cluster that can change its assignments."""
    return cluster and (
        cluster.id,
        cluster.membership,
        cluster.cluster_set,
        cluster.health,
        cluster.all_labels,
        cluster.taints,
    )
