"""How standing placements are stored."""

from datetime import datetime
from functools import cached_property
from typing import Any

from pydantic import Field, RootModel

from registry.fleet.view import Kind, Record
from registry.identity.callers import User
from registry.placement.inputs import NAMING_FIELDS
from registry.schema.base import Model, is_none
from registry.schema.clusters import Condition
from registry.schema.node_rules import PodRules
from registry.schema.standing import RESTRICTED, Placement, PlacementSpec, PlacementStatus

_NAMING_KEYS = {field.alias or name for name, field in PlacementSpec.model_fields.items() if name in NAMING_FIELDS}
_LEFT_OUT = "DecisionsLeftOut"
_WITHHELD = "it may use cluster sets that this token does not reach, so details are withheld"


def placement_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


class StoredSpec(RootModel[dict[str, Any]]):
    """The body as it was PUT. Only a process that needs its rules pays for parsing them."""

    @cached_property
    def rules(self) -> PlacementSpec:
        return PlacementSpec.model_validate(self.root)


class Preemption(Model):
    """What a placement lost to higher priorities. `priority` and `at` are those of the latest loss."""

    replicas: dict[str, int]
    """By cluster."""
    shares_left: dict[str, int]
    """What it kept on each of those clusters. A cluster is taken out once its share grows again."""
    priority: int
    at: float


class PlacementRecord(Record):
    namespace: str
    name: str
    spec: StoredSpec
    cluster_sets: tuple[str, ...] | None
    """The sets that it may use: `team_sets`, narrowed by the spec's own. None is every set."""
    team_sets: tuple[str, ...] | None = None
    """The sets that its writer could reach. An admin who edits it within them leaves them as they are."""
    created_at: datetime
    created: int = 0
    """The revision at which it was created, which tells it from an earlier one of the same name."""
    edited: int
    """The revision of the last change of spec, which is the ETag."""

    status: PlacementStatus
    set_of: dict[str, str] = Field(default_factory=dict)
    """The cluster set of each chosen cluster."""
    decided: int = 0
    """The revision of the last change to the chosen clusters, their sets or their shares."""
    sized_for: dict[str, str] = Field(default_factory=dict)
    """The `requests` that the decisions were made for. They are not the spec's after an edit that cannot be met."""
    sized_with: PodRules | None = Field(default=None, exclude_if=is_none)
    """Likewise its node rules, `namespace` and `overhead`, if it has any."""
    reserving: bool = False
    """Whether its decisions reserve capacity, at the size of `sized_for`."""
    waiting_since: int | None = None
    """The revision at which it began to wait for somewhere to go."""
    failover_resumed_at: float = 0
    """When a pause of failover last ended, from which `afterSeconds` counts anew."""
    unschedulable: dict[str, int] = Field(default_factory=dict)
    """The clusters that have failed to run their whole share for `unschedulableSeconds`, with what each can run."""
    avoided: dict[str, float] = Field(default_factory=dict)
    """The clusters that such replicas have left, and until when each takes no more."""
    preemption: Preemption | None = None

    @property
    def key(self) -> str:
        return placement_key(self.namespace, self.name)

    @property
    def rules(self) -> PlacementSpec:
        return self.spec.rules

    @property
    def shares(self) -> dict[str, int | None]:
        """The replicas on each chosen cluster; None where it has no `replicas`."""
        return {decision.cluster: decision.replicas for decision in self.status.decisions}

    @property
    def priority(self) -> int:
        # Every process indexes these two, so they are read without parsing the rules.
        return int(self.spec.root.get("priority", 0))

    @property
    def is_preemptible(self) -> bool:
        return self.reserving and bool(self.spec.root.get("preemptible"))

    @property
    def preempted_from(self) -> set[str]:
        """The clusters whose share is as a preemption left it. Another placement may be waiting for the pods to go."""
        if self.preemption is None:
            return set()
        shares = self.shares
        return {name for name, left in self.preemption.shares_left.items() if (shares.get(name) or 0) == left}

    @property
    def is_partial(self) -> bool:
        """Whether `within` left out some of its decisions."""
        restricted = self.status.condition(RESTRICTED)
        return restricted is not None and restricted.reason == _LEFT_OUT

    def visible_to(self, user: User) -> bool:
        """Whether the user may see all of it, and so, given the role, change it."""
        return user.sees_namespace(self.namespace) and self._lies_in(user.cluster_sets)

    def concerns(self, user: User) -> bool:
        """Whether the user may see at least a part of it. This ignores the decisions, so a move never hides it."""
        return self.visible_to(user) or (
            user.sees_namespace(self.namespace)
            and (self.cluster_sets is None or any(map(user.sees_set, self.cluster_sets)))
        )

    def within(self, sets: frozenset[str] | None) -> "PlacementRecord":
        """A redacted copy, never to be stored: the decisions in these sets, and no name or count from any other."""
        if sets is None or self._lies_in(sets):
            return self
        set_of = {cluster: name for cluster, name in self.set_of.items() if name in sets}
        restricted = Condition(
            type=RESTRICTED,
            status="True",
            reason="AllDecisionsShown" if set_of == self.set_of else _LEFT_OUT,
            message=_WITHHELD,
            last_transition_time=self.created_at,
        )
        status = self.status.replace(
            decisions=[decision for decision in self.status.decisions if decision.cluster in set_of],
            rejected={},
            message=self.status.message and _WITHHELD,
            conditions=[*(each.replace(message=_WITHHELD) for each in self.status.conditions), restricted],
        )
        spec = {field: value for field, value in self.spec.root.items() if field not in _NAMING_KEYS}
        return self.replace(spec=StoredSpec(spec), status=status, set_of=set_of)

    def _lies_in(self, sets: frozenset[str] | None) -> bool:
        return sets is None or (self.cluster_sets is not None and sets.issuperset(self.cluster_sets))

    def to_wire(self) -> Placement:
        return Placement.model_construct(
            name=self.name,
            namespace=self.namespace,
            spec=self.spec.root,
            status=self.status,
            created_at=self.created_at,
            revision=self.revision,
        )


def describe_move(old: PlacementRecord | None, new: PlacementRecord) -> str:
    """For the audit trail, in kubectl's notation: `geneva-1=3, paris-2-`."""
    before, after = old.shares if old else {}, new.shares
    parts = [f"{name}-" for name in before if name not in after]
    parts += [f"{name}={share}" if share else name for name, share in after.items() if before.get(name, 0) != share]
    return ", ".join(parts)


def released_by(old: PlacementRecord | None, new: PlacementRecord | None) -> list[str]:
    """The clusters where a placement's reservation may have shrunk."""
    if old is None or not old.reserving:
        return []
    is_alike = new is not None and (new.sized_for, new.sized_with) == (old.sized_for, old.sized_with)
    kept = new.shares if new and new.reserving and is_alike else {}
    return [name for name, share in old.shares.items() if (kept.get(name) or 0) < (share or 0)]


PLACEMENT = Kind("Placement", PlacementRecord)
