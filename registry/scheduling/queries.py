"""One-off placement queries."""

from datetime import UTC, datetime

from registry.core import Core
from registry.identity.callers import User
from registry.placement.engine import place
from registry.scheduling.references import check_may_refer, references_of
from registry.scheduling.reservations import FleetState
from registry.schema.placement import PlacementAnswer, PlacementQuery


class Queries:
    def __init__(self, core: Core, state: FleetState) -> None:
        self._fleet = core.fleet
        self._state = state

    def answer(self, query: PlacementQuery, user: User) -> PlacementAnswer:
        now, sets = self._fleet.clock.now(), user.cluster_sets
        if query.affinity or query.anti_affinity or query.prefer or query.namespace:
            check_may_refer(query, user)
        references = references_of(self._state, query, sets, now)
        moment, revision = datetime.fromtimestamp(now, UTC), self._fleet.revision
        answer = place(
            self._state.fleet, query, now=moment, revision=revision, visible_sets=sets, references=references
        )
        # A standing placement is not reconciled when a score changes, so only a query can say this and stay true.
        if query.prefer and (absent := [key for key in query.scores_named if key not in references.scores]):
            warnings = [f"score {key} does not exist or has expired, and adds nothing" for key in absent]
            return answer.replace(warnings=[*answer.warnings, *warnings])
        return answer
