"""Standing placements: queries that the registry stores and keeps satisfied as the fleet changes."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from registry.schema.base import Count, Flag, Input, Model, is_none
from registry.schema.clusters import Condition
from registry.schema.placement import Decision, PlacementAnswer, PlacementRules
from registry.schema.taints import Taint

MAX_PER_NAMESPACE = 25_000
MAX_PREVIEWED = 500

DRAIN_TAINT = Taint(key="drain", effect="NoExecute")

DECISIONS_KEPT = "DecisionsKept"
DEGRADED = "Degraded"
PREEMPTED = "Preempted"
RESTRICTED = "Restricted"
UNSCHEDULABLE = "Unschedulable"


def is_drain(taint: Taint) -> bool:
    return (taint.key, taint.effect) == (DRAIN_TAINT.key, DRAIN_TAINT.effect)


class Failover(Input):
    after_seconds: Count | None = Field(default=None, exclude_if=is_none)
    """How long a chosen cluster may be unreachable or not ready before its share moves."""
    unschedulable_seconds: Count | None = Field(default=None, exclude_if=is_none)
    """How long a cluster may fail to schedule or admit replicas of the placement's works before those move."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.after_seconds is None and self.unschedulable_seconds is None:
            raise ValueError("give failover.afterSeconds, failover.unschedulableSeconds or both")
        return self


class PlacementSpec(PlacementRules):
    """A query without `current`, `key` and `explain`."""

    failover: Failover | None = None
    """Default: nothing ever moves because a cluster is unhealthy."""
    reserve: Flag = True
    """Whether `requests` times each share is taken off what others see as free. It needs `replicas`."""
    priority: Annotated[int, Field(strict=True, ge=-(2**31), lt=2**31)] = 0
    """Freed room goes to the higher first. One that cannot be met takes room from lower ones that are `preemptible`."""
    preemptible: Flag = False
    """Whether a placement of higher priority may take this one's room."""
    addon: Flag = False
    """It serves the cluster itself, so a drain leaves it in place."""

    _given: dict[str, Any] = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _remember(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        spec = validate(given)
        if isinstance(given, dict):
            spec._given = given
        return spec

    @property
    def as_given(self) -> dict[str, Any]:
        """The document that this was read from, with no default filled in."""
        return self._given

    @property
    def unschedulable_seconds(self) -> int | None:
        return self.failover.unschedulable_seconds if self.failover else None

    @property
    def reserves(self) -> bool:
        return self.reserve and bool(self.requests or self.overhead) and self.replicas is not None


class PlacementStatus(PlacementAnswer):
    """The answer, as of the `revision` at which it last changed."""

    decisions: list[Decision] = Field(default_factory=list)
    """Where the workload belongs now. One that can no longer be met keeps its last decisions."""
    conditions: list[Condition] = Field(default_factory=list)
    """`DecisionsKept`, `Preempted`, `Degraded`, `Unschedulable`; and `Restricted` for a caller that sees a part."""

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)


class Placement(Model):
    name: str
    namespace: str
    spec: dict[str, Any]
    """The body that was PUT."""
    status: PlacementStatus
    created_at: datetime
    revision: int


class RebalanceRequest(Input):
    dry_run: Flag = False
    """Say what would move, and store nothing."""


class Move(Model):
    """A placement's decisions before and after a change."""

    name: str
    namespace: str
    before: list[Decision]
    after: list[Decision]
    satisfied: bool
    """Whether the change can be made with the placement met."""
    message: str | None = None


class Eviction(Move):
    leaves_at: datetime | None
    """When it leaves the cluster, by its `tolerationSeconds`. Null if it tolerates the drain for ever."""


DrainOutcome = Literal["Leaves", "Tolerates", "Stranded", "Protected", "Needed"]


class DrainedWork(Model):
    namespace: str
    name: str
    outcome: DrainOutcome
    """A work that `Tolerates` the drain stays on purpose. A `Stranded` one stays since nothing says where to go, a
    `Protected` one until its removal is confirmed, and a `Needed` one since a work that stays needs it."""
    volumes: list[str]
    """Those in its manifests. They stay on the cluster."""
    message: str | None = None
    """Why it stays, or what its removal waits for."""


class DrainPreview(Model):
    """What a drain would do to the placements and works on a cluster, if nothing else changed."""

    cluster: str
    revision: int
    evictions: list[Eviction]
    unlisted: int
    """Further placements on the cluster: those past the limit, and those that the caller may not see."""
    unlisted_leaving: int = 0
    """How many of those have yet to leave."""
    works: list[DrainedWork] = Field(default_factory=list)
    """Each is listed until the cluster has confirmed that its objects are gone."""
    unlisted_works: dict[DrainOutcome, int] = Field(default_factory=dict)
    """Further works on the cluster, counted by outcome."""
