"""Placement queries and their answers. A query that contradicts itself does not validate."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator, with_config

from registry.schema.base import Count, Flag, Input, Model, PositiveCount, is_empty, is_none
from registry.schema.claims import ClaimName
from registry.schema.clusters import ApiName, Endpoint
from registry.schema.limits import MAX_TOLERATIONS
from registry.schema.names import DnsLabel, LabelKey, NamespacedName
from registry.schema.node_rules import NodeAffinity, NodeLabels, NodeTolerations, PodRules
from registry.schema.pydantic_internals import override_default
from registry.schema.quantities import ResourceList
from registry.schema.selectors import ClaimSelector, LabelSelector, fields_with_selectors, requirements_of, selectors_in
from registry.schema.taints import Toleration
from registry.schema.versions import VersionRange

MAX_NAMES = 20_000
MAX_CURRENT = 100_000
MAX_ALTERNATIVES = 64
MAX_REQUIRED_APIS = 64
MAX_SPREAD_RULES = 8
MAX_PREFERENCES = 32
MAX_FALLBACKS = 8
MAX_WEIGHTS = 1024
MAX_QUERY_TERMS = 512
MAX_QUERY_VALUES = 16_384
MAX_AFFINITY_TERMS = 16
MAX_AFFINITY_CHAIN = 16
MAX_EXPRESSION_LENGTH = 2048
MAX_EXPRESSION_STEPS = 5000
MAX_EXPRESSIONS_KEPT = 512
MAX_EXPRESSIONS_PER_NAMESPACE = 64

_PLAIN_SELECTORS = {"label_selector", "claim_selector"}

Division = Literal["Capacity", "Weighted", "Packed", "Duplicate"]
Names = Annotated[list[DnsLabel], Field(max_length=MAX_NAMES)]


def _exactly_one(**fields: object) -> None:
    if sum(value is not None for value in fields.values()) != 1:
        raise ValueError(f"give exactly one of {', '.join(fields)}")


class Alternative(Input):
    """Matches a cluster when both of its selectors do."""

    label_selector: LabelSelector | None = None
    claim_selector: ClaimSelector | None = None


class SpreadRule(Input):
    """Groups clusters by the value of a label or a claim, and bounds how the chosen ones lie across the groups."""

    by: LabelKey | None = None
    """A label key, such as `topology.kubernetes.io/region`."""
    by_claim: ClaimName | None = None
    """A claim's name, in place of `by`."""
    min_groups: Count | None = None
    """Use at least this many groups."""
    max_groups: PositiveCount | None = None
    """Use at most this many groups."""
    max_skew: Count | None = None
    """The largest difference in chosen clusters between any groups that have an eligible cluster, unused ones
    counting 0. With `maxGroups`: between the groups used, which are as many as allowed."""
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    """`DoNotSchedule` also excludes clusters without the label. `ScheduleAnyway` is best effort."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _exactly_one(by=self.by, byClaim=self.by_claim)
        if self.max_groups is not None and (self.min_groups or 0) > self.max_groups:
            raise ValueError(f"minGroups ({self.min_groups}) is above maxGroups ({self.max_groups})")
        return self

    @property
    def key(self) -> str:
        return self.by or self.by_claim or ""

    @property
    def is_hard(self) -> bool:
        return self.when_unsatisfiable == "DoNotSchedule"


class Preference(Input):
    """Adds to a cluster's score. Give one of `labelSelector`, `claimSelector`, `resource`, `claim` and `score`."""

    weight: Annotated[int, Field(strict=True, ge=-100, le=100)]
    label_selector: LabelSelector | None = None
    claim_selector: ClaimSelector | None = None
    resource: LabelKey | None = None
    """Scores weight x free / the most free among the eligible clusters."""
    claim: ClaimName | None = None
    """A claim whose value is a number. The least among the eligible clusters adds 0, and the greatest adds `weight`."""
    score: NamespacedName | None = None
    """A published score, as `namespace/name`, scaled like `claim`. A missing or expired value adds nothing."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _exactly_one(
            labelSelector=self.label_selector,
            claimSelector=self.claim_selector,
            resource=self.resource,
            claim=self.claim,
            score=self.score,
        )
        return self


class PlacementAffinity(Input):
    """Where another standing placement is."""

    placement: NamespacedName
    """As `namespace/name`."""
    by: LabelKey | None = None
    """A label key. Every cluster with the same value as one of that placement's clusters then counts."""


class Weight(Input):
    """The weight of each cluster that is named in `clusters`, or else matches `labelSelector`."""

    clusters: Names | None = None
    label_selector: LabelSelector | None = None
    weight: Count
    """0 makes a cluster ineligible."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _exactly_one(clusters=self.clusters, labelSelector=self.label_selector)
        return self


class PlacementRules(Input):
    """Which clusters a workload may use, and how its replicas are divided among them."""

    cluster_sets: Names | None = None
    """Only clusters of these sets. Default: every set that the caller may see."""
    clusters: Names | None = None
    """Only these clusters. An empty list admits none."""
    exclude_clusters: Names | None = None
    """Never these clusters."""
    label_selector: LabelSelector | None = None
    """What a cluster's labels must match."""
    claim_selector: ClaimSelector | None = None
    """What a cluster's claims must match."""
    any_of: list[Alternative] = Field(default_factory=list, max_length=MAX_ALTERNATIVES)
    """At least one of these must hold as well."""
    kubernetes_version: VersionRange | None = None
    """A range such as `>=1.31,<1.35`. Vendor suffixes are ignored."""
    required_apis: list[ApiName] = Field(default_factory=list, max_length=MAX_REQUIRED_APIS)
    """Group/versions that a cluster must serve, such as `batch/v1`."""
    expression: Annotated[str, Field(min_length=1, max_length=MAX_EXPRESSION_LENGTH)] | None = None
    """CEL over `cluster.name`, `.labels`, `.claims` and `.kubernetesVersion` that must be true."""
    affinity: list[PlacementAffinity] = Field(default_factory=list, max_length=MAX_AFFINITY_TERMS)
    """Only where each of these standing placements is."""
    anti_affinity: list[PlacementAffinity] = Field(default_factory=list, max_length=MAX_AFFINITY_TERMS)
    """Never where any of these standing placements is."""
    tolerations: list[Toleration] = Field(default_factory=list, max_length=MAX_TOLERATIONS)
    """As for pods. NoSchedule does not remove a current cluster; NoExecute does; PreferNoSchedule ranks it lower."""
    requests: ResourceList = Field(default_factory=dict)
    """What one replica needs. It also takes one of `pods`, and must fit on one node. Default: no capacity check."""
    node_selector: NodeLabels = Field(default_factory=dict)
    """As a pod's `nodeSelector`. Only nodes that such a pod could use give room."""
    node_affinity: NodeAffinity | None = None
    """As a pod's `affinity.nodeAffinity`, of which the required part counts."""
    node_tolerations: NodeTolerations = Field(default_factory=list)
    """As a pod's `tolerations`. A request for an extended resource tolerates the NoSchedule taint of that name."""
    namespace: DnsLabel | None = None
    """Its ResourceQuotas on each member bound room. Default: none, or a standing placement's own."""
    overhead: ResourceList = Field(default_factory=dict)
    """What each chosen cluster must hold once, besides its share: the rest of an application."""
    replicas: Count | None = None
    """How many replicas to divide. Without, clusters are only chosen, and `requests` must fit once on each."""
    min_replicas_per_cluster: PositiveCount = 1
    """No share is smaller. It needs `replicas`."""
    min_clusters: Count = 1
    """Use at least this many clusters."""
    max_clusters: PositiveCount | None = None
    """Use at most this many clusters. Default: no limit."""
    spread: list[SpreadRule] = Field(default_factory=list, max_length=MAX_SPREAD_RULES)
    """How the chosen clusters must lie across regions, zones or any other grouping."""
    prefer: list[Preference] = Field(default_factory=list, max_length=MAX_PREFERENCES)
    """Clusters with a higher sum of weights are chosen first."""
    fallbacks: list[LabelSelector] = Field(default_factory=list, max_length=MAX_FALLBACKS)
    """Selectors that replace `labelSelector`, in order, each only for what the earlier ones cannot hold."""
    division: Division = "Capacity"
    """`Capacity`: in proportion to how many replicas fit. `Weighted`: by `weights`, and the default when they are
    given. `Packed`: on the fewest clusters. `Duplicate`: all replicas on each cluster."""
    weights: list[Weight] = Field(default_factory=list, max_length=MAX_WEIGHTS)
    """The first match gives a cluster's weight; no match is 0. Shares follow Webster's method, up to what fits."""
    allow_partial: Flag = False
    """Place what fits: relaxes `replicas`, `minClusters` and `minGroups`, and nothing else."""
    include: list[Literal["labels", "claims", "endpoint"]] = Field(default_factory=list, max_length=3)
    """What to add to each decision."""

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        self._check_division()
        self._check_minimums()
        # The two plain selectors alone cannot reach the limits.
        if not fields_with_selectors(type(self)) & self.model_fields_set <= _PLAIN_SELECTORS:
            self._check_size()
        return self

    @property
    def placements_named(self) -> list[str]:
        return [term.placement for term in (*self.affinity, *self.anti_affinity)]

    @property
    def scores_named(self) -> list[str]:
        return sorted({preference.score for preference in self.prefer if preference.score})

    @property
    def pod_rules(self) -> PodRules | None:
        """None if none of its fields is given."""
        if self.node_selector or self.node_affinity or self.node_tolerations or self.namespace or self.overhead:
            return PodRules.model_construct(**{name: getattr(self, name) for name in PodRules.model_fields})
        return None

    def _check_division(self) -> None:
        if self.weights and "division" not in self.model_fields_set:
            override_default(self, "division", "Weighted")
        if self.weights and self.division != "Weighted":
            raise ValueError(f"weights need division Weighted, not {self.division}")

    def _check_minimums(self) -> None:
        if self.max_clusters is not None and self.min_clusters > self.max_clusters:
            raise ValueError(f"minClusters ({self.min_clusters}) is above maxClusters ({self.max_clusters})")
        least = self.min_replicas_per_cluster
        if least > 1 and self.replicas is None:
            raise ValueError("minReplicasPerCluster needs replicas")
        if self.replicas and least > self.replicas:
            raise ValueError(f"minReplicasPerCluster ({least}) is above replicas ({self.replicas})")
        if self.allow_partial:
            return
        groups = max([rule.min_groups or 0 for rule in self.spread if rule.is_hard], default=0)
        if self.max_clusters is not None and groups > self.max_clusters:
            raise ValueError(f"spread: minGroups ({groups}) is above maxClusters ({self.max_clusters})")
        if self.replicas and self.division != "Duplicate":
            for field, minimum in (("minClusters", self.min_clusters), ("spread: minGroups", groups)):
                if minimum > self.replicas:
                    raise ValueError(f"{field} ({minimum}) is above replicas ({self.replicas}); each needs a replica")
                if minimum * least > self.replicas:
                    raise ValueError(
                        f"{field} ({minimum}) times minReplicasPerCluster ({least}) is above replicas ({self.replicas})"
                    )

    def _check_size(self) -> None:
        terms = [term for selector in selectors_in(self) for term in requirements_of(selector)]
        if len(terms) > MAX_QUERY_TERMS or sum(len(term.values) for term in terms) > MAX_QUERY_VALUES:
            raise ValueError(
                f"a query's selectors may have at most {MAX_QUERY_TERMS} terms and {MAX_QUERY_VALUES} values in all"
            )
        if sum(len(weight.clusters or ()) for weight in self.weights) > MAX_NAMES:
            raise ValueError(f"weights may name at most {MAX_NAMES} clusters in all")


class CurrentShare(Input):
    """What is already placed on one cluster."""

    cluster: DnsLabel
    replicas: Count | None = Field(default=None, exclude_if=is_none)
    """Leave out when the query has no `replicas`."""


def _check_distinct(shares: list[CurrentShare]) -> list[CurrentShare]:
    seen = set()
    for share in shares:
        if share.cluster in seen:
            raise ValueError(f"cluster {share.cluster} is given twice")
        seen.add(share.cluster)
    return shares


class PlacementQuery(PlacementRules):
    """A question about where a workload should go. Every field is optional, and nothing is stored."""

    current: Annotated[list[CurrentShare], AfterValidator(_check_distinct)] = Field(
        default_factory=list, max_length=MAX_CURRENT
    )
    """What is already placed. Growing lowers no share and shrinking raises none, wherever such an answer is valid."""
    key: str = Field(default="", max_length=1024)
    """Seeds tie-breaks: equal clusters share the load across keys, while one key's answer repeats."""
    explain: Flag = False
    """Say why each visible cluster was or was not chosen."""


# An answer can hold one of these for every cluster, and plain dataclasses are made five times faster than models.
_IF_PRESENT = Field(exclude_if=partial(operator.is_, None))


@with_config(use_attribute_docstrings=True)
@dataclass(slots=True)
class Decision:
    """One chosen cluster."""

    cluster: str
    replicas: Annotated[int | None, _IF_PRESENT] = None
    """At least 1. Absent when the query has no `replicas`."""
    labels: Annotated[dict[str, str] | None, _IF_PRESENT] = None
    """Present when `include` asks for it."""
    claims: Annotated[dict[str, str] | None, _IF_PRESENT] = None
    """Present when `include` asks for it."""
    endpoint: Annotated[Endpoint | None, _IF_PRESENT] = None
    """Present when `include` asks for it and the cluster has one."""


@with_config(use_attribute_docstrings=True)
@dataclass(slots=True)
class Verdict:
    """Why one cluster was or was not chosen."""

    cluster: str
    selected: bool
    reason: str
    """A permanent code, such as `Selected`, `LabelMismatch` or `Outranked`."""
    message: str


class PlacementAnswer(Model):
    revision: int
    """The revision of the fleet that the answer comes from."""
    satisfied: bool
    """Whether every hard rule holds and every replica is placed."""
    unplaced_replicas: int = 0
    reason: str | None = None
    """A permanent code for why the query is not satisfied."""
    message: str | None = None
    """What would have to change, or what a best-effort spread rule missed."""
    decisions: list[Decision] = Field(default_factory=list)
    """Best-ranked first. Empty when the query is not satisfied, unless it has `allowPartial`."""
    rejected: dict[str, int] = Field(default_factory=dict)
    """How many clusters were not eligible, by the first rule that each failed."""
    warnings: list[str] = Field(default_factory=list, exclude_if=is_empty)
    """What in the query is valid, but is probably not what was meant."""
    explanation: list[Verdict] | None = Field(default=None, exclude_if=is_none)
    """With `explain`: every visible cluster, sorted by name."""
