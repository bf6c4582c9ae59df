"""When a cluster may give up replicas, or the whole work: make before break.

The clusters that grow are assigned first. One that is to shrink then waits for each of these in turn:

1. A confirmation, if it is to lose a protected work (`protection.py`).
2. Its replacements, until they are available with their whole shares.
3. Another running copy, if it is about to stop the last one.
4. The works that need this one (`dependents.py`).
5. A turn, so that at most `maxClusters` remove the work at a time.

2 and 3 apply only to a cluster that has served. They have a time limit only if the user asked for one, by stating
`handoverSeconds`, by draining the cluster, or by making the placement preemptible.
"""

import math
from collections.abc import Mapping
from functools import cached_property

from registry.delivery.dependents import RECHECK_SECONDS, holding_dependent
from registry.delivery.protection import needs_confirmation
from registry.delivery.records import AssignmentRecord, HoldReason, ProgressRecord
from registry.delivery.shares import is_draining, is_scaled_to_zero
from registry.delivery.snapshot import Snapshot


def has_taken_over(snapshot: Snapshot, name: str) -> bool:
    """Whether the cluster has been available with its whole share. An autoscaler may have scaled it down since."""
    status = snapshot.status(name)
    if not status or not status.was_available:
        return False
    assignment = snapshot.live[name]
    if not status.replicas or max(status.peak_ready_replicas, status.ready_replicas) >= (assignment.replicas or 0):
        return True
    facts = snapshot.indexes.facts(snapshot.key, assignment.generation)
    return _is_pinned(snapshot, name) or status.peak_ready_replicas >= (facts.max_replicas or math.inf)


def _is_pinned(snapshot: Snapshot, name: str) -> bool:
    """Whether an override replaces the cluster's share with a count of its own."""
    assignment = snapshot.live[name]
    facts = snapshot.indexes.facts(snapshot.key, assignment.generation)
    return not facts.pinning_overrides.isdisjoint(assignment.overrides)


class Handover:
    """`planned` has the new assignments of the clusters that do not shrink."""

    def __init__(self, snapshot: Snapshot, planned: Mapping[str, AssignmentRecord]) -> None:
        self._snapshot = snapshot
        self._planned = dict(planned)
        work, now = snapshot.work, snapshot.now
        marks = {
            name: each.taking_over_since
            for name, each in (snapshot.live | self._planned).items()
            if each.taking_over_since and name in snapshot.shares
        }
        unassigned = snapshot.shares.keys() - snapshot.live.keys() - planned.keys()
        self.unassigned_since = (work.unordered_since or now) if unassigned else None
        # A cluster that never took over in a handover that ended long ago must not hold up this one.
        recent = (mark for mark in marks.values() if mark > now - work.rollout.handover_seconds)
        self.since = work.handover_since or min(now, work.unordered_since or now, *recent)
        marks = {name: mark for name, mark in marks.items() if mark >= self.since and not self._is_ready(name)}
        self.awaited = unassigned | marks.keys()
        """The replacements that are not ready."""
        self._deadline = max(self.since, self.unassigned_since or 0, *marks.values()) + work.rollout.handover_seconds
        self.dependents: set[str] = set()

    def hold(self, name: str) -> HoldReason | None:
        """Why this shrinking cluster must wait. If it need not, it is counted as having taken its turn."""
        snapshot = self._snapshot
        if name not in snapshot.shares and needs_confirmation(snapshot.indexes, snapshot.key, snapshot.live[name]):
            return "Protected"
        if snapshot.has_served(name) and (reason := self._risk(name)) and not self._may_break(name):
            return reason
        if name in snapshot.shares or snapshot.health(name) == "Unmonitored":
            return None
        if dependent := holding_dependent(snapshot.indexes, snapshot.key, snapshot.live[name]):
            self.dependents.add(dependent)
            snapshot.requeue(snapshot.now + RECHECK_SECONDS)
            return "Dependents"
        return None if self._take_turn(name) else "RemovalTurn"

    def _risk(self, name: str) -> HoldReason | None:
        snapshot = self._snapshot
        if is_scaled_to_zero(snapshot.placement):
            return None
        if self.awaited:
            return "Replacement"
        if not snapshot.shares.get(name) and not self._runs_elsewhere:
            return "LastCopy"
        return "Replacement" if self.starting else None

    def _may_break(self, name: str) -> bool:
        snapshot = self._snapshot
        placement = snapshot.placement
        if is_draining(snapshot.indexes.clusters[name], placement) or (placement and name in placement.preempted_from):
            if not snapshot.shares:
                return True
        elif not snapshot.indexes.facts(snapshot.key, snapshot.work.generation).handover_stated:
            return False
        if snapshot.now < self._deadline:
            snapshot.requeue(self._deadline)
        return snapshot.now >= self._deadline

    def _is_ready(self, name: str) -> bool:
        snapshot, status = self._snapshot, self._reachable_status(name)
        # One whose share was cut again needs only the smaller share, which may be all that it has room for.
        if status and name in snapshot.shrinking and status.ready_replicas >= (snapshot.shares[name] or 0):
            return True
        return bool(status and status.available) and has_taken_over(snapshot, name)

    def _reachable_status(self, name: str) -> ProgressRecord | None:
        """Nothing is known of an unreachable cluster, or of one that is about to get a new assignment."""
        known = name not in self._planned and self._snapshot.health(name) != "Unreachable"
        return self._snapshot.status(name) if known else None

    @cached_property
    def _runs_elsewhere(self) -> bool:
        return any(share != 0 and self._runs_on(name) for name, share in self._snapshot.shares.items())

    def _runs_on(self, name: str) -> bool:
        status = self._reachable_status(name)
        if status is None:
            return False
        # A workload that an override holds at zero is available too.
        idle = not status.replicas and _is_pinned(self._snapshot, name)
        return status.ready_replicas > 0 or (status.available and not idle)

    @cached_property
    def starting(self) -> set[str]:
        """Clusters that are still starting after an earlier change. A move made in two edits must wait for them too."""
        snapshot, starting = self._snapshot, set[str]()
        for name, assignment in (snapshot.live | self._planned).items():
            deadline = assignment.issued_at + snapshot.work.rollout.timeout_seconds
            staying = name in snapshot.shares and name not in snapshot.shrinking and snapshot.health(name) == "Ready"
            if staying and snapshot.now < deadline and (name in self._planned or not has_taken_over(snapshot, name)):
                starting.add(name)
                snapshot.requeue(deadline)
        return starting

    def _take_turn(self, name: str) -> bool:
        if self._snapshot.health(name) == "Unreachable":
            return True
        if self._free_turns <= 0:
            return False
        self._free_turns -= 1
        self._snapshot.requeue(self._snapshot.now + self._snapshot.work.rollout.timeout_seconds)
        return True

    @cached_property
    def _free_turns(self) -> float:
        """A removal gives up its turn when it is confirmed, runs out of time, or its cluster becomes unreachable."""
        snapshot, rollout = self._snapshot, self._snapshot.work.rollout
        turns = rollout.max_clusters or math.inf
        for name, each in snapshot.present.items():
            deadline = each.issued_at + rollout.timeout_seconds
            moving = each.action == "Remove" and not each.final and name not in self._planned
            if moving and snapshot.now < deadline and snapshot.health(name) in ("Ready", "NotReady"):
                turns -= 1
                snapshot.requeue(deadline)
        return turns
