"""Tells a standing placement which clusters have failed to schedule or admit its works' replicas for too long.

The placement controller does the moving (`scheduling/unschedulable.py`). A member can only push replicas away with
this, and never those that it reports as ready.
"""

from functools import partial

from registry.core import Core
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import work_of
from registry.fleet.transaction import Transaction
from registry.scheduling.records import PLACEMENT, PlacementRecord

_ANY = "any"


class UnschedulableController:
    def __init__(self, core: Core, indexes: WorkIndexes) -> None:
        self._fleet = core.fleet
        self._indexes = indexes
        self._statuses = indexes.progress.group_by(lambda status: [_ANY] if status.unschedulable_replicas else [])
        self._marked = indexes.placements.group_by(lambda placement: [_ANY] if placement.unschedulable else [])

    async def check(self) -> None:
        indexes = self._indexes
        works = (indexes.works.get(work_of(key)) for key in self._statuses.get(_ANY, ()))
        for key in {work.placement_key for work in works if work} | self._marked.get(_ANY, set()):
            placement = indexes.placements.get(key)
            if placement and self._can_keep(placement, self._fleet.clock.now()) != placement.unschedulable:
                await self._fleet.write(partial(self._store, key=key))

    def _store(self, tx: Transaction, key: str) -> None:
        tx.apply_staged()
        if placement := self._indexes.placements.get(key):
            tx.put(PLACEMENT, key, placement.replace(unschedulable=self._can_keep(placement, tx.now)))

    def _can_keep(self, placement: PlacementRecord, now: float) -> dict[str, int]:
        """For each cluster that is overdue, how many of the replicas that it was given it can run."""
        if (seconds := placement.rules.unschedulable_seconds) is None:
            return {}
        indexes = self._indexes
        works = [indexes.works[key] for key in indexes.works_by_placement.get(placement.key, ())]
        # A team must not move an admin's work by adding one of its own that fits nowhere.
        works = [work for work in works if work.rights.privileged] or works
        keep: dict[str, int] = {}
        for key, assignment in (each for work in works for each in indexes.assignments_of(work.key)):
            status, cluster = indexes.current_status(key, assignment), indexes.clusters.get(assignment.cluster)
            if not (status and status.unschedulable_replicas and status.unschedulable_since + seconds <= now):
                continue
            if assignment.action == "Apply" and cluster and cluster.health == "Ready":
                given = status.replicas if assignment.replicas is None else assignment.replicas
                # An update's extra pods, or an autoscaler's, can be unschedulable while the whole share runs.
                can_run = max(status.replicas - status.unschedulable_replicas, status.ready_replicas)
                if can_run < given:
                    keep[cluster.name] = min(can_run, keep.get(cluster.name, can_run))
        return keep
