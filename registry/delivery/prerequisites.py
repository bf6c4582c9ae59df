"""What a cluster must have before it first gets a work: the work's dependencies, and the cluster's add-ons.

Until then the assignment is stored with `waits_for`, and is not sent. It thus concerns its own cluster alone, and the
registry decides the order for agents of any version.

Add-ons are waited for only briefly, since nothing says that a work needs them: a broken one must not stop a failover.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from registry.delivery.dependencies import needs, unmet_dependency
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import ADD_ONS, ContentRecord, WorkRecord, assignment_key
from registry.delivery.shares import is_wanted_on
from registry.schema.works import ADD_ON_WAIT_SECONDS

_UNASSIGNED_SECONDS = 1.0


class Wait(NamedTuple):
    waits_for: str | None = None
    until: float = math.inf
    """When the answer may change without any event."""


class Prerequisites:
    """Of one work, at one moment."""

    def __init__(self, indexes: WorkIndexes, work: WorkRecord, now: float) -> None:
        self._indexes = indexes
        self._work = work
        self._now = now

    def wait(self, content: ContentRecord, cluster: str, since: float) -> Wait:
        """`since` is when the cluster began to wait."""
        if dependency := unmet_dependency(self._indexes, content, cluster):
            return Wait(dependency)
        if self._now < (limit := since + ADD_ON_WAIT_SECONDS):
            for _, until in self.starting_add_ons(cluster):
                return Wait(ADD_ONS, min(until, limit))
        return Wait()

    def starting_add_ons(self, name: str) -> Iterator[tuple[WorkRecord, float]]:
        """Those that the work waits for on this cluster, each with the end of that wait."""
        indexes, cluster = self._indexes, self._indexes.clusters[name]
        for add_on in self._unsettled_add_ons if cluster.source == "Agent" else ():
            key, placement = assignment_key(add_on.key, name), indexes.placements[add_on.placement_key]
            theirs = indexes.assignments.get(key)
            if theirs and theirs.action == "Apply":
                status, until = indexes.current_status(key, theirs), theirs.issued_at + ADD_ON_WAIT_SECONDS
                if self._now < until and not (status and status.was_available):
                    yield add_on, until
            elif add_on.placed_at != placement.revision and is_wanted_on(add_on, placement, cluster):
                # The controller has yet to follow its placement.
                yield add_on, self._now + _UNASSIGNED_SECONDS

    @cached_property
    def _unsettled_add_ons(self) -> list[WorkRecord]:
        """Those that go before this work, and are not available everywhere. Usually there are none."""
        indexes, found = self._indexes, []
        for placement in indexes.add_on_placements.get(ADD_ONS, ()):
            for add_on in map(indexes.works.__getitem__, indexes.works_by_placement.get(placement, ())):
                if self._goes_first(add_on) and not self._is_settled(add_on):
                    found.append(add_on)
        return [each for each in found if not needs(indexes, each.key, self._work.key)]

    def _goes_first(self, add_on: WorkRecord) -> bool:
        """Any team can call its placement an add-on, so that delays only the team's own applications."""
        work = self._work
        is_add_on = work.placement_key in self._indexes.add_on_placements[ADD_ONS]
        if add_on.rights.privileged:
            return not (is_add_on and work.rights.privileged)
        return add_on.namespace == work.namespace and not (is_add_on or work.rights.privileged)

    def _is_settled(self, add_on: WorkRecord) -> bool:
        counts, generation = self._indexes.status_counts(add_on.key), add_on.generation
        available = counts["available", generation] + counts["available_when_heard", generation]
        followed = add_on.placed_at == self._indexes.placements[add_on.placement_key].revision
        return followed and available >= max(add_on.wanted_clusters, counts["updated", generation])
