"""How standing placements are stored."""

from datetime import datetime
from functools import cached_property
from typing import Any, Self

from pydantic import Field, RootModel

from registry.fleet.view import Kind, Record
from registry.identity.callers import User
from registry.placement.inputs import NAMING_FIELDS
from registry.scheduling import difference as differences
from registry.scheduling.difference import Difference
from registry.schema.base import Model, is_none
from registry.schema.clusters import Condition
from registry.schema.node_rules import PodRules
from registry.schema.standing import DRAIN_TAINT, RESTRICTED, Placement, PlacementSpec, PlacementStatus
from registry.schema.taints import Toleration

_NAMING_KEYS = {field.alias or name for name, field in PlacementSpec.model_fields.items() if name in NAMING_FIELDS}
_DECISIONS_PER_PATCH = 16
"""A patch is about as large as this many decisions. Patches should not outweigh the record that they amend."""
_BYTES_PER_PLAIN_DECISION = 48
_SAMPLED_DECISIONS = 16
_STAYS_IN_A_DRAIN = Toleration(key=DRAIN_TAINT.key, operator="Exists", effect=DRAIN_TAINT.effect)
_LEFT_OUT = "DecisionsLeftOut"
_WITHHELD = "it may use cluster sets that this token does not reach, so details are withheld"


def placement_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


class StoredSpec(RootModel[dict[str, Any]]):
    """The body as it was PUT. Only a process that needs its rules pays for parsing them."""

    @cached_property
    def rules(self) -> PlacementSpec:
        rules = PlacementSpec.model_validate(self.root)
        # It goes first, since the first toleration that matches a taint applies.
        return rules.replace(tolerations=[_STAYS_IN_A_DRAIN, *rules.tolerations]) if rules.addon else rules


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
    difference: Difference | None = Field(default=None, exclude_if=is_none)
    """From the stored version before this one, if the placement is large and only a few decisions changed."""

    def stored_at(self, revision: int, old: Self | None, now: float) -> Self:
        return self.replace(revision=revision, difference=self._difference_from(old) if old else None)

    def _difference_from(self, old: Self) -> Difference | None:
        decisions, found = self.status.decisions, self.difference
        if len(decisions) < differences.LARGE or _scope(old) != _scope(self):
            return None
        if found is None or found.since != old.revision:  # Unless whoever made the change has noted it.
            found = differences.compare(old.revision, old.status.decisions, decisions, old.set_of, self.set_of)
        if found is None or found.size > len(decisions) // 2:
            return None
        number = old.patch_number + 1
        outweighs = number * max(_DECISIONS_PER_PATCH, found.size) > len(decisions)
        return found.replace(number=0 if outweighs else number)

    @property
    def patch_number(self) -> int:
        return self.difference.number if self.difference else 0

    @property
    def shared_bytes(self) -> int:
        decisions = self.status.decisions
        if not (decisions and self.spec.root.get("include")):
            return len(decisions) * _BYTES_PER_PLAIN_DECISION
        sample = decisions[:: len(decisions) // _SAMPLED_DECISIONS + 1]
        return len(self.status.replace(decisions=sample).encode()) * len(decisions) // len(sample)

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


class PlacementPatch(Model):
    """Turns one version of a placement into the next, or into the one before."""

    since: int
    """The revision of the version that it applies to."""
    rest: PlacementRecord
    """The version that it gives, with no spec, and with only the decisions to insert."""
    remove: list[int]
    insert: list[int]

    @classmethod
    def between(cls, source: PlacementRecord, target: PlacementRecord) -> Self:
        positions = _differing(source, target)
        assert positions is not None, "only a version with a difference is stored as a patch"
        remove, insert = positions
        rest = _with_only(target, insert).replace(spec=StoredSpec({}))
        return cls(since=source.revision, rest=rest, remove=remove, insert=insert)

    def apply(self, source: PlacementRecord) -> PlacementRecord:
        decisions, set_of = source.status.decisions.copy(), source.set_of.copy()
        for position in reversed(self.remove):
            del set_of[decisions.pop(position).cluster]
        for position, decision in zip(self.insert, self.rest.status.decisions, strict=True):
            decisions.insert(position, decision)
        set_of.update(self.rest.set_of)
        return self.rest.replace(spec=source.spec, status=self.rest.status.replace(decisions=decisions), set_of=set_of)


def _scope(record: PlacementRecord) -> tuple[object, ...]:
    """What must be the same in two versions for the decisions that they share to mean the same."""
    return record.created, record.edited, record.spec, record.sized_for, record.sized_with, record.reserving


def _differing(one: PlacementRecord, other: PlacementRecord) -> tuple[list[int], list[int]] | None:
    """For two stored versions in a row, in either order: the positions in each of the decisions that differ."""
    if (noted := other.difference) and noted.since == one.revision:
        return sorted(noted.removed.values()), sorted(noted.inserted.values())
    if (noted := one.difference) and noted.since == other.revision:
        return sorted(noted.inserted.values()), sorted(noted.removed.values())
    return None


def _with_only(record: PlacementRecord, positions: list[int]) -> PlacementRecord:
    decisions = [record.status.decisions[position] for position in positions]
    set_of = {each.cluster: record.set_of[each.cluster] for each in decisions}
    return record.replace(status=record.status.replace(decisions=decisions), set_of=set_of)


def changed_parts(
    old: PlacementRecord | None, new: PlacementRecord | None
) -> tuple[PlacementRecord | None, PlacementRecord | None]:
    """Two stored versions, without the decisions that they are known to share."""
    if old and new and (positions := _differing(old, new)):
        return _with_only(old, positions[0]), _with_only(new, positions[1])
    return old, new


def describe_move(old: PlacementRecord | None, new: PlacementRecord) -> str:
    """For the audit trail, in kubectl's notation: `geneva-1=3, paris-2-`. Empty if no share changed."""
    before, after = (record.shares if record else {} for record in changed_parts(old, new))
    parts = [f"{name}-" for name in before if name not in after]
    parts += [f"{name}={share}" if share else name for name, share in after.items() if before.get(name, 0) != share]
    return ", ".join(parts)


def released_by(old: PlacementRecord | None, new: PlacementRecord | None) -> list[str]:
    """The clusters where a placement's reservation may have shrunk."""
    old, new = changed_parts(old, new)
    if old is None or not old.reserving:
        return []
    is_alike = new is not None and (new.sized_for, new.sized_with) == (old.sized_for, old.sized_with)
    kept = new.shares if new and new.reserving and is_alike else {}
    return [name for name, share in old.shares.items() if (kept.get(name) or 0) < (share or 0)]


PLACEMENT = Kind("Placement", PlacementRecord, patch=PlacementPatch)
