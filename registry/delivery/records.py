"""How works are stored. Kind and field names are part of the stored format, and cannot change without a migration.

A work's manifests are in one encrypted `ContentRecord` for each generation that it keeps. Each of its clusters has only
two small records: an `AssignmentRecord` (desired state, written by the registry) and a `ProgressRecord` (status,
reported by that cluster).
"""

from datetime import datetime
from functools import lru_cache
from typing import Annotated, Literal

import orjson
from pydantic import AfterValidator, Field
from pydantic.dataclasses import dataclass

from registry.delivery.authorization import ClusterSets, Permissions, can_access_sets
from registry.delivery.serving import runs_in_part
from registry.fleet.view import CompactRecord, Kind, Record
from registry.identity.callers import User
from registry.scheduling.records import placement_key
from registry.schema.base import Model
from registry.schema.clusters import Condition
from registry.schema.rollouts import ClusterFailure, RollbackStatus, RolloutOutcome, StageStatus
from registry.schema.work_protocol import Action
from registry.schema.works import KeptObject, RolloutLimits, WorkSummary

NAMED_CLUSTERS = 5
"""How many clusters a condition's message names. It counts the rest."""

Failure = Literal["Degraded", "NotApplied", "Unavailable", "TimedOut", "NotReady", "Unreachable"]
HoldReason = Literal[
    "Turn",
    "Namesake",
    "Replacement",
    "LastCopy",
    "Dependents",
    "RemovalTurn",
    "Limit",
    "Dependency",
    "Protected",
    "Removal",
]
HELD_BACK: tuple[HoldReason, ...] = ("Turn", "Namesake", "Limit", "Dependency", "Removal")
"""These keep a chosen cluster from the latest spec. The others keep one from giving up replicas."""
ADD_ONS = "add-ons"
"""In place of a work's key, for all the add-ons of a cluster."""

Values = tuple[str | None, ...] | None
"""One for each variable that a cluster's rendering reads, None if it lacks it. None for all if they are too large."""

_CAMEL_CASE = Model.model_config.copy()
del _CAMEL_CASE["frozen"]  # A dataclass says so itself.
_MAX_SHARED_LENGTH = 8192


@lru_cache(maxsize=2048)
def _first_seen(text: str) -> str:
    return text


def _shared(text: str) -> str:
    """Clusters that report the same within a second have the same text, of which one copy is enough."""
    return _first_seen(text) if len(text) <= _MAX_SHARED_LENGTH else text


_SharedText = Annotated[str, AfterValidator(_shared)]


def work_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


def content_key(work: str, generation: int) -> str:
    return f"{work}/{generation}"


def assignment_key(work: str, cluster: str) -> str:
    return f"{work}/{cluster}"


def work_of(key: str) -> str:
    """The work's key, from the key of a content, assignment or progress record."""
    return key.rpartition("/")[0]


class Hold(Model):
    """The clusters whose change is held back for one reason."""

    reason: HoldReason
    count: int
    clusters: tuple[str, ...]
    """The first few."""


@dataclass(frozen=True, slots=True, kw_only=True, config=_CAMEL_CASE)
class PastGeneration:
    """An entry of a work's history. It outlasts its `ContentRecord` if the quota needs the room."""

    generation: int
    author: str
    written_at: float
    outcome: RolloutOutcome
    complete: bool
    """Whether it was rolled out in full, whatever became of it afterwards."""
    restores: int | None = None


class WorkRecord(Record):
    namespace: str
    name: str
    placement: str
    rollout: RolloutLimits
    """Without the stages: a 0.1.0 replica refuses a field here that it does not know."""
    rights: Permissions
    created_at: datetime
    generation: int
    """The revision of the last change of spec."""
    digest: str
    """A keyed hash of the spec, so that it cannot be used to test guesses at a Secret."""
    deleted_at: datetime | None = None
    """Set while its clusters remove it. The record goes when the last has confirmed."""
    deleted: int | None = None
    """The revision of that deletion."""

    stable: int | None = None
    """The last generation whose rollout ended. A new cluster gets it while it waits for a rollout slot."""
    complete: bool = False
    """Remembers that the present generation was `rolled_out`. A rollout with no limits ends before that."""
    stages: tuple[StageStatus, ...] = ()
    """One for each `StageRule` of the present generation, with its approval and its soak."""
    stage: int = 0
    """The index of the one that the rollout has reached."""
    unserved: tuple[str, ...] = ()
    """The chosen clusters that a first rollout has yet to reach, if they are few. It tells them from newer ones."""
    paused_by: str | None = None
    rollback: RollbackStatus | None = None
    """Set if the present generation is a rollback."""
    history: tuple[PastGeneration, ...] = ()
    """The earlier generations, newest first."""
    placed_at: int | None = None
    """The revision of the placement that its assignments follow."""
    placed_in: ClusterSets = None
    """The sets that its placement may choose from."""
    wanted_clusters: int = 0
    wanted_replicas: int | None = None
    waiting: int = 0
    """How many clusters have a change held back by a rollout or handover."""
    holds: tuple[Hold, ...] = ()
    awaited: tuple[str, ...] = ()
    """The first few replacements that a handover waits for."""
    dependents: tuple[str, ...] = ()
    """The first few works that must leave a cluster before this one."""
    unmet_dependencies: tuple[str, ...] = ()
    """Those that keep clusters on an earlier generation."""
    confirmed_removals: frozenset[str] = frozenset()
    """The clusters that may lose it although it is protected."""
    unconfirmed: int = 0
    """How many others are to lose it."""
    handover_since: float | None = None
    """When the present handover began."""
    unordered_since: float | None = None
    """When a handover began to wait for a cluster that cannot be given an assignment yet."""
    failed: int = 0
    """How many clusters failed or timed out in the rollout."""
    failures: dict[str, Failure] = Field(default_factory=dict)
    """The same by name, also those that no longer have the work."""
    failure_notes: tuple[ClusterFailure, ...] = ()
    """The first few, with what their clusters said, since a rollback replaces that status."""
    finished_jobs: tuple[str, ...] = ()
    """The digests of the Jobs that had finished when it lost its clusters, for those that replace them."""
    summary: WorkSummary = WorkSummary()
    conditions: tuple[Condition, ...] = ()

    @property
    def key(self) -> str:
        return work_key(self.namespace, self.name)

    @property
    def edited(self) -> int:
        """The ETag."""
        return self.deleted or self.generation

    @property
    def placement_key(self) -> str:
        return placement_key(self.namespace, self.placement)

    @property
    def is_limited(self) -> bool:
        """Whether it lacks clusters because its namespace has too many assignments."""
        return any(hold.reason == "Limit" for hold in self.holds)

    @property
    def present_stage(self) -> StageStatus | None:
        """None without stages, and once the rollout has ended."""
        return self.stages[self.stage] if self.stages and self.stable != self.generation else None

    @property
    def is_halted(self) -> bool:
        return self.failed > self.rollout.max_failures or any(stage.state == "Failed" for stage in self.stages)

    @property
    def rolled_out(self) -> bool:
        """Whether the present generation is, or once was, available on all the clusters that a rollout waits for."""
        summary = self.summary
        ended = self.stable == self.generation and summary.degraded <= self.rollout.max_failures
        needed = max(summary.clusters - summary.stale - summary.degraded, 1)
        return self.complete or (ended and summary.available >= needed)

    @property
    def outcome(self) -> RolloutOutcome:
        """Of the present generation."""
        if self.rolled_out:
            return "Complete"
        return "Failed" if self.is_halted or self.summary.degraded > self.rollout.max_failures else "RollingOut"

    def visible_to(self, user: User) -> bool:
        return user.sees_namespace(self.namespace) and (
            can_access_sets(user, self.rights.cluster_sets) or can_access_sets(user, self.placed_in)
        )


class Scope(Model):
    """Selects the clusters that one override applies to."""

    selector: str
    clusters: frozenset[str] | None
    variables: tuple[str, ...] = ()
    """Those that the override reads."""


class StageRule(Model):
    """A stage of a spec, stored unencrypted so that planning never has to decrypt one."""

    name: str
    selector: str = ""
    max_clusters: int | None = None
    soak_seconds: int = 0
    approval: bool = False


class Dependency(Model):
    work: str
    admins_only: bool = False
    """It is in a namespace that the dependent's writer cannot see, so it counts only if it is an admin's work."""

    def allows(self, privileged: bool) -> bool:
        return privileged or not self.admins_only


class ContentRecord(Record):
    """One immutable generation of a work's spec."""

    sealed: str
    size: int = 0
    """Bytes of the spec as uncompressed JSON, which is about what an agent is sent."""
    privileged: bool
    written_at: float
    manifests: int
    scopes: tuple[Scope, ...]
    substitute: bool = False
    variables: tuple[str, ...] = ()
    """Those that the manifests read."""
    depends_on: tuple[Dependency, ...] = ()
    protect: bool = False
    stages: tuple[StageRule, ...] = ()
    rolls_back: bool = False
    """Whether `rollout.onFailure` is `Rollback`."""
    author: str = ""
    restores: int | None = None
    """For a rollback, the generation whose spec it brings back."""
    origin: int | None = None
    """For a rollback, the generation that this spec was put as. It differs if `restores` was a rollback too."""


class RemovalRecord(Record):
    """A tombstone for a deleted work, kept until all of its assignments are marked for removal."""

    action: Action
    rights: Permissions


@dataclass(frozen=True, slots=True, kw_only=True, config=_CAMEL_CASE)
class AssignmentRecord(CompactRecord):
    """The desired state of one work on one cluster. A removal or orphaning is kept until the cluster confirms it."""

    cluster: str
    cluster_id: str
    action: Action = "Apply"
    generation: int
    privileged: bool
    replicas: int | None = None
    overrides: tuple[int, ...] = ()
    values: Values = ()
    issued_at: float
    taking_over_since: float | None = None
    """When it began to take over replicas from a shrinking cluster, in a handover."""
    final: bool = False
    """Its work was deleted: a new work of that name must wait until the cluster confirms."""
    withheld: bool = False
    """A removal that is not sent yet, because it is not confirmed or other works on the cluster need this one."""
    waits_for: str | None = None
    """Set while a first `Apply` is not sent yet: the key of a work that must be available first, or `ADD_ONS`."""
    skipped_jobs: tuple[str, ...] = ()
    """The digests of the Jobs that finished on a cluster that this one took over from."""
    written_at: float | None = None
    """Set if a rollback found its spec here already. The agent is told this time, so that it sees no new spec."""

    @property
    def needs_content(self) -> bool:
        return self.action == "Apply" or self.withheld

    @property
    def is_sent(self) -> bool:
        return not (self.withheld or self.waits_for)

    def next_issue(self, now: float) -> float:
        """The next version's `issued_at`. It never goes back with the clock, which agents would take for a restore."""
        return max(now, self.issued_at)


@dataclass(frozen=True, slots=True, kw_only=True, config=_CAMEL_CASE)
class ProgressRecord(CompactRecord):
    """The last status that a cluster reported for a work."""

    version: int
    """The revision of the assignment that this status is about."""
    applied: bool
    available: bool
    degraded: bool
    was_available: bool
    """Whether it has been available at any time under that assignment."""
    replicas: int
    ready_replicas: int
    conditions: _SharedText
    manifest_conditions: _SharedText
    """Both are JSON, which takes a tenth of the memory that models would."""
    generation: int | None = None
    """Of the spec that this status is about."""
    peak_ready_replicas: int = 0
    """The most that were ready at once under that assignment."""
    served_earlier: bool = False
    """Whether an earlier status showed it serving, so that pods may be running whatever this one says."""
    unschedulable_replicas: int = 0
    unschedulable_since: float = 0
    """When that count last rose."""
    finished_jobs: tuple[str, ...] = ()
    """The digests of the Jobs that have finished on the cluster."""

    @property
    def refused(self) -> bool:
        """Whether applying has failed. While a hook runs, `Applied` is Unknown, which is no failure."""
        return not self.applied and orjson.loads(self.conditions)[0]["status"] == "False"

    @property
    def is_unrendered(self) -> bool:
        """Whether the cluster was sent no objects, because its overrides or values did not fit."""
        return not self.applied and orjson.loads(self.conditions)[0]["reason"] == "OverrideFailed"

    @property
    def has_served(self) -> bool:
        served = self.served_earlier or self.was_available or self.ready_replicas > 0
        return served or runs_in_part(self.manifest_conditions)


class KeptRecord(Record):
    """What a move left on a cluster, such as volumes. It has the key of the assignment that was there."""

    cluster: str
    cluster_id: str
    since: datetime
    objects: tuple[KeptObject, ...]


class HoldingsRecord(Record):
    """The works that a cluster was found to hold after a restore, with no assignment. It has the cluster's name."""

    cluster_id: str
    restored_at: float
    strays: dict[str, float]
    """For each work, the `issued_at` of the last assignment that the cluster had."""
    unlisted: bool = False
    """It was sent assignments that the restore lost, and its agent has not said which works it holds."""


UNLISTED = ""
"""In place of a work's key, for the clusters that may hold any."""

WORK = Kind("Work", WorkRecord)
CONTENT = Kind("WorkContent", ContentRecord)
REMOVAL = Kind("WorkRemoval", RemovalRecord)
ASSIGNMENT = Kind("WorkAssignment", AssignmentRecord)
PROGRESS = Kind("WorkProgress", ProgressRecord)
KEPT = Kind("WorkKept", KeptRecord)
HOLDINGS = Kind("WorkHoldings", HoldingsRecord)
