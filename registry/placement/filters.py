"""The rules that a cluster passes or fails on its own, whatever its taints and room.

A query becomes a list of checks. Each can judge the whole fleet at once, or one cluster, and say why one failed.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from registry.placement.index.cells import Mask
from registry.placement.index.columns import ClusterInfo, FleetColumns
from registry.placement.index.tables import TextTable
from registry.schema.base import quote
from registry.schema.placement import PlacementRules
from registry.schema.selectors import Requirement, Requirements, matches, requirements_of
from registry.schema.versions import in_range, parse_range, parse_version


class Filter(Protocol):
    @property
    def reason(self) -> str: ...

    def over(self, fleet: FleetColumns) -> Mask: ...

    def holds(self, facts: ClusterInfo) -> bool: ...

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]: ...


@dataclass(slots=True)
class ClusterSetFilter:
    sets: Collection[str]
    reason = "ClusterSetMismatch"

    def over(self, fleet: FleetColumns) -> Mask:
        return fleet.in_sets(self.sets)

    def holds(self, facts: ClusterInfo) -> bool:
        return facts.cluster_set in self.sets

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return [f"its set, {facts.cluster_set}, is not in clusterSets" for facts in failed]


@dataclass(slots=True)
class NameFilter:
    names: Collection[str]
    wanted: bool

    @property
    def reason(self) -> str:
        return "NotNamed" if self.wanted else "Excluded"

    def over(self, fleet: FleetColumns) -> Mask:
        return fleet.named(self.names) if self.wanted else ~fleet.named(self.names)

    def holds(self, facts: ClusterInfo) -> bool:
        return (facts.name in self.names) == self.wanted

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return ["it is not in clusters" if self.wanted else "it is in excludeClusters"] * len(failed)


@dataclass(slots=True)
class SelectorFilter:
    """One term of a label or claim selector."""

    requirement: Requirement
    on_claims: bool = False

    @property
    def reason(self) -> str:
        return "ClaimMismatch" if self.on_claims else "LabelMismatch"

    def over(self, fleet: FleetColumns) -> Mask:
        return self._table(fleet).meets(self.requirement)

    def holds(self, facts: ClusterInfo) -> bool:
        return self.requirement.matches(self._values(facts).get(self.requirement.key))

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        key, term = self.requirement.key, quote(str(self.requirement))
        subject = f"{'claim' if self.on_claims else 'label'} {key}"
        values = [self._values(facts).get(key) for facts in failed]
        messages = {
            value: f"{subject} is {'missing' if value is None else quote(value)}, which does not match {term}"
            for value in set(values)
        }
        return [messages[value] for value in values]

    def _table(self, fleet: FleetColumns) -> TextTable:
        return fleet.claims if self.on_claims else fleet.labels

    def _values(self, facts: ClusterInfo) -> Mapping[str, str]:
        return facts.claims if self.on_claims else facts.labels


@dataclass(slots=True)
class AnyOfFilter:
    """Pairs of label and claim requirements, of which one must hold."""

    pairs: list[tuple[Requirements, Requirements]]
    reason: str
    message: str

    def over(self, fleet: FleetColumns) -> Mask:
        mask = np.zeros(fleet.extent.rows, np.bool_)
        for labels, claims in self.pairs:
            mask |= fleet.labels.meets_all(labels) & fleet.claims.meets_all(claims)
        return mask

    def holds(self, facts: ClusterInfo) -> bool:
        return any(matches(labels, facts.labels) and matches(claims, facts.claims) for labels, claims in self.pairs)

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return [self.message] * len(failed)


@dataclass(slots=True)
class VersionFilter:
    text: str
    reason = "VersionMismatch"

    def over(self, fleet: FleetColumns) -> Mask:
        bounds = parse_range(self.text)
        return fleet.version.has_any(version for version in fleet.version.codes if in_range(version, bounds))

    def holds(self, facts: ClusterInfo) -> bool:
        return in_range(parse_version(facts.kubernetes_version), parse_range(self.text))

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        wanted = quote(self.text)
        return [f"its Kubernetes version is {facts.kubernetes_version or 'unknown'}, not {wanted}" for facts in failed]


@dataclass(slots=True)
class ApiFilter:
    apis: frozenset[str]
    reason = "MissingApi"

    def over(self, fleet: FleetColumns) -> Mask:
        return fleet.apis.has_any(served for served in fleet.apis.codes if self.apis <= served)

    def holds(self, facts: ClusterInfo) -> bool:
        return self.apis.issubset(facts.apis)

    def describe(self, failed: Sequence[ClusterInfo]) -> list[str]:
        return [f"it does not serve {min(self.apis.difference(facts.apis))}" for facts in failed]


def tiers_of(rules: PlacementRules) -> list[Requirements]:
    return [requirements_of(selector) for selector in (rules.label_selector, *rules.fallbacks)]


def filters_of(rules: PlacementRules) -> Iterator[Filter]:
    """In the order that decides which reason a cluster is given."""
    if rules.cluster_sets is not None:
        yield ClusterSetFilter(rules.cluster_sets)
    if rules.clusters is not None:
        yield NameFilter(rules.clusters, wanted=True)
    if rules.exclude_clusters:
        yield NameFilter(rules.exclude_clusters, wanted=False)
    if rules.fallbacks:
        message = "its labels match neither labelSelector nor any of fallbacks"
        yield AnyOfFilter([(tier, ()) for tier in tiers_of(rules)], "LabelMismatch", message)
    else:
        yield from map(SelectorFilter, requirements_of(rules.label_selector))
    for requirement in requirements_of(rules.claim_selector):
        yield SelectorFilter(requirement, on_claims=True)
    if rules.any_of:
        pairs = [(requirements_of(one.label_selector), requirements_of(one.claim_selector)) for one in rules.any_of]
        yield AnyOfFilter(pairs, "AnyOfMismatch", "it matches no entry of anyOf")
    if rules.kubernetes_version is not None:
        yield VersionFilter(rules.kubernetes_version)
    if rules.required_apis:
        yield ApiFilter(frozenset(rules.required_apis))


def admits(facts: ClusterInfo, rules: PlacementRules, *, visible_sets: Collection[str] | None = None) -> bool:
    """Whether one cluster passes the name, set, selector (fallbacks included), version and API filters.

    Membership, taints, weights, spread and room are left aside.
    """
    if visible_sets is not None and facts.cluster_set not in visible_sets:
        return False
    return all(check.holds(facts) for check in filters_of(rules))
