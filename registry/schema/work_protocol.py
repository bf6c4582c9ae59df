"""How an agent gets the desired state of its works (`Order`) and reports their status (`Outcome`).

An agent deletes a work's objects only when told to, never because the work is missing from a reply.
"""

from typing import Annotated, Literal

from pydantic import Field

from registry.schema.base import Count, Model, is_none, printable
from registry.schema.limits import MIB
from registry.schema.names import DnsLabel
from registry.schema.work_feedback import MAX_FEEDBACK_RULES, FeedbackRule, FeedbackValue, ReadyWhen
from registry.schema.work_manifests import Manifest
from registry.schema.works import MAX_KEPT_OBJECTS, MAX_MANIFESTS, KeptObject

ORDERS_PATH = "/v1/agent/works"
OUTCOMES_PATH = "/v1/agent/works/status"

MAX_WAIT_SECONDS = 50
MAX_OUTCOMES = 100
MAX_OUTCOMES_BYTES = 1 * MIB
MAX_HELD_WORKS = 5000
MAX_MESSAGE_LENGTH = 512

REMOVING = "Removing"
"""The reason of `applied=False` while a removal is under way. The message names what it waits for."""
PENDING = "Pending"
"""The reason of `applied=Unknown` while objects wait for a hook or an earlier sync wave. It is no failure."""
COMPLETE = "Complete"
"""The reason of `available=True` for a Job that has finished, and for a hook that has nothing left to do."""

Action = Literal["Apply", "Remove", "Orphan"]
_Text = Annotated[str, Field(max_length=253)]


class WantedObject(Model):
    """A manifest, with the options for applying it."""

    manifest: Manifest
    scaled: bool = False
    """Whether this is the object whose replicas the placement sets."""
    share: int | None = None
    """Its replicas, if the placement did set them. When they grow, even an autoscaled object is raised to them."""
    ignore_fields: list[str] = Field(default_factory=list)
    create_only: bool = False
    adopt: bool = False
    orphan: bool = False
    feedback: list[FeedbackRule] = Field(default_factory=list)
    ready_when: ReadyWhen | None = Field(default=None, exclude_if=is_none)


class Order(Model):
    """The desired state of one work on one cluster. Replicas and overrides are already applied to the objects."""

    namespace: str
    name: str
    version: int
    """Identifies this desired state. The agent repeats it in the status."""
    action: Action
    privileged: bool
    """An admin's work, which is applied with the agent's own permissions."""
    issued_at: float
    written_at: float
    """When the spec was put. With `issuedAt`, it reveals stale desired state from a restored registry."""
    generation: int | None = None
    """Of the spec that is to be applied."""
    restores: int | None = None
    """If that generation is a rollback, the one as which its spec was first put."""
    problem: str | None = None
    """Why the manifests could not be rendered for this cluster. Its existing objects must then be left alone."""
    keep_data: bool = False
    """This `Remove` is a move, not a deletion of the work, so volumes stay on the cluster."""
    objects: list[WantedObject] = Field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Orders(Model):
    """The desired state of a cluster's works, or what changed in it since a cursor."""

    cursor: str
    """Pass it on the next call to get only what is newer."""
    from_start: bool
    """The list starts again: forget earlier desired state unless it is sent again, but keep its objects."""
    items: list[Order]
    list_held: bool = False
    """The registry was restored at some time: send `held` with a batch of statuses."""


class Finding(Model):
    """A status condition without its transition time, which the registry sets."""

    status: Literal["True", "False", "Unknown"]
    reason: str = Field(pattern=r"^[A-Za-z]{1,64}$")
    message: str = Field(default="", max_length=MAX_MESSAGE_LENGTH)

    @property
    def holds(self) -> bool:
        return self.status == "True"


def as_text(message: str, limit: int = MAX_MESSAGE_LENGTH) -> str:
    """A cluster's message as one bounded line, with control and formatting characters spelled out."""
    return printable(" ".join(message.split())[:limit])[:limit]


def yes(reason: str, message: str = "") -> Finding:
    return Finding(status="True", reason=reason, message=as_text(message))


def no(reason: str, message: str = "") -> Finding:
    return Finding(status="False", reason=reason, message=as_text(message))


class Findings(Model):
    """The three status conditions of a work or an object."""

    applied: Finding
    available: Finding
    degraded: Finding


class ObjectOutcome(Findings):
    """The status of one object."""

    group: _Text = ""
    version: _Text = ""
    kind: _Text = ""
    resource: _Text = ""
    namespace: _Text = ""
    name: _Text = ""
    feedback: list[FeedbackValue] = Field(default_factory=list, max_length=MAX_FEEDBACK_RULES)


class Outcome(Findings):
    """The status of one work on one cluster. After `Remove` or `Orphan`, `applied` says that the action is done."""

    namespace: _Text
    name: _Text
    version: int
    replicas: Count = 0
    ready_replicas: Count = 0
    unschedulable_replicas: Count = 0
    """Replicas of the scaled workload that no node can take, or that the cluster refuses to admit."""
    objects: list[ObjectOutcome] = Field(default_factory=list, max_length=MAX_MANIFESTS)
    """In the same order as the desired objects."""
    kept: list[KeptObject] = Field(default_factory=list, max_length=MAX_KEPT_OBJECTS)
    """What a finished `Remove` left on the cluster on purpose."""
    runs_hooks: bool = False
    """The agent runs hooks, and honours sync waves and `readyWhen`. One of 0.1.0 does not."""


class HeldWork(Model):
    """A work that has objects on the cluster."""

    namespace: DnsLabel
    name: DnsLabel
    issued_at: float = Field(ge=0, allow_inf_nan=False)
    """Of the newest desired state that the cluster has had for it."""


class Outcomes(Model):
    """A batch of statuses."""

    items: list[Outcome] = Field(max_length=MAX_OUTCOMES)
    held: list[HeldWork] | None = Field(default=None, max_length=MAX_HELD_WORKS, exclude_if=is_none)
    """Every work that the cluster holds, in answer to `listHeld`."""


class OutcomesReceipt(Model):
    accepted: int
    """How many statuses were accepted. The rest were for desired state that is not this cluster's now."""
