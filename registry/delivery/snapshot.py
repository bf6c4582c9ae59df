"""One work's clusters as a reconcile finds them. The rules in `rollout.py` and `handover.py` read only this."""

import math
from functools import cached_property

from registry.delivery.dependencies import unmet_dependency
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import ProgressRecord, WorkRecord, assignment_key, content_key
from registry.delivery.shares import Shares, amount, desired_shares, wanted_among
from registry.schema.clusters import Health


class Snapshot:
    def __init__(self, indexes: WorkIndexes, work: WorkRecord, now: float, only: Shares | None = None) -> None:
        """With `only`, it shows just the clusters named there, as if the placement had chosen no others."""
        self.indexes = indexes
        self.work = work
        self.key = work.key
        self.content = indexes.contents[content_key(self.key, work.generation)]
        self.now = now
        self.placement = indexes.placements.get(work.placement_key)
        if only is None:
            self.shares = desired_shares(indexes, work, self.placement, indexes.clusters.get)
            self.present = {each.cluster: each for _, each in indexes.assignments_of(self.key)}
        else:
            self.shares = wanted_among(only, work, self.placement, indexes.clusters.get)
            self.present = {each.cluster: each for each in indexes.assignments_on(self.key, only)}
        self.live = {name: each for name, each in self.present.items() if each.action == "Apply"}
        self.shrinking = {
            name
            for name, each in self.live.items()
            if name not in self.shares or amount(self.shares[name]) < amount(each.replicas)
        }
        """The clusters that are to lose replicas, or the whole work."""
        self.requeue_at = math.inf

    @cached_property
    def unmet_dependencies(self) -> dict[str, str]:
        """By cluster, the work that keeps it on an earlier generation. A rollback waits for none."""
        if not self.content.depends_on or self.work.rollback:
            return {}
        behind = (
            name
            for name, each in self.live.items()
            if name in self.shares and each.generation != self.work.generation and each.is_sent
        )
        return {name: work for name in behind if (work := unmet_dependency(self.indexes, self.content, name))}

    def requeue(self, at: float) -> None:
        """Note a time at which a rule's answer may change without any event."""
        self.requeue_at = min(self.requeue_at, at)

    def health(self, name: str) -> Health:
        return self.indexes.clusters[name].health

    def status(self, name: str) -> ProgressRecord | None:
        """What the cluster reported about its present assignment."""
        live = self.live.get(name)
        return self.indexes.current_status(assignment_key(self.key, name), live) if live else None

    def has_served(self, name: str) -> bool:
        return self.indexes.has_served(assignment_key(self.key, name))

    def is_restored(self, generation: int) -> bool:
        """Whether the present generation is a rollback to the spec that this one has."""
        if self.content.origin is None:
            return False
        return self.content.origin == (self.indexes.contents[content_key(self.key, generation)].origin or generation)
