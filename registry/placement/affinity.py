"""`affinity` and `antiAffinity`: only, or never, where another standing placement is.

They are not among `filters.py`, because whether a cluster passes depends on more than that cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from registry.placement.index.columns import FleetColumns, FleetReader
from registry.placement.references import References
from registry.placement.storage.cells import Mask
from registry.schema.placement import PlacementAffinity, PlacementRules


@dataclass(slots=True)
class AffinityRule:
    term: PlacementAffinity
    together: bool
    exists: bool
    places: set[str]
    """The other placement's clusters, or with `by` their values for that label."""

    @property
    def reason(self) -> str:
        return "AffinityMismatch" if self.together else "AntiAffinityConflict"

    def mask(self, fleet: FleetColumns) -> Mask:
        by = self.term.by
        there = fleet.named(self.places) if by is None else fleet.labels.column(by).has_any(self.places)
        return there if self.together else ~there

    @property
    def message(self) -> str:
        other, by = f"placement {self.term.placement}", self.term.by
        if not self.exists:
            return f"{other} does not exist"
        return f"{other} is {'not ' if self.together else ''}{'on it' if by is None else f'in its {by}'}"


def affinity_rules(fleet: FleetReader, rules: PlacementRules, references: References) -> Iterator[AffinityRule]:
    for together, terms in ((True, rules.affinity), (False, rules.anti_affinity)):
        for term in terms:
            clusters = references.placements.get(term.placement)
            places = set(clusters or ())
            if term.by is not None:
                places = {info.labels[term.by] for info in map(fleet.get, places) if info and term.by in info.labels}
            yield AffinityRule(term, together, clusters is not None, places)
