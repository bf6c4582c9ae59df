"""How far a work's rollout has come, and the generations that the work has had."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from registry.schema.base import Input, Model

MAX_HISTORY = 10
"""How many earlier generations a work keeps, besides the one that a rollback would go to."""

LAST_STAGE = "(rest)"
"""The stage of the clusters that match none. No stage of a spec can have this name."""

Generation = Annotated[int, Field(strict=True, ge=1, lt=2**63)]
StageState = Literal["Pending", "AwaitingApproval", "RollingOut", "Paused", "Soaking", "Complete", "Failed"]
RolloutOutcome = Literal["RollingOut", "Complete", "Failed", "RolledBack", "Superseded"]


class StageStatus(Model):
    name: str
    state: str = "Pending"
    """Pending, AwaitingApproval, RollingOut, Paused, Soaking, Complete or Failed."""
    generation: int | None = None
    """The last that passed this stage. A cluster that joins the stage has it until its turn comes."""
    clusters: int = 0
    updated: int = 0
    available: int = 0
    """Of those that are updated."""
    failed: int = 0
    approval: bool = False
    """Whether it starts only when promoted."""
    approved_by: str | None = None
    soak_seconds: int = 0
    soak_until: datetime | None = None
    """Set while it soaks."""
    soak_seconds_left: int | None = None
    """The same by the registry's clock. Null in watch events."""


class ClusterFailure(Model):
    cluster: str
    stage: str | None = None
    reason: str
    """Degraded, NotApplied, Unavailable, TimedOut, NotReady or Unreachable."""
    message: str
    """What happened, with the cluster's own words, such as why a pod does not start."""


class RollbackStatus(Model):
    from_generation: int
    to_generation: int
    automatic: bool
    failures: list[ClusterFailure] = Field(default_factory=list)
    """The first five of the generation that was given up."""


class RolloutStatus(Model):
    outcome: str = "RollingOut"
    """Of the present generation: RollingOut, Complete or Failed."""
    paused_by: str | None = None
    """Set while the rollout is paused."""
    stage: str | None = None
    """The stage that it has reached. Null once it has ended, and without stages."""
    stages: list[StageStatus] = Field(default_factory=list)
    """In order, with `(rest)` for the clusters that match none. The counts stop changing when the rollout ends."""
    failures: list[ClusterFailure] = Field(default_factory=list)
    """The first five."""
    rollback: RollbackStatus | None = None
    """Set if the present generation is a rollback."""


class Promotion(Input):
    generation: Generation | None = None
    """The one that was looked at. It is refused if the work has another by now. Default: the present one."""
    stage: str | None = Field(default=None, max_length=63)
    """The one that was seen waiting. It is refused if another waits by now. Default: whichever waits."""


class RollbackRequest(Input):
    generation: Generation | None = None
    """Default: the last that was rolled out in full before the present one."""


class WorkRevision(Model):
    """One generation of a work's spec."""

    generation: int
    author: str
    """Who wrote it: `registry` for an automatic rollback, and empty if 0.1.0 stored it."""
    time: datetime
    outcome: str
    """RollingOut, Complete, Failed, RolledBack, or Superseded if another replaced it before its rollout ended."""
    rolled_out: bool = False
    """Whether it was rolled out in full, also if it was rolled back later."""
    restores: int | None = None
    """For a rollback, the generation whose spec it brought back."""
    has_spec: bool = True
    """False if its spec was dropped to keep the namespace within its quota."""


class WorkRevisionWithSpec(WorkRevision):
    spec: dict[str, Any]
    """The `WorkSpec` as it was put; Secrets' values are redacted for those who may not write the work."""


class WorkHistory(Model):
    items: list[WorkRevision]
    """Newest first."""
