"""How an agent takes its works and answers for them. Nothing is ever to be deleted for being absent here."""

from typing import Annotated, Literal

from pydantic import Field

from registry.schema.base import Count, Model
from registry.schema.limits import MIB
from registry.schema.work_feedback import MAX_FEEDBACK_RULES, FeedbackRule, FeedbackValue
from registry.schema.work_manifests import Manifest
from registry.schema.works import MAX_MANIFESTS

ORDERS_PATH = "/v1/agent/works"
OUTCOMES_PATH = "/v1/agent/works/status"

MAX_WAIT_SECONDS = 50
MAX_OUTCOMES = 100
MAX_OUTCOMES_BYTES = 1 * MIB
MAX_MESSAGE_LENGTH = 512

Action = Literal["Apply", "Remove", "Orphan"]
_Text = Annotated[str, Field(max_length=253)]


class WantedObject(Model):
    manifest: Manifest
    scaled: bool = False
    """Whether its replicas are the work's."""
    ignore_fields: list[str] = Field(default_factory=list)
    create_only: bool = False
    adopt: bool = False
    orphan: bool = False
    feedback: list[FeedbackRule] = Field(default_factory=list)


class Order(Model):
    """All that one cluster is to do about one work: share and overrides are already in the objects."""

    namespace: str
    name: str
    version: int
    """Names this order in the answer to it."""
    action: Action
    privileged: bool
    """An admin's work, which is applied with the agent's own rights."""
    issued_at: float
    written_at: float
    """When the spec was put. With `issuedAt`, it gives away an order from a registry that was restored."""
    problem: str | None = None
    """Why the objects could not be made for this cluster. What it has is then to be left as it is."""
    objects: list[WantedObject] = Field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Orders(Model):
    cursor: str
    """Pass it on the next call to get only what is newer."""
    from_start: bool
    """Earlier orders no longer stand, unless they come again. Their objects stay."""
    items: list[Order]


class Finding(Model):
    """A condition, less its time, which is by the registry's clock."""

    status: Literal["True", "False", "Unknown"]
    reason: str = Field(pattern=r"^[A-Za-z]{1,64}$")
    message: str = Field(default="", max_length=MAX_MESSAGE_LENGTH)

    @property
    def holds(self) -> bool:
        return self.status == "True"


def yes(reason: str, message: str = "") -> Finding:
    return Finding(status="True", reason=reason, message=message[:MAX_MESSAGE_LENGTH])


def no(reason: str, message: str = "") -> Finding:
    return Finding(status="False", reason=reason, message=message[:MAX_MESSAGE_LENGTH])


class Findings(Model):
    applied: Finding
    available: Finding
    degraded: Finding


class ObjectOutcome(Findings):
    group: _Text = ""
    version: _Text = ""
    kind: _Text = ""
    resource: _Text = ""
    namespace: _Text = ""
    name: _Text = ""
    feedback: list[FeedbackValue] = Field(default_factory=list, max_length=MAX_FEEDBACK_RULES)


class Outcome(Findings):
    """For an order to remove or orphan, `applied` says that this is done."""

    namespace: _Text
    name: _Text
    version: int
    replicas: Count = 0
    ready_replicas: Count = 0
    objects: list[ObjectOutcome] = Field(default_factory=list, max_length=MAX_MANIFESTS)
    """In the order's order."""


class Outcomes(Model):
    items: list[Outcome] = Field(max_length=MAX_OUTCOMES)


class OutcomesReceipt(Model):
    accepted: int
    """The rest answered orders that this cluster does not have, or no longer has."""
