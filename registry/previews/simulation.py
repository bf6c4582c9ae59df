"""Follows hypothetical changes to their end, as the placement controller would follow real ones.

It has no rules of its own: the controller's event filter says which placements to look at, its queue order says when,
and its reconciler decides, against a what-if. Each decision sees the room that those before it took or freed.

The methods that are generators yield between small steps, so that their caller can let the event loop run. It must
call `catch_up` before it goes on.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from registry.core import Core
from registry.fleet.cluster_index import cluster_info_of
from registry.fleet.records import ClusterRecord
from registry.scheduling import event_filter
from registry.scheduling.expressions import evaluate_in_steps, victims_expressions
from registry.scheduling.job_shares import JobShares
from registry.scheduling.placements import Placements
from registry.scheduling.preemption import may_preempt, preempt
from registry.scheduling.queue_order import DISPLACED, GROWING, FollowersLastQueue, outranking, queue_order
from registry.scheduling.quota_usage import QuotaRecord
from registry.scheduling.reconciler import PlacementReconciler
from registry.scheduling.records import PlacementRecord, released_by
from registry.scheduling.reservations import Reservations, WhatIf
from registry.schema.taints import Taint

Steps = Iterator[None]

_MAX_ROUNDS = 32
"""Each round offers the room that the one before it freed. Two or three are usual."""


class Versions(NamedTuple):
    before: PlacementRecord | None
    after: PlacementRecord | None


class Simulation:
    def __init__(
        self, core: Core, placements: Placements, reservations: Reservations, reconciler: PlacementReconciler
    ) -> None:
        self._fleet = core.fleet
        self._live_clusters = core.cluster_index.clusters
        self._columns = core.cluster_index.columns
        self._live = placements
        self._what_if = WhatIf(reservations)
        self._reconciler = reconciler.on(self._what_if)
        self.clusters: dict[str, ClusterRecord | None] = {}
        """The changed clusters. None is gone."""
        self.placements: dict[str, Versions] = {}
        """The changed placements."""
        self._replaced: dict[str, PlacementRecord | None] = {}
        """For each of those, the live record whose reservation the what-if has given back."""
        self._caught_up_to: int | None = None
        self._revision = core.fleet.revision
        self._queue = FollowersLastQueue(placements.affinities)
        self._changed: dict[str, ClusterRecord | None] = {}
        """The clusters changed since the last round, each as it was before."""
        self._released: set[str] = set()
        self._quota_changed = False

    def cluster(self, name: str) -> ClusterRecord | None:
        return self.clusters.get(name, self._live_clusters.get(name))

    def placement(self, key: str) -> PlacementRecord | None:
        return self.placements[key].after if key in self.placements else self._live.table.get(key)

    def set_cluster(self, name: str, new: ClusterRecord | None) -> None:
        self._changed.setdefault(name, self.cluster(name))
        self.clusters[name] = new
        self._enqueue_followers(self._live.affinities.followers_on(name))
        if new is None:
            self._what_if.fleet.remove(name)
        else:
            self._what_if.fleet.put(cluster_info_of(new))

    def set_quota(self, namespace: str, new: QuotaRecord | None) -> None:
        self._what_if.quota_usage.replace_quota(namespace, new)
        self._quota_changed = True

    def set_placement(self, key: str, new: PlacementRecord | None) -> None:
        old = self.placement(key)
        self._replaced.setdefault(key, old)
        self.placements[key] = Versions(self.placements[key].before if key in self.placements else old, new)
        self._what_if.replace(old, new)
        self._what_if.placements[key] = new
        self._enqueue_followers(self._live.affinities.followers_of(key))
        self._released.update(released_by(old, new))
        self._revision += 1

    def expire_tolerations(self, name: str, of: Callable[[Taint], bool]) -> None:
        """Let every `tolerationSeconds` for these taints run out. A taint with no `timeAdded` counts as that old."""
        if cluster := self.cluster(name):
            taints = tuple(taint.replace(time_added=None) if of(taint) else taint for taint in cluster.taints)
            self.set_cluster(name, cluster.replace(taints=taints))

    def catch_up(self) -> bool:
        """Where a changed placement has also really changed, give back its new reservation in place of its old.

        Returns whether the fleet has changed since the last call.
        """
        if behind := self._caught_up_to != self._fleet.revision:
            self._caught_up_to = self._fleet.revision
            live = self._live.table.get
            for key, replaced in self._replaced.items():
                if live(key) is not replaced:
                    self._what_if.replace(live(key), replaced)
                    self._replaced[key] = live(key)
        return behind

    def settle(self) -> Steps:
        for _ in range(_MAX_ROUNDS):
            if not (self._changed or self._released or self._quota_changed or self._queue):
                return
            changed, self._changed = self._changed, {}
            released, self._released = self._released, set()
            yield from self._enqueue_displaced(changed)
            yield from self._enqueue_watchers(changed, released)
            while self._queue:
                key = self._queue.pop()
                yield from self._evaluate_expressions(key)
                if record := self.placement(key):
                    new = self._reconciler.reconcile(record, self._fleet.clock.now(), self._revision)
                    if new is not record:
                        self.set_placement(key, new)
                        self._enqueue_higher_priorities(released_by(record, new))
                    for changed_by_it in preempt(self._reconciler, new, self._fleet.clock.now(), self._revision):
                        if isinstance(changed_by_it, JobShares):
                            self._what_if.replace(changed_by_it.before, changed_by_it)
                        else:
                            self.set_placement(changed_by_it.key, changed_by_it)
                yield

    def _evaluate_expressions(self, key: str) -> Steps:
        """In small steps, since the engine would evaluate all that has no kept result at once."""
        if record := self.placement(key):
            of_victims = victims_expressions(self._what_if, record.priority)
            for expression in filter(None, [record.rules.expression, *of_victims]):
                yield from evaluate_in_steps(self._columns, expression)

    def _enqueue_higher_priorities(self, released: list[str]) -> None:
        waiting = self._live.waiting_by_priority
        for record in outranking(self._queue, waiting, self._what_if, released):
            self._queue.add(record.key, queue_order(record, GROWING))

    def _enqueue_followers(self, keys: Iterable[str]) -> None:
        for record in filter(None, map(self.placement, keys)):
            self._queue.add(record.key, queue_order(record, DISPLACED))

    def _enqueue_displaced(self, changed: dict[str, ClusterRecord | None]) -> Steps:
        queued: set[str] = set()
        for name, old in changed.items():
            if dependencies := event_filter.changed_dependencies(old, self.cluster(name)):
                for key in {*self._live.by_cluster.get(name, ()), *self.placements} - queued:
                    record = self.placement(key)
                    if record and name in record.shares and event_filter.affects_placement_on_it(record, dependencies):
                        self._queue.add(key, queue_order(record, DISPLACED))
                        queued.add(key)
                    yield
            yield

    def _enqueue_watchers(self, changed: dict[str, ClusterRecord | None], released: set[str]) -> Steps:
        versions = [(old, self.cluster(name)) for name, old in changed.items()]
        changes = event_filter.ClusterChanges(self._what_if.fleet, versions, released)
        namespaces = self._what_if.quota_usage.released
        quota_changed, self._quota_changed = self._quota_changed, False
        if not (changes or quota_changed):
            return
        for key in dict(self._live.table.items()) | self.placements:
            record = self.placement(key)
            if (
                record
                and event_filter.watches_other_clusters(record)
                and (record.namespace in namespaces or may_preempt(self._what_if, record) or changes.affects(record))
            ):
                self._queue.add(key, queue_order(record, GROWING))
            yield
