"""The in-memory tables of works, with indexes by cluster and running totals by work.

They are updated with each change, so serving one agent or summarizing one work never scans the fleet.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from sortedcontainers import SortedDict

from registry.core import Core
from registry.delivery.records import (
    ADD_ONS,
    ASSIGNMENT,
    CONTENT,
    HOLDINGS,
    KEPT,
    PROGRESS,
    REMOVAL,
    UNLISTED,
    WORK,
    AssignmentRecord,
    ContentRecord,
    ProgressRecord,
    assignment_key,
    content_key,
    work_of,
)
from registry.delivery.spec_facts import SpecFacts, read_facts
from registry.fleet.records import ClusterRecord
from registry.fleet.restores import LAST, RESTORE, RestoreRecord
from registry.scheduling.records import PLACEMENT
from registry.schema.works import MAX_ADMIN_ASSIGNMENTS_PER_NAMESPACE, MAX_ASSIGNMENTS_PER_NAMESPACE

StatusCounts = Counter[tuple[str, int | None]]
"""Totals over a work's clusters, keyed by counter name and generation (None if it spans generations)."""
WAITS_FOR = "waits for "
"""Starts the name of the counter for each `waits_for`."""


class WorkIndexes:
    def __init__(self, core: Core) -> None:
        fleet = core.fleet
        self.clusters = core.cluster_index.clusters
        self.placements = fleet.table(PLACEMENT)
        self.works = fleet.table(WORK)
        self.contents = fleet.table(CONTENT)
        self.removals = fleet.table(REMOVAL)
        self.assignments = fleet.table(ASSIGNMENT)
        self.progress = fleet.table(PROGRESS)
        self.kept = fleet.table(KEPT)
        self.holdings = fleet.table(HOLDINGS)
        self.stray_holders = self.holdings.group_by(lambda each: [*each.strays, *[UNLISTED] * each.unlisted])
        self._restores = fleet.table(RESTORE)
        self.works_by_placement = self.works.group_by(lambda work: [] if work.deleted_at else [work.placement_key])
        self.sealer = core.sealer
        self.add_on_placements = self.placements.group_by(lambda each: [ADD_ONS] if each.spec.root.get("addon") else [])
        self.dependent_contents = self.contents.group_by(lambda content: [each.work for each in content.depends_on])
        self.waiting_on: dict[str, set[str]] = {}
        """By cluster, the keys of the assignments that have `waits_for`."""
        self.heartbeats = core.heartbeats
        self._facts: dict[str, SpecFacts] = {}
        self._unreachable: set[str] = set()
        self._by_cluster: dict[str, SortedDict[int, str]] = {}
        self._status_counts: dict[str, StatusCounts] = {}
        self._assignment_counts: Counter[tuple[str, bool]] = Counter()
        self.contents.index(self._on_content)
        self.clusters.index(self._on_cluster)
        self.assignments.index(self._on_assignment)
        self.progress.index(self._on_progress)

    def last_restore(self) -> RestoreRecord | None:
        return self._restores.get(LAST)

    def status_counts(self, work: str) -> StatusCounts:
        return self._status_counts.get(work) or StatusCounts()

    def assignments_of(self, work: str) -> Iterator[tuple[str, AssignmentRecord]]:
        return self.assignments.scan(prefix=f"{work}/")

    def assignments_on(self, work: str, clusters: Iterable[str]) -> Iterator[AssignmentRecord]:
        return filter(None, (self.assignments.get(assignment_key(work, name)) for name in clusters))

    def assignments_left(self, namespace: str, privileged: bool) -> int:
        """How many more the admins' works of the namespace may have, or the teams'."""
        limit = MAX_ADMIN_ASSIGNMENTS_PER_NAMESPACE if privileged else MAX_ASSIGNMENTS_PER_NAMESPACE
        return limit - self._assignment_counts[namespace, privileged]

    def latest_content(self, work: str) -> ContentRecord | None:
        record = self.works.get(work)
        return self.contents.get(content_key(work, record.generation)) if record else None

    def assignment_keys(self, cluster: str, after: int = 0) -> Iterator[str]:
        """The keys of a cluster's assignments that are newer than this revision, oldest first."""
        if assignment_keys := self._by_cluster.get(cluster):
            yield from (assignment_keys[revision] for revision in assignment_keys.irange(after + 1))

    def current_status(self, key: str, assignment: AssignmentRecord) -> ProgressRecord | None:
        """The cluster's status, unless it is about an earlier version of the assignment."""
        progress = self.progress.get(key)
        return progress if progress and progress.version == assignment.revision else None

    def has_served(self, key: str) -> bool:
        """Whether the cluster of this assignment may be running the work's pods."""
        progress = self.progress.get(key)
        return progress is not None and progress.has_served

    def facts(self, work: str, generation: int) -> SpecFacts:
        key = content_key(work, generation)
        if key not in self._facts:
            content = self.contents[key]
            self._facts[key] = read_facts(self.sealer, work, content.sealed, privileged=content.privileged)
        return self._facts[key]

    def unused_contents(self, work: str) -> list[str]:
        """The keys of the spec generations that are neither in use nor in the work's history."""
        record = self.works.get(work)
        kept = self.generations_in_use(work) | {each.generation for each in (record.history if record else ())}
        keys = {content_key(work, generation) for generation in kept}
        return [key for key, _ in self.contents.scan(prefix=f"{work}/") if key not in keys]

    def generations_in_use(self, work: str) -> set[int]:
        """The latest, those that clusters have, and those that a new cluster could be given."""
        used = {generation for name, generation in self.status_counts(work) if name in ("updated", "withheld")}
        if record := self.works.get(work):
            used |= {record.generation, record.stable, *(stage.generation for stage in record.stages)}
        return set(filter(None, used))

    def _on_content(self, key: str, old: ContentRecord | None, new: ContentRecord | None) -> None:
        self._facts.pop(key, None)

    def _on_cluster(self, name: str, old: ClusterRecord | None, new: ClusterRecord | None) -> None:
        """Count a cluster's statuses again when they become old, or current."""
        if (new is not None and new.health == "Unreachable") == (name in self._unreachable):
            return
        keys = list(self.assignment_keys(name))
        for key in keys:
            self._count(key, self.assignments[key], self.progress.get(key), -1)
        self._unreachable ^= {name}
        for key in keys:
            self._count(key, self.assignments[key], self.progress.get(key), 1)

    def _on_assignment(self, key: str, old: AssignmentRecord | None, new: AssignmentRecord | None) -> None:
        progress, namespace = self.progress.get(key), key.partition("/")[0]
        if old:
            self._assignment_counts[namespace, old.privileged] -= 1
            if not self._assignment_counts[namespace, old.privileged]:
                del self._assignment_counts[namespace, old.privileged]
            if old.waits_for:
                self.waiting_on[old.cluster].remove(key)
                if not self.waiting_on[old.cluster]:
                    del self.waiting_on[old.cluster]
            self._count(key, old, progress, -1)
            del self._by_cluster[old.cluster][old.revision]
        if new:
            self._assignment_counts[namespace, new.privileged] += 1
            if new.waits_for:
                self.waiting_on.setdefault(new.cluster, set()).add(key)
            self._count(key, new, progress, 1)
            if new.cluster not in self._by_cluster:
                self._by_cluster[new.cluster] = SortedDict()
            self._by_cluster[new.cluster][new.revision] = key
        elif old and not self._by_cluster[old.cluster]:
            del self._by_cluster[old.cluster]

    def _on_progress(self, key: str, old: ProgressRecord | None, new: ProgressRecord | None) -> None:
        if assignment := self.assignments.get(key):
            self._count(key, assignment, old, -1)
            self._count(key, assignment, new, 1)

    def _count(self, key: str, assignment: AssignmentRecord, progress: ProgressRecord | None, sign: int) -> None:
        work = work_of(key)
        if (status_counts := self._status_counts.get(work)) is None:
            status_counts = self._status_counts[work] = StatusCounts()
        for name, amount in _contribution(assignment, progress, stale=assignment.cluster in self._unreachable):
            status_counts[name] += sign * amount
            if not status_counts[name]:
                del status_counts[name]
        if not status_counts:
            del self._status_counts[work]


def _contribution(
    assignment: AssignmentRecord, progress: ProgressRecord | None, *, stale: bool
) -> Iterator[tuple[tuple[str, int | None], int]]:
    """What one cluster adds to its work's status counts."""
    if assignment.action != "Apply":
        yield ("removing", None), 1
        yield ("withheld", None), assignment.withheld
        yield ("withheld", assignment.generation), assignment.withheld
        return
    generation = assignment.generation
    yield ("updated", generation), 1
    yield ("stale", None), stale
    if assignment.waits_for:
        yield ("unsent", generation), 1
        yield (WAITS_FOR + assignment.waits_for, None), 1
    if progress is None:
        return
    yield ("replicas", None), progress.replicas
    yield ("sized", None), progress.applied or progress.replicas > 0
    # Self-reported, so capped at its share: one member must not hide another's missing replicas.
    most = progress.replicas if assignment.replicas is None else assignment.replicas
    yield ("ready_replicas", None), 0 if stale else min(progress.ready_replicas, most)
    if progress.version == assignment.revision:
        yield ("applied", generation), progress.applied
        yield ("available_when_heard" if stale else "available", generation), progress.available
        yield ("available", None), progress.available and not stale
        yield ("degraded", generation), progress.degraded
        yield ("refused", generation), progress.refused
