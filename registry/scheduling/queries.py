"""One-off placement queries, and the preparation that standing placements share with them."""

import asyncio
from datetime import UTC, datetime
from functools import partial

from registry.core import Core
from registry.identity.callers import User
from registry.placement.engine import place
from registry.scheduling.references import check_may_refer, references_of
from registry.scheduling.reservations import FleetState
from registry.schema.placement import PlacementAnswer, PlacementQuery

_CLUSTERS_PER_TURN = 128


class Queries:
    def __init__(self, core: Core, state: FleetState) -> None:
        self._fleet = core.fleet
        self._state = state

    def answer(self, query: PlacementQuery, user: User) -> PlacementAnswer:
        now, sets = self._fleet.clock.now(), user.cluster_sets
        if query.affinity or query.anti_affinity or query.prefer:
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


async def evaluate_in_turns(core: Core, expression: str, actor: str) -> None:
    """Bring an expression's kept results up to date without holding the event loop, as the engine would."""
    columns = core.cluster_index.columns
    turn = partial(columns.expressions.evaluate, expression, _CLUSTERS_PER_TURN)
    # Clusters may change as fast as they are evaluated, so this makes one pass and leaves the rest to the engine.
    for _ in range(columns.row_count // _CLUSTERS_PER_TURN + 1):
        if await core.fair_queue.run(actor, turn):
            return
        await asyncio.sleep(0)
