"""Filters: the rules that a cluster passes or fails by its own attributes, like kube-scheduler's Filter plugins.

To add one, add its field to `PlacementRules` and write one class here with `@register`. The class declares the query
fields and cluster attributes that it reads, and `inputs.py` derives the rest from that: standing placements are
reconciled when those attributes change, and job pools obey the filter.

Filters run in the order of this file, and a rejected cluster gets the reason of the first one that it fails.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic.alias_generators import to_camel

from registry.placement.cluster_info import ClusterInfo
from registry.placement.expressions.results import attributes_read, program_of
from registry.placement.index.columns import FleetColumns
from registry.placement.storage.cells import Mask
from registry.schema.base import quote
from registry.schema.placement import PlacementRules
from registry.schema.selectors import Requirement, Requirements, matches, requirements_of
from registry.schema.versions import in_range, parse_range, parse_version


class Filter(ABC):
    fields: ClassVar[tuple[str, ...]]
    """The fields of `PlacementRules` that `from_rules` reads. The first is the one to change if too few pass."""
    attributes: ClassVar[tuple[str, ...]]
    """The attributes of `ClusterInfo` that decide whether a cluster passes."""
    reason: ClassVar[str]
    """The permanent code under which rejected clusters are counted."""

    @classmethod
    def cause(cls) -> str:
        """What an unmet answer asks the caller to change, when this filter keeps clusters out."""
        return to_camel(cls.fields[0])

    @classmethod
    @abstractmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        """The instances that these rules ask for: none if its fields are unset."""

    @abstractmethod
    def mask(self, fleet: FleetColumns) -> Mask:
        """For every row, whether the cluster passes. It must agree with `matches`."""

    @abstractmethod
    def matches(self, cluster: ClusterInfo) -> bool:
        """Whether one cluster passes."""

    @abstractmethod
    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        """Why each of these clusters failed, for `explain`."""

    def dependencies(self) -> Iterable[str]:
        """What this instance reads. Override it to name single keys, so that changes to others are ignored."""
        return self.attributes


FILTERS: list[type[Filter]] = []
FilterT = TypeVar("FilterT", bound=Filter)


def register(cls: type[FilterT]) -> type[FilterT]:
    FILTERS.append(cls)
    return cls


def key_of(attribute: str, key: str) -> str:
    """The dependency on one key of an attribute, such as `labels:env`."""
    return f"{attribute}:{key}"


def keys_of(attribute: str, requirements: Requirements) -> list[str]:
    return [key_of(attribute, requirement.key) for requirement in requirements]


@register
@dataclass
class ClusterSetFilter(Filter):
    fields = ("cluster_sets",)
    attributes = ("cluster_set",)
    reason = "ClusterSetMismatch"

    sets: Collection[str]

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if rules.cluster_sets is not None:
            yield cls(rules.cluster_sets)

    def mask(self, fleet: FleetColumns) -> Mask:
        return fleet.in_sets(self.sets)

    def matches(self, cluster: ClusterInfo) -> bool:
        return cluster.cluster_set in self.sets

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return [f"its set, {cluster.cluster_set}, is not in clusterSets" for cluster in failed]


@register
@dataclass
class NameFilter(Filter):
    fields = ("clusters",)
    attributes = ("name",)
    reason = "NotNamed"

    names: Collection[str]

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if rules.clusters is not None:
            yield cls(rules.clusters)

    def mask(self, fleet: FleetColumns) -> Mask:
        return fleet.named(self.names)

    def matches(self, cluster: ClusterInfo) -> bool:
        return cluster.name in self.names

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return ["it is not in clusters"] * len(failed)


@register
@dataclass
class ExcludedNameFilter(Filter):
    fields = ("exclude_clusters",)
    attributes = ("name",)
    reason = "Excluded"

    names: Collection[str]

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if rules.exclude_clusters:
            yield cls(rules.exclude_clusters)

    def mask(self, fleet: FleetColumns) -> Mask:
        return ~fleet.named(self.names)

    def matches(self, cluster: ClusterInfo) -> bool:
        return cluster.name not in self.names

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return ["it is in excludeClusters"] * len(failed)


@dataclass
class SelectorFilter(Filter):
    """One requirement of a selector. Each is a filter of its own, so that `explain` names the one that failed."""

    _attribute: ClassVar[Literal["labels", "claims"]]

    requirement: Requirement

    def mask(self, fleet: FleetColumns) -> Mask:
        return fleet.text_table(self._attribute).meets(self.requirement)

    def matches(self, cluster: ClusterInfo) -> bool:
        return self.requirement.matches(self._value(cluster))

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        subject = f"{self._attribute.removesuffix('s')} {self.requirement.key}"
        wanted = quote(str(self.requirement))
        values = list(map(self._value, failed))
        messages = {
            value: f"{subject} is {'missing' if value is None else quote(value)}, which does not match {wanted}"
            for value in set(values)
        }
        return [messages[value] for value in values]

    def dependencies(self) -> Iterable[str]:
        return [key_of(self._attribute, self.requirement.key)]

    def _value(self, cluster: ClusterInfo) -> str | None:
        values: Mapping[str, str] = getattr(cluster, self._attribute)
        return values.get(self.requirement.key)


@register
class LabelFilter(SelectorFilter):
    fields = ("label_selector", "fallbacks")
    attributes = ("labels",)
    reason = "LabelMismatch"
    _attribute = "labels"

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if not rules.fallbacks:  # With fallbacks, `FallbackFilter` applies in its place.
            yield from map(cls, requirements_of(rules.label_selector))


@register
@dataclass
class FallbackFilter(Filter):
    """Passes a cluster that is in any tier: it matches `labelSelector` or one of `fallbacks`."""

    fields = ("label_selector", "fallbacks")
    attributes = ("labels",)
    reason = "LabelMismatch"

    tiers: list[Requirements]

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if rules.fallbacks:
            yield cls(tiers_of(rules))

    def mask(self, fleet: FleetColumns) -> Mask:
        mask: Mask = np.logical_or.reduce([fleet.labels.meets_all(tier) for tier in self.tiers])
        return mask

    def matches(self, cluster: ClusterInfo) -> bool:
        return any(matches(tier, cluster.labels) for tier in self.tiers)

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return ["its labels match neither labelSelector nor any of fallbacks"] * len(failed)

    def dependencies(self) -> Iterable[str]:
        return [key for tier in self.tiers for key in keys_of("labels", tier)]


@register
class ClaimFilter(SelectorFilter):
    fields = ("claim_selector",)
    attributes = ("claims",)
    reason = "ClaimMismatch"
    _attribute = "claims"

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        return map(cls, requirements_of(rules.claim_selector))


@register
@dataclass
class AnyOfFilter(Filter):
    fields = ("any_of",)
    attributes = ("labels", "claims")
    reason = "AnyOfMismatch"

    alternatives: list[tuple[Requirements, Requirements]]
    """Pairs of label and claim requirements."""

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if any_of := rules.any_of:
            yield cls([(requirements_of(one.label_selector), requirements_of(one.claim_selector)) for one in any_of])

    def mask(self, fleet: FleetColumns) -> Mask:
        mask = np.zeros(fleet.row_count, np.bool_)
        for labels, claims in self.alternatives:
            mask |= fleet.labels.meets_all(labels) & fleet.claims.meets_all(claims)
        return mask

    def matches(self, cluster: ClusterInfo) -> bool:
        return any(
            matches(labels, cluster.labels) and matches(claims, cluster.claims) for labels, claims in self.alternatives
        )

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return ["it matches no entry of anyOf"] * len(failed)

    def dependencies(self) -> Iterable[str]:
        for labels, claims in self.alternatives:
            yield from keys_of("labels", labels) + keys_of("claims", claims)


@register
@dataclass
class VersionFilter(Filter):
    fields = ("kubernetes_version",)
    attributes = ("kubernetes_version",)
    reason = "VersionMismatch"

    version_range: str

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if rules.kubernetes_version is not None:
            yield cls(rules.kubernetes_version)

    def mask(self, fleet: FleetColumns) -> Mask:
        bounds = parse_range(self.version_range)
        return fleet.version.has_any(version for version in fleet.version.codes if in_range(version, bounds))

    def matches(self, cluster: ClusterInfo) -> bool:
        return in_range(parse_version(cluster.kubernetes_version), parse_range(self.version_range))

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        wanted = quote(self.version_range)
        return [f"its Kubernetes version is {each.kubernetes_version or 'unknown'}, not {wanted}" for each in failed]


@register
@dataclass
class ApiFilter(Filter):
    fields = ("required_apis",)
    attributes = ("apis",)
    reason = "MissingApi"

    apis: frozenset[str]

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if rules.required_apis:
            yield cls(frozenset(rules.required_apis))

    def mask(self, fleet: FleetColumns) -> Mask:
        return fleet.apis.has_any(served for served in fleet.apis.codes if self.apis <= served)

    def matches(self, cluster: ClusterInfo) -> bool:
        return self.apis.issubset(cluster.apis)

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return [f"it does not serve {min(self.apis.difference(cluster.apis))}" for cluster in failed]


@register
@dataclass
class ExpressionFilter(Filter):
    fields = ("expression",)
    attributes = ("name", "labels", "claims", "kubernetes_version")
    reason = "ExpressionMismatch"

    text: str
    _evaluated: list[FleetColumns] = field(default_factory=list)
    """The columns given to `mask`, which also keep why a cluster failed. An overlay has several."""

    @classmethod
    def from_rules(cls, rules: PlacementRules) -> Iterator[Self]:
        if rules.expression is not None:
            yield cls(rules.expression)

    def mask(self, fleet: FleetColumns) -> Mask:
        self._evaluated.append(fleet)
        return fleet.expressions.mask(self.text)

    def matches(self, cluster: ClusterInfo) -> bool:
        return self._rejection(cluster) is None

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return [self._kept_cause(cluster) or self._rejection(cluster) or "" for cluster in failed]

    def dependencies(self) -> Iterable[str]:
        for attribute, keys in attributes_read(self.text).items():
            yield from [attribute] if keys is None else [key_of(attribute, key) for key in keys]

    def _rejection(self, cluster: ClusterInfo) -> str | None:
        program = program_of(self.text)
        return program.rejection(program.inputs_of(cluster))

    def _kept_cause(self, cluster: ClusterInfo) -> str | None:
        for fleet in self._evaluated:
            if fleet.get(cluster.name) is cluster:
                return fleet.expressions.cause(self.text, fleet.row_of[cluster.name])
        return None


def tiers_of(rules: PlacementRules) -> list[Requirements]:
    """The label requirements of each tier: `labelSelector` first, then `fallbacks`."""
    return [requirements_of(selector) for selector in (rules.label_selector, *rules.fallbacks)]


def filters_of(rules: PlacementRules) -> list[Filter]:
    given = rules.model_fields_set  # A query pays nothing for the filters that it does not use.
    return [each for cls in FILTERS if not given.isdisjoint(cls.fields) for each in cls.from_rules(rules)]


def admits(cluster: ClusterInfo, rules: PlacementRules, *, visible_sets: Collection[str] | None = None) -> bool:
    """Whether one cluster passes every filter here. Membership, taints, weights, spread and room are not checked."""
    if visible_sets is not None and cluster.cluster_set not in visible_sets:
        return False
    return all(each.matches(cluster) for each in filters_of(rules))
