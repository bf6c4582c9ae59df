"""Finds a name in a query that no visible cluster has, and the one that was probably meant.

Suggestions are drawn only from the visible clusters, since they reveal the names that they suggest.
"""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Literal

import numpy as np

from registry.placement.filters import ApiFilter
from registry.placement.index.columns import FleetReader
from registry.placement.storage.cells import Mask
from registry.schema.base import quote
from registry.schema.placement import PlacementRules
from registry.schema.selectors import Requirement, requirements_of

Attribute = Literal["labels", "claims"]

_MAX_LENGTH = 317  # Of a label key.
_MAX_COMPARED = 100
_MAX_LISTED = 5


def did_you_mean(wanted: str, known: Iterable[str]) -> str:
    """A clause to end a message with, or nothing."""
    if len(wanted) > _MAX_LENGTH:
        return ""
    letters = set(folded := wanted.lower())
    same, near = list[str](), dict[str, str]()
    for name in sorted(name for name in known if len(name) <= _MAX_LENGTH):
        if folded in (name.lower(), name.lower().rpartition("/")[2]):  # Another case, or a key without its prefix.
            same.append(name)
        elif abs(len(name) - len(wanted)) <= 2 and len(letters.symmetric_difference(name.lower())) <= 2:
            near.setdefault(name.lower(), name)  # Those tests are far cheaper than difflib's.
            if len(near) == _MAX_COMPARED:
                break
    found = same or [near[name] for name in get_close_matches(folded, near, 1, cutoff=0.65)]
    return f"; did you mean {quote(found[0])}?" if found else ""


class Vocabulary:
    """The names in use on the visible clusters."""

    def __init__(self, fleet: FleetReader, visible: Mask) -> None:
        self._fleet = fleet
        self._visible = visible

    def unknown_names(self, rules: PlacementRules) -> Iterator[str]:
        """Each of these, by itself, leaves no cluster eligible."""
        if rules.cluster_sets and not self._any(self._fleet.compute(lambda fleet: fleet.in_sets(rules.cluster_sets))):
            sets = {info.cluster_set for info in self._fleet.infos_of(self._visible.nonzero()[0])}
            wanted = rules.cluster_sets[0]
            yield f"clusterSets: no cluster is in the set {quote(wanted)}{did_you_mean(wanted, sets)}"
        if rules.clusters and not self._visible[self._fleet.rows_of(rules.clusters)].any():
            names, wanted = self._fleet.names_of(self._visible.nonzero()[0]), rules.clusters[0]
            yield f"clusters: there is no cluster {quote(wanted)}{did_you_mean(wanted, names)}"
        for requirement in () if rules.fallbacks else requirements_of(rules.label_selector):
            yield from self._unknown_in("labelSelector", "labels", requirement)
        for requirement in requirements_of(rules.claim_selector):
            yield from self._unknown_in("claimSelector", "claims", requirement)
        for rule in rules.spread:
            if rule.is_hard:
                attribute: Attribute = "labels" if rule.by else "claims"
                yield from self._unknown_in("spread", attribute, Requirement(rule.key, "Exists"))
        for term in rules.affinity:
            if term.by:
                yield from self._unknown_in("affinity", "labels", Requirement(term.by, "Exists"))
        for api in rules.required_apis:
            yield from self._unknown_api(api)

    def _unknown_in(self, field: str, attribute: Attribute, requirement: Requirement) -> Iterator[str]:
        if self._any(self._fleet.compute(lambda fleet: fleet.text_table(attribute).meets(requirement))):
            return
        subject = f"{attribute.removesuffix('s')} {requirement.key}"
        values = self._values(attribute, requirement.key)
        if not values:
            yield f"{field}: no cluster has the {subject}{self._other_key(attribute, requirement.key)}"
        elif requirement.operator == "In":
            wanted = requirement.values[0]
            listed = f"; the values are {', '.join(map(quote, sorted(values)))}" if len(values) <= _MAX_LISTED else ""
            hint = did_you_mean(wanted, values) or listed
            yield f"{field}: no cluster has the value {quote(wanted)} for {subject}{hint}"

    def _other_key(self, attribute: Attribute, key: str) -> str:
        other: Attribute = "claims" if attribute == "labels" else "labels"
        if self._values(other, key):
            return f"; there is a {other.removesuffix('s')} of that name"
        infos = self._fleet.infos_of(self._visible.nonzero()[0])
        return did_you_mean(key, set().union(*(getattr(info, attribute) for info in infos)))

    def _unknown_api(self, api: str) -> Iterator[str]:
        if not self._any(self._fleet.compute(ApiFilter(frozenset([api])).mask)):
            served = {tuple(info.apis) for info in self._fleet.infos_of(self._visible.nonzero()[0])}
            yield f"requiredApis: no cluster serves {api}{did_you_mean(api, set().union(*served))}"

    def _values(self, attribute: Attribute, key: str) -> list[str]:
        codes, values = self._fleet.value_codes(attribute, key)
        in_use = np.bincount(codes[self._visible]).nonzero()[0].tolist()
        return [value for code in in_use if (value := values[code]) is not None]

    def _any(self, mask: Mask) -> bool:
        return bool((mask & self._visible).any())
