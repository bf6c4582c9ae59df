"""Decides when a placement that asked for failover may leave an unhealthy cluster.

A deadline is compared with `observed_until`, the time up to which heartbeats are known, and not with the clock. Only
time during which the registry was listening counts, so an outage of the registry evicts nothing.
"""

from collections.abc import Sequence
from typing import Any

from registry.core import Core
from registry.fleet.records import CLUSTER
from registry.fleet.view import Change
from registry.placement.index.columns import FleetReader
from registry.scheduling.records import PlacementRecord
from registry.schema.standing import DEGRADED
from registry.schema.taints import NOT_READY_TAINT, UNREACHABLE_TAINT

PENDING = "FailoverPending"
PAUSED = "FailoverPaused"
NOWHERE_TO_GO = "NowhereToGo"


class FailoverPolicy:
    def __init__(self, core: Core) -> None:
        self._heartbeats = core.heartbeats
        self._liveness = core.liveness
        self._columns = core.cluster_index.columns
        self._paused = False
        self._checked_at: float | None = None
        core.fleet.feed.subscribe(self._on_changes)

    def paused(self) -> bool:
        """Whether most members are silent, which suggests a fault on our side. Cached, as it visits every member."""
        if self._checked_at != self._heartbeats.observed_until:
            self._paused = self._liveness.outage_detector().any_shared()
            self._checked_at = self._heartbeats.observed_until
        return self._paused

    def deadlines(self, record: PlacementRecord, fleet: FleetReader) -> dict[str, float]:
        """For each unhealthy cluster that the placement uses, the time from which it may leave."""
        rules = record.rules
        if rules.failover is None or rules.failover.after_seconds is None:
            return {}
        listening_since = self._heartbeats.listening_since
        # After our own outage, old conditions stand until the members have had a lease to be heard.
        earliest = listening_since + self._heartbeats.lease_seconds
        counts_from = max(listening_since, record.failover_resumed_at)
        deadlines = {}
        for decision in record.status.decisions:
            info = fleet.get(decision.cluster)
            times = [
                taint.time_added.timestamp()
                for taint in (info.taints if info else ())
                if taint.key in (UNREACHABLE_TAINT, NOT_READY_TAINT)
                and taint.time_added
                and not any(toleration.tolerates(taint) for toleration in rules.tolerations)
            ]
            if times:
                deadlines[decision.cluster] = max(max(min(times), counts_from) + rules.failover.after_seconds, earliest)
        return deadlines

    def overdue(self, deadlines: dict[str, float]) -> list[str]:
        return sorted(name for name, deadline in deadlines.items() if deadline <= self._heartbeats.observed_until)

    def next_deadline(self, record: PlacementRecord) -> float | None:
        """When to reconcile it next. A past deadline counts too, until the record shows that it was acted on."""
        degraded = record.status.condition(DEGRADED)
        if degraded and degraded.reason == PAUSED and not self.paused():
            return 0
        tried = self._heartbeats.observed_until if degraded and degraded.reason != PENDING else 0
        deadlines = self.deadlines(record, self._columns)
        return min((deadline for deadline in deadlines.values() if deadline > tried), default=None)

    def _on_changes(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes:
            if change.kind is CLUSTER and not (change.old and change.new and change.old.health == change.new.health):
                self._checked_at = None
                return
