"""How works are stored.

Manifests are in one sealed `Content` for each generation still in use. All that is kept for a cluster is a small
`Assignment`, which only the registry writes, and a `Progress`, which only that cluster does.
"""

from datetime import datetime

from registry.delivery.authorization import ClusterSets, Permissions, can_access_sets
from registry.fleet.view import Kind, Record
from registry.identity.callers import User
from registry.scheduling.records import placement_key
from registry.schema.base import Model
from registry.schema.clusters import Condition
from registry.schema.work_protocol import Action
from registry.schema.works import Rollout, WorkSummary


def work_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


def content_key(work: str, generation: int) -> str:
    return f"{work}/{generation}"


def assignment_key(work: str, cluster: str) -> str:
    return f"{work}/{cluster}"


def work_of(key: str) -> str:
    """From the key of a content, an assignment or a progress."""
    return key.rpartition("/")[0]


class WorkRecord(Record):
    namespace: str
    name: str
    placement: str
    rollout: Rollout
    rights: Permissions
    created_at: datetime
    generation: int
    """The revision of the last change of spec, which is the ETag."""
    digest: str
    """Of the spec; keyed, so that it confirms no guess at a Secret."""

    stable: int | None = None
    """The last generation whose rollout ended. A cluster that has no turn yet in the next is given this one."""
    placed_at: int | None = None
    """The revision of the placement that its assignments follow."""
    placed_in: ClusterSets = None
    """The sets that its placement may choose from."""
    wanted_clusters: int = 0
    wanted_replicas: int | None = None
    waiting: int = 0
    """Clusters for which a change is held back."""
    unordered_since: float | None = None
    """When a handover began to wait for a cluster that cannot be given its order yet."""
    failed: int = 0
    """Clusters that halt the rollout."""
    summary: WorkSummary = WorkSummary()
    conditions: tuple[Condition, ...] = ()

    @property
    def key(self) -> str:
        return work_key(self.namespace, self.name)

    @property
    def placement_key(self) -> str:
        return placement_key(self.namespace, self.placement)

    def visible_to(self, user: User) -> bool:
        return user.sees_namespace(self.namespace) and (
            can_access_sets(user, self.rights.cluster_sets) or can_access_sets(user, self.placed_in)
        )


class Scope(Model):
    """The clusters that one override is for."""

    selector: str
    clusters: frozenset[str] | None


class ContentRecord(Record):
    sealed: str
    size: int = 0
    """Of the spec as JSON, which is about what an agent is sent, however well it compresses here."""
    privileged: bool
    written_at: float
    manifests: int
    scopes: tuple[Scope, ...]


class RemovalRecord(Record):
    """A work was deleted, and not all of its older assignments say so yet."""

    action: Action
    rights: Permissions


class AssignmentRecord(Record):
    """One cluster's present order. One to remove or orphan is kept until the cluster has answered it."""

    cluster: str
    cluster_id: str
    action: Action = "Apply"
    generation: int
    privileged: bool
    replicas: int | None = None
    overrides: tuple[int, ...] = ()
    issued_at: float
    taking_over_since: float | None = None
    """Set when it grew while another cluster was to shrink."""
    final: bool = False
    """Its work was deleted: a new work of that name must wait for the answer."""

    def next_issue(self, now: float) -> float:
        """Never earlier than this order, even if the clock was set back: the agent would take it for a restored one."""
        return max(now, self.issued_at)


class ProgressRecord(Record):
    """A cluster's last answer."""

    version: int
    """The revision of the assignment that it answers."""
    applied: bool
    available: bool
    degraded: bool
    was_available: bool
    """At some time since it was given that assignment."""
    replicas: int
    ready_replicas: int
    conditions: str
    manifest_conditions: str
    """Both are JSON, which takes a tenth of the memory that models would."""


WORK = Kind("Work", WorkRecord)
CONTENT = Kind("WorkContent", ContentRecord)
REMOVAL = Kind("WorkRemoval", RemovalRecord)
ASSIGNMENT = Kind("WorkAssignment", AssignmentRecord)
PROGRESS = Kind("WorkProgress", ProgressRecord)
