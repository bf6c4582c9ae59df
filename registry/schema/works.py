"""Works: Kubernetes manifests for the clusters of a standing placement, and their status there."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from registry.schema.base import Count, Flag, Input, Model, PositiveCount, is_none
from registry.schema.clusters import Condition
from registry.schema.limits import MIB
from registry.schema.names import DnsLabel
from registry.schema.rollouts import RolloutStatus
from registry.schema.selectors import LabelSelector
from registry.schema.work_feedback import MAX_FEEDBACK_RULES, FeedbackRule, FeedbackValue, ReadyWhen
from registry.schema.work_manifests import Manifest, check_manifest

MAX_WORK_BYTES = 4 * MIB
MAX_WORKS_PER_NAMESPACE = 5000
MAX_ASSIGNMENTS_PER_NAMESPACE = 250_000
MAX_ADMIN_ASSIGNMENTS_PER_NAMESPACE = 1_000_000
"""Counted apart from the teams'. It allows 100 add-ons on 10,000 clusters."""
MAX_BYTES_PER_NAMESPACE = 256 * MIB
MAX_MANIFESTS = 500
MAX_OVERRIDES = 128
MAX_PATCH_OPERATIONS = 64
MAX_KEPT_OBJECTS = 50
MAX_STRAYS = 1000
MAX_KEPT_CLUSTERS = 100
MAX_STAGES = 16
MAX_DEPENDENCIES = 16
MAX_CONFIRMED_CLUSTERS = 20_000
ADD_ON_WAIT_SECONDS = 120

REDACTED = "<redacted>"
"""Replaces a Secret's value for callers who may not see it."""

Pointer = Annotated[str, Field(pattern=r"^(/([^/~]|~[01])*)+$", max_length=512)]
_Name = Annotated[str, Field(min_length=1, max_length=253)]
_ImagePrefix = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/-]*$", max_length=253)]
_ImageTag = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]{0,127}$")]
_ImageDigest = Annotated[str, Field(pattern=r"^(sha256:[a-f0-9]{64}|sha512:[a-f0-9]{128})$")]
_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
WorkReference = Annotated[str, Field(pattern=f"^({_LABEL}/)?{_LABEL}$")]


class Target(Input):
    """Selects the manifests that match every field given here."""

    kind: _Name | None = None
    name: _Name | None = None
    namespace: _Name | None = None

    def matches(self, manifest: Manifest, default_namespace: str) -> bool:
        metadata = manifest["metadata"]
        return (
            self.kind in (None, manifest["kind"])
            and self.name in (None, metadata["name"])
            and self.namespace in (None, metadata.get("namespace") or default_namespace)
        )


class PatchOperation(Input):
    """One step of a JSON Patch (RFC 6902)."""

    op: Literal["add", "remove", "replace", "move", "copy", "test"]
    path: Pointer
    value: Any = None
    from_: Pointer | None = Field(default=None, alias="from")

    @model_validator(mode="after")
    def _check_operands(self) -> Self:
        if self.op in ("add", "replace", "test") and "value" not in self.model_fields_set:
            raise ValueError(f"{self.op} needs a value")
        if self.op in ("move", "copy") and self.from_ is None:
            raise ValueError(f"{self.op} needs from")
        return self


class ImageRewrite(Input):
    from_: _ImagePrefix | None = Field(default=None, alias="from")
    """A registry, or a registry and the start of a path. With `tag` or `digest`, also a whole image. Default: any."""
    to: _ImagePrefix | None = None
    tag: _ImageTag | None = None
    """Replaces the image's tag, and drops its digest."""
    digest: _ImageDigest | None = None
    """Replaces the image's digest, and drops its tag."""

    @model_validator(mode="after")
    def _check_change(self) -> Self:
        if self.tag and self.digest:
            raise ValueError("give tag or digest, not both")
        if not (self.to or self.tag or self.digest):
            raise ValueError("needs to, tag or digest")
        return self


class Override(Input):
    """A change to some manifests on some clusters. All that match apply, in order."""

    label_selector: LabelSelector | None = None
    clusters: Annotated[list[DnsLabel], Field(max_length=1000)] | None = None
    target: Target = Target()
    patch: list[PatchOperation] = Field(default=[], max_length=MAX_PATCH_OPERATIONS)
    merge: dict[str, Any] | None = None
    """A JSON merge patch (RFC 7386), which creates missing parents. It is applied before `patch`."""
    images: list[ImageRewrite] = Field(default=[], max_length=16)
    """For each container's image, the first that matches."""


class Option(Input):
    """How the agent treats some objects. All that match a manifest add up."""

    target: Target = Target()
    ignore_fields: list[Pointer] = Field(default=[], max_length=32)
    """Set when the object is created and left alone afterwards, such as `/spec/replicas`."""
    create_only: Flag = False
    adopt: Flag = False
    """Take over an object that is already there."""
    orphan: Flag = False
    """Leave the object on the cluster when it is no longer wanted."""
    feedback: list[FeedbackRule] = Field(default=[], max_length=MAX_FEEDBACK_RULES)
    ready_when: ReadyWhen | None = None
    """When the object counts as available, for kinds that follow no convention."""


class Stage(Input):
    """Some of a work's clusters, which take a change after those of the stages before it."""

    name: DnsLabel
    label_selector: LabelSelector | None = None
    """A cluster is in the first stage that it matches. Default: every cluster."""
    max_clusters: PositiveCount | None = None
    """How many of its clusters may be taking the change at a time. Default: the rollout's `maxClusters`."""
    soak_seconds: Count = 0
    """How long its clusters must stay available with the change before the next stage starts."""
    approval: Flag = False
    """It starts only when promoted."""


class RolloutLimits(Input):
    max_clusters: PositiveCount | None = None
    """How many clusters may be taking a change at a time. Default: all."""
    max_failures: Count = 0
    """The rollout halts while more clusters than this have failed."""
    timeout_seconds: PositiveCount = 600
    """A cluster that is not available this long after it was given the change has failed."""
    handover_seconds: Count = 300
    """The longest that the old cluster waits for its replacement. Unless it is stated, it limits only a drain."""


class Rollout(RolloutLimits):
    stages: list[Stage] = Field(default=[], max_length=MAX_STAGES)
    """In order. The clusters that match none come last."""
    on_failure: Literal["Halt", "Rollback"] = "Halt"
    """`Rollback` goes back to the last generation that was rolled out in full, where `Halt` would stop."""

    @model_validator(mode="after")
    def _check_stage_names(self) -> Self:
        names = [stage.name for stage in self.stages]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two stages are named {repeated}")
        return self

    @property
    def limits(self) -> RolloutLimits:
        return RolloutLimits(**self.model_dump(include=set(RolloutLimits.model_fields), exclude_unset=True))


class WorkSpec(Input):
    placement: DnsLabel
    """A standing placement in the same namespace."""
    manifests: list[Annotated[Manifest, AfterValidator(check_manifest)]] = Field(max_length=MAX_MANIFESTS)
    overrides: list[Override] = Field(default=[], max_length=MAX_OVERRIDES)
    options: list[Option] = Field(default=[], max_length=MAX_OVERRIDES)
    replica_target: Target | None = None
    """Which manifest gets the cluster's share. Default: the scalable one named as the work is, else the first."""
    rollout: Rollout = Field(default=Rollout(), json_schema_extra={"default": RolloutLimits().model_dump()})
    substitute: Flag = False
    """Replace `${cluster.name}`, `${cluster.id}`, `${cluster.labels.KEY}` and `${cluster.claims.NAME}` in strings."""
    depends_on: list[WorkReference] = Field(default=[], max_length=MAX_DEPENDENCIES)
    """Works, as `name` or `namespace/name`, that a cluster must have available first, and that leave it afterwards."""
    protect: Flag = False
    """No removal from a cluster happens until it is confirmed."""


class RemovalConfirmation(Input):
    clusters: Annotated[list[DnsLabel], Field(min_length=1, max_length=MAX_CONFIRMED_CLUSTERS)] | None = None
    """Confirm only these. Default: every removal that is pending."""


class Identifier(Model):
    ordinal: int
    """The manifest's index in the work."""
    group: str = ""
    version: str = ""
    kind: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""


class ManifestCondition(Model):
    identifier: Identifier
    conditions: list[Condition]
    """Applied, Available and Degraded."""
    feedback: list[FeedbackValue] = Field(default_factory=list)


class KeptObject(Model):
    """An object that a removal left on the cluster on purpose, such as a PersistentVolumeClaim."""

    kind: str = Field(max_length=253)
    namespace: str = Field(default="", max_length=253)
    name: str = Field(max_length=253)


class KeptObjects(Model):
    """What a move left on one cluster."""

    cluster: str
    since: datetime
    objects: list[KeptObject]


ClusterState = Literal["Updated", "HeldBack", "Failed", "Leaving", "Removing"]


class WorkClusterFilter(Input):
    only: Literal[ClusterState, "Stale", "Unconfirmed"] | None = None
    """Only the clusters in this `state`, those that are unreachable, or those whose removal awaits confirmation."""
    stage: str | None = Field(default=None, max_length=63)
    name_contains: str = Field(default="", max_length=63)
    worst_first: bool = False
    """Failed, then stale or unconfirmed, then changing, then held back, then available. Default: by name."""


class ClusterWorkStatus(Model):
    cluster: str
    generation: int
    """Of the spec that this cluster was given."""
    replicas: int | None = None
    """The share that it was given."""
    ready_replicas: int = 0
    removing: bool = False
    unconfirmed: bool = False
    """The work is protected, and would leave this cluster if that were confirmed."""
    state: str = ""
    """Updated (it was given the latest spec), HeldBack, Failed, Leaving (it waits to be removed) or Removing."""
    message: str = ""
    """Why it is in that state."""
    stage: str | None = None
    """The stage that its labels put it in, if the work has stages."""
    stale_since: datetime | None = None
    """Set while the cluster is unreachable: when it was last heard. The rest of this status is no newer."""
    conditions: list[Condition]
    """Applied, Available and Degraded; Unknown until the cluster has reported status for its latest desired state."""
    manifest_conditions: list[ManifestCondition] = Field(default_factory=list)


class ClusterWork(Model):
    """A work, as one cluster has it."""

    namespace: str
    name: str
    status: ClusterWorkStatus


class WorkSummary(Model):
    clusters: int = 0
    """How many should have the work. The next four count those that have the present spec."""
    updated: int = 0
    applied: int = 0
    available: int = 0
    degraded: int = 0
    removing: int = 0
    unconfirmed: int = 0
    """How many keep a protected work until its removal is confirmed."""
    held_back: int = 0
    """How many are waiting to be given the present spec."""
    failed: int = 0
    """How many failed in the present rollout, also if they have lost the work since."""
    stale: int = 0
    """How many are unreachable. They count neither as available nor towards the ready replicas."""
    replicas: int = 0
    ready_replicas: int = 0


class WorkStatus(Model):
    conditions: list[Condition]
    """Applied, Available, Degraded, Progressing and Placed, for the fleet."""
    summary: WorkSummary
    rollout: RolloutStatus = RolloutStatus()
    clusters: list[ClusterWorkStatus] = Field(default_factory=list)
    """Empty in watch events, and where `clusters=false` was asked for."""
    clusters_continue: str | None = Field(default=None, exclude_if=is_none)
    """Set if `clusters` was cut for size: pass it as `continue` to the work's `/clusters`."""
    kept: list[KeptObjects] = Field(default_factory=list)
    """The volumes and other objects that moves left behind, for the first 100 clusters. Empty when `clusters` is."""
    stray_clusters: list[str] = Field(default_factory=list)
    """The first 100 clusters that got the work in changes that a restore lost, and still hold it. Empty in events."""


class Stray(Model):
    """A work that a cluster holds, although the registry, which was restored, has no record of giving it."""

    cluster: str
    namespace: str | None = None
    name: str | None = None
    """Both are null if the cluster's agent cannot tell."""
    reason: str
    """AwaitingReplacement, UnknownWork or AgentTooOld."""
    message: str


class Work(Model):
    name: str
    namespace: str
    generation: int
    """The revision at which the spec last changed."""
    rights: Literal["Team", "Admin"]
    """A team's work is applied as its namespace's ServiceAccount; an admin's with the agent's own permissions."""
    created_at: datetime
    deleted_at: datetime | None = None
    """Set while the clusters remove a deleted work."""
    revision: int
    spec: dict[str, Any]
    """The `WorkSpec` as it was put; Secrets' values are redacted for those who may not write the work."""
    status: WorkStatus
    writable: bool | None = Field(default=None, exclude_if=is_none)
    """Whether the caller may change it. Left out of watch events."""


class Rendering(Model):
    """The rendered manifests that each of these clusters would get."""

    clusters: list[str]
    replicas: int | None = None
    manifests: list[Manifest] = Field(default_factory=list)
    problem: str | None = None
    """Why they would get nothing."""


class WorkPreview(Model):
    items: list[Rendering]
    unlisted: int = 0
    """How many clusters are left out, as their values make too many renderings. Those that lack one are kept."""
