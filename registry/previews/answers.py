"""The preview of a write or of a loss of clusters, as far as the caller may see it."""

from collections.abc import Awaitable, Callable, Container, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import orjson

from registry.core import Core
from registry.delivery.indexes import WorkIndexes
from registry.delivery.protection import is_protected
from registry.delivery.records import CONTENT, REMOVAL, WORK, WorkRecord, assignment_key, work_of
from registry.fleet.dry_run import DryRun
from registry.fleet.records import CLUSTER
from registry.fleet.view import Change
from registry.identity.callers import User
from registry.previews.simulation import Simulation, Steps, Versions
from registry.previews.simulator import Simulator
from registry.previews.volumes import Volumes
from registry.previews.works import clusters_of, removals_after
from registry.scheduling.quota_usage import QUOTA
from registry.scheduling.records import PLACEMENT
from registry.schema.base import Model
from registry.schema.previews import (
    MAX_LISTED,
    MAX_LISTED_BYTES,
    PlacementChange,
    SimulationRequest,
    Unlisted,
    WorkOnCluster,
)
from registry.schema.selectors import requirements_of


class Previews:
    """Its answers are `Preview`s as JSON."""

    def __init__(self, core: Core, simulator: Simulator, indexes: WorkIndexes, volumes: Volumes) -> None:
        self._core = core
        self._simulator = simulator
        self._indexes = indexes
        self._volumes = volumes

    async def of_write(
        self, user: User, write: Callable[[DryRun], Awaitable[object]], *, placement: str | None = None
    ) -> bytes:
        dry_run = DryRun(self._core.fleet)
        await write(dry_run)
        return await self.of_changes(user, dry_run.changes, placement)

    async def of_changes(self, user: User, changes: Sequence[Change[Any]], placement: str | None = None) -> bytes:
        """`placement` is the key of the one that is written, which is listed even if nothing about it changes."""

        def script(simulation: Simulation) -> Generator[None, None, bytes]:
            if placement:
                simulation.set_placement(placement, simulation.placement(placement))
            yield from _follow(simulation, changes)
            answer = _Answer(simulation, user, self._indexes, self._volumes)
            yield from answer.add_consequences(placement, {each.key for each in changes if each.kind is WORK})
            yield from answer.add_written_works(changes)
            return answer.encode()

        return await self._simulator.run(user, script)

    async def of_loss(self, request: SimulationRequest, user: User) -> bytes:
        def script(simulation: Simulation) -> Generator[None, None, bytes]:
            lost = self._core.cluster_index.columns.select(
                labels=requirements_of(request.lose), cluster_sets=user.cluster_sets
            )
            for name in lost if request.clusters is None else set(request.clusters).intersection(lost):
                simulation.set_cluster(name, None)
                yield
            yield from simulation.settle()
            answer = _Answer(simulation, user, self._indexes, self._volumes)
            yield from answer.add_consequences(None)
            return answer.encode(lostClusters=len(simulation.clusters))

        return await self._simulator.run(user, script)


def _follow(simulation: Simulation, changes: Sequence[Change[Any]]) -> Steps:
    for change in changes:
        if change.kind is CLUSTER:
            simulation.set_cluster(change.key, change.new)
        elif change.kind is PLACEMENT:
            simulation.set_placement(change.key, change.new)
        elif change.kind is QUOTA:
            simulation.set_quota(change.key, change.new)
        yield
    yield from simulation.settle()
    # A placement that tolerates a new taint only for a while leaves too, after the others.
    for change in changes:
        if change.kind is CLUSTER and change.old and change.new:
            added = [each for each in change.new.taints if each.effect == "NoExecute" and each not in change.old.taints]
            simulation.expire_tolerations(change.key, added.__contains__)
    yield from simulation.settle()


def _is_cut_off(simulation: Simulation, name: str) -> bool:
    """Whether the change leaves no agent to manage what runs on the cluster."""
    cluster = simulation.cluster(name)
    return cluster is None or (
        name in simulation.clusters and (cluster.source, cluster.membership) == ("Agent", "Revoked")
    )


@dataclass
class _BoundedList:
    """Entries are encoded one by one, so that no single step takes long."""

    entries: list[orjson.Fragment] = field(default_factory=list)
    size: int = 0
    unlisted: int = 0

    def add(self, entry: Model | None) -> bool:
        """Returns whether it was listed. None stands for an entry that the caller may not see."""
        if entry is not None and len(self.entries) < MAX_LISTED:
            encoded = entry.encode()
            if self.size + len(encoded) <= MAX_LISTED_BYTES:
                self.entries.append(orjson.Fragment(encoded))
                self.size += len(encoded)
                return True
        self.unlisted += 1
        return False


class _Answer:
    def __init__(self, simulation: Simulation, user: User, indexes: WorkIndexes, volumes: Volumes) -> None:
        self._simulation = simulation
        self._user = user
        self._indexes = indexes
        self._volumes = volumes
        self._placements, self._removals, self._orphaned = _BoundedList(), _BoundedList(), _BoundedList()
        self._protected = _BoundedList()
        self._newly_protected: set[str] = set()
        self._unlisted_unsatisfied = 0
        self._listed_volumes: dict[str, list[str]] = {}
        self._volume_bytes = 0

    def add_consequences(self, written: str | None, written_works: Container[str] = ()) -> Steps:
        """What the simulation did to placements, and so to their works. `add_written_works` has the written ones."""
        simulation, indexes = self._simulation, self._indexes
        keys, works = sorted(simulation.placements), set[str]()
        for satisfied in (False, True):
            for key in keys:
                versions = simulation.placements[key]
                if _is_satisfied(versions) == satisfied and (key == written or _differ(versions)):
                    listed = self._placements.add(self._visible_change(key, versions, always=key == written))
                    self._unlisted_unsatisfied += not (listed or satisfied)
                works.update(indexes.works_by_placement.get(key, ()))
                yield
        for name in simulation.clusters:
            works.update(map(work_of, indexes.assignment_keys(name)))
            yield
        for key in sorted(works):
            if work := indexes.works.get(key):
                if key not in written_works:
                    yield from self._add_removals(work, work, None)
                held = clusters_of(indexes, key)
                yield from self._add(self._orphaned, work, [name for name in held if _is_cut_off(simulation, name)])
            yield

    def add_written_works(self, changes: Sequence[Change[Any]]) -> Steps:
        deletions = {change.key: change.new for change in changes if change.kind is REMOVAL and change.new}
        written = {change.key: change.new for change in changes if change.kind is WORK}
        self._newly_protected = {
            work_of(each.key) for each in changes if each.kind is CONTENT and each.new and each.new.protect
        }
        for key in sorted({*deletions, *written}):
            if (old := self._indexes.works.get(key)) is None:
                continue
            if key in deletions:
                add = self._add_leaving if deletions[key].action == "Remove" else partial(self._add, self._orphaned)
                yield from add(old, clusters_of(self._indexes, key))
            elif new := written[key]:
                yield from self._add_removals(old, new, "handover_seconds" in new.rollout.model_fields_set)

    def encode(self, **more: object) -> bytes:
        unlisted = Unlisted(
            placements=self._placements.unlisted,
            unsatisfied=self._unlisted_unsatisfied,
            removals=self._removals.unlisted,
            orphaned=self._orphaned.unlisted,
            protected=self._protected.unlisted,
        )
        optional = {
            "protected": self._protected.entries,
            "orphaned": self._orphaned.entries,
            "volumes": self._listed_volumes,
            "unlisted": unlisted != Unlisted() and unlisted.model_dump(),
        }
        document = {"placements": self._placements.entries, "removals": self._removals.entries}
        return orjson.dumps(document | {name: value for name, value in optional.items() if value} | more)

    def _visible_change(self, key: str, versions: Versions, *, always: bool) -> PlacementChange | None:
        user = self._user
        if not all(record.concerns(user) for record in versions if record):
            return None
        visible = Versions(*(record and record.within(user.cluster_sets) for record in versions))
        if not (always or _differ(visible)):
            return None
        namespace, name = key.split("/")
        before, after = (record.status.decisions if record else [] for record in visible)
        return PlacementChange(
            namespace=namespace, name=name, satisfied=_is_satisfied(versions), before=before, after=after
        )

    def _add_removals(self, old: WorkRecord, new: WorkRecord, handover_stated: bool | None) -> Steps:
        """Those that are under way already do not follow from this change."""
        indexes, simulation = self._indexes, self._simulation
        anyway = removals_after(indexes, old, indexes.placements.get(old.placement_key), {})
        placement = simulation.placement(new.placement_key)
        after = removals_after(indexes, new, placement, simulation.clusters, handover_stated=handover_stated)
        return self._add_leaving(old, after - anyway)

    def _add_leaving(self, work: WorkRecord, clusters: set[str]) -> Steps:
        protected = {name for name in clusters if self._is_protected(work.key, name)}
        yield from self._add(self._removals, work, clusters - protected)
        yield from self._add(self._protected, work, protected)

    def _is_protected(self, work: str, cluster: str) -> bool:
        assignment = self._indexes.assignments.get(assignment_key(work, cluster))
        return work in self._newly_protected or bool(assignment and is_protected(self._indexes, work, assignment))

    def _add(self, listed: _BoundedList, work: WorkRecord, clusters: Iterable[str]) -> Steps:
        for name in sorted(clusters):
            cluster = self._indexes.clusters.get(name)
            visible = cluster and self._user.sees_set(cluster.cluster_set) and work.visible_to(self._user)
            entry = WorkOnCluster(namespace=work.namespace, work=work.name, cluster=name) if visible else None
            if listed.add(entry) and work.key not in self._listed_volumes:
                self._add_volumes(work.key, self._volumes.of(work.key, name))
            yield

    def _add_volumes(self, work: str, volumes: list[str]) -> None:
        self._volume_bytes += sum(map(len, volumes))
        if volumes and self._volume_bytes <= MAX_LISTED_BYTES:
            self._listed_volumes[work] = volumes


def _is_satisfied(versions: Versions) -> bool:
    return versions.after is None or versions.after.status.satisfied


def _differ(versions: Versions) -> bool:
    before, after = (record and (record.shares, record.status.satisfied) for record in versions)
    return before != after
