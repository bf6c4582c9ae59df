"""Looks up the placements and scores that a query's rules name, as far as the asker may see them."""

from collections.abc import Collection

from registry.identity.callers import User
from registry.placement.references import NO_REFERENCES, References
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState
from registry.schema.placement import PlacementRules


def check_may_refer(rules: PlacementRules, user: User) -> None:
    """A rule reveals what it names, so it needs that namespace. Whether the object exists makes no difference."""
    if rules.namespace is not None:
        user.require_namespace(rules.namespace)
    for key in (*rules.placements_named, *rules.scores_named):
        user.require_namespace(key.partition("/")[0])


def references_of(state: FleetState, rules: PlacementRules, sets: Collection[str] | None, now: float) -> References:
    """`sets` are the cluster sets of the asker. Decisions in any other do not count, even for their groups."""
    if not (rules.affinity or rules.anti_affinity or rules.prefer):
        return NO_REFERENCES
    placements = {key: state.placement(key) for key in rules.placements_named}
    scores = {key: state.score(key) for key in rules.scores_named}
    return References(
        {key: _clusters(state, record, sets) for key, record in placements.items() if record and _shows(record, sets)},
        {key: score.exact_values for key, score in scores.items() if score and not score.has_expired(now)},
    )


def _shows(record: PlacementRecord, sets: Collection[str] | None) -> bool:
    """Whether a list of placements would have it."""
    return sets is None or not record.cluster_sets or any(name in sets for name in record.cluster_sets)


def _clusters(state: FleetState, record: PlacementRecord, sets: Collection[str] | None) -> list[str]:
    infos = filter(None, map(state.fleet.get, record.set_of))
    return [info.name for info in infos if sets is None or info.cluster_set in sets]
