"""What a drain would do to the placements and works on a cluster. During a drain, that is what is left to wait for."""

from collections import Counter, defaultdict
from collections.abc import Generator
from functools import partial

from registry.core import Core
from registry.delivery.cluster_status import UNCONFIRMED
from registry.delivery.dependents import dependents
from registry.delivery.indexes import WorkIndexes
from registry.delivery.protection import needs_confirmation
from registry.delivery.records import AssignmentRecord, assignment_key
from registry.delivery.serializers import WorkSerializer
from registry.fleet.cluster_index import cluster_info_of
from registry.identity.callers import User
from registry.placement.cluster_info import ClusterInfo
from registry.placement.taints import is_drained, toleration_ends
from registry.previews.simulation import Simulation
from registry.previews.simulator import Simulator
from registry.previews.volumes import Volumes
from registry.previews.works import removals_after, works_on
from registry.scheduling.placements import Placements
from registry.scheduling.records import PlacementRecord
from registry.schema.base import timestamp
from registry.schema.standing import (
    DRAIN_TAINT,
    MAX_PREVIEWED,
    DrainedWork,
    DrainOutcome,
    DrainPreview,
    Eviction,
    is_drain,
)


class DrainPreviews:
    def __init__(
        self,
        core: Core,
        simulator: Simulator,
        placements: Placements,
        indexes: WorkIndexes,
        serializer: WorkSerializer,
        volumes: Volumes,
    ) -> None:
        self._core = core
        self._simulator = simulator
        self._placements = placements
        self._indexes = indexes
        self._serializer = serializer
        self._volumes = volumes

    async def preview(self, name: str, user: User) -> DrainPreview:
        return await self._simulator.run(user, partial(self._drain, name, user))

    def _drain(self, name: str, user: User, simulation: Simulation) -> Generator[None, None, DrainPreview]:
        cluster = self._core.administration.get(name, user)
        now, revision = self._core.fleet.clock.now(), self._core.fleet.revision
        on_cluster = [self._placements.table[key] for key in self._placements.by_cluster.get(name, ())]
        if not any(map(is_drain, cluster.taints)):
            cluster = cluster.replace(taints=(*cluster.taints, DRAIN_TAINT.replace(time_added=timestamp(now))))
        simulation.set_cluster(name, cluster)
        yield from simulation.settle()
        simulation.expire_tolerations(name, is_drain)
        yield from simulation.settle()

        tainted, evictions, unlisted_leaving = cluster_info_of(cluster), list[Eviction](), 0
        for old in sorted(on_cluster, key=lambda record: record.edited):
            new = simulation.placement(old.key)
            if new and old.visible_to(user) and new.visible_to(user) and len(evictions) < MAX_PREVIEWED:
                evictions.append(_eviction(old, new, tainted, now))
            elif new is None or name not in new.shares:
                unlisted_leaving += 1
            yield
        works, unlisted_works = yield from self._works(name, user, simulation)
        return DrainPreview(
            cluster=name,
            revision=revision,
            evictions=evictions,
            unlisted=len(on_cluster) - len(evictions),
            unlisted_leaving=unlisted_leaving,
            works=works,
            unlisted_works=unlisted_works,
        )

    def _works(
        self, cluster: str, user: User, simulation: Simulation
    ) -> Generator[None, None, tuple[list[DrainedWork], dict[DrainOutcome, int]]]:
        listed, unlisted = list[DrainedWork](), Counter[DrainOutcome]()
        assignments = works_on(self._indexes, cluster)
        outcomes = yield from self._outcomes(assignments, user, simulation)
        for key, assignment in sorted(assignments.items()):
            outcome, message = outcomes[key]
            namespace, name = key.split("/")
            work = self._indexes.works.get(key)
            if (work.visible_to(user) if work else user.is_owner) and len(listed) < MAX_PREVIEWED:
                listed.append(
                    DrainedWork(
                        namespace=namespace,
                        name=name,
                        outcome=outcome,
                        volumes=self._volumes.of(key, cluster),
                        message=message or self._serializer.cluster_note(key, assignment, user) or None,
                    )
                )
            else:
                unlisted[outcome] += 1
            yield
        return listed, dict(unlisted)

    def _outcomes(
        self, assignments: dict[str, AssignmentRecord], user: User, simulation: Simulation
    ) -> Generator[None, None, dict[str, tuple[DrainOutcome, str | None]]]:
        """A work that stays keeps those that it needs, so a drain must not wait for these either."""
        indexes, outcomes, needs = self._indexes, {}, defaultdict[str, list[str]](list)
        for key, assignment in assignments.items():
            outcomes[key] = self._outcome(key, assignment, simulation)
            # It may have changed since this preview's last turn.
            present = indexes.assignments.get(assignment_key(key, assignment.cluster))
            if outcomes[key][0] == "Leaves" and present and present.needs_content:
                if needs_confirmation(indexes, key, present):
                    outcomes[key] = "Protected", UNCONFIRMED
                elif indexes.clusters[present.cluster].source == "Agent":
                    for dependent in dependents(indexes, key, present):
                        needs[dependent].append(key)
            yield
        staying = [key for key, (outcome, _) in outcomes.items() if outcome != "Leaves"]
        for dependent in staying:
            work = indexes.works.get(dependent)
            name = f"work {dependent}" if work and work.visible_to(user) else "another work"
            for key in needs[dependent]:
                if outcomes[key][0] == "Leaves":
                    outcomes[key] = "Needed", f"{name} needs it, and stays"
                    staying.append(key)
        return outcomes

    def _outcome(
        self, key: str, assignment: AssignmentRecord, simulation: Simulation
    ) -> tuple[DrainOutcome, str | None]:
        work = self._indexes.works.get(key)
        if work is None or work.deleted_at or assignment.action != "Apply":
            return "Leaves", None
        placement = simulation.placement(work.placement_key)
        if assignment.cluster in removals_after(self._indexes, work, placement, simulation.clusters):
            return "Leaves", None
        if placement is None:
            return "Stranded", f"there is no placement {work.placement} to move it"
        if assignment.cluster in placement.shares:
            return "Tolerates", "its placement tolerates the drain"
        return "Stranded", "its placement has no other cluster for it"


def _eviction(old: PlacementRecord, new: PlacementRecord, tainted: ClusterInfo, now: float) -> Eviction:
    leaves_at = None
    if tainted.name not in new.shares:
        tolerations = old.rules.tolerations
        end = None if is_drained(tainted, tolerations, now) else toleration_ends(tainted, tolerations)
        leaves_at = end or timestamp(now)
    return Eviction(
        name=old.name,
        namespace=old.namespace,
        before=old.status.decisions,
        after=new.status.decisions,
        satisfied=new.status.satisfied,
        message=new.status.message,
        leaves_at=leaves_at,
    )
