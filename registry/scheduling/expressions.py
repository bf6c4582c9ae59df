"""Keeps one caller's expressions from holding up the others."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from registry.core import Core
from registry.fleet.view import Table
from registry.placement.index.columns import FleetColumns
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState
from registry.schema.errors import Conflict
from registry.schema.placement import MAX_EXPRESSIONS_PER_NAMESPACE

_CLUSTERS_PER_TURN = 32
_MAX_VICTIMS_EXPRESSIONS = 128
"""Well below the number whose results are kept, so that evaluating one never pushes out another."""
_NONE: Counter[str] = Counter()


def evaluate_one_turn(columns: FleetColumns, expression: str | None) -> bool:
    """Evaluate it on a few more clusters. Returns whether the engine now has nothing left to evaluate."""
    return expression is None or columns.expressions.evaluate(expression, _CLUSTERS_PER_TURN)


def are_evaluated(columns: FleetColumns, expressions: Iterable[str | None]) -> bool:
    """`evaluate_one_turn` for several. It stops at the first that needs another turn."""
    return all(evaluate_one_turn(columns, expression) for expression in expressions)


def victims_expressions(state: FleetState, priority: int) -> list[str]:
    """Those to evaluate before this priority preempts, since its victims are placed again in the same transaction."""
    return state.preemptible.expressions_below(priority)[:_MAX_VICTIMS_EXPRESSIONS]


def evaluate_in_steps(columns: FleetColumns, expression: str) -> Iterator[None]:
    """`evaluate_in_turns` for a caller that takes its own turns. It yields between them."""
    for _ in range(columns.row_count // _CLUSTERS_PER_TURN + 1):
        if evaluate_one_turn(columns, expression):
            return
        yield


async def evaluate_in_turns(core: Core, expression: str, actor: str) -> None:
    """Bring an expression's kept results up to date without holding the event loop, as the engine would."""
    columns = core.cluster_index.columns
    turn = partial(evaluate_one_turn, columns, expression)
    # Clusters may change as fast as they are evaluated, so this makes one pass and leaves the rest to the engine.
    for _ in range(columns.row_count // _CLUSTERS_PER_TURN + 1):
        if await core.fair_queue.run(actor, turn):
            return
        await asyncio.sleep(0)


class ExpressionQuota:
    """Bounds the distinct expressions of a namespace's placements, so that their results can all be kept."""

    def __init__(self, table: Table[PlacementRecord]) -> None:
        self._in_use: defaultdict[str, Counter[str]] = defaultdict(Counter)
        table.index(self._count)

    def check(self, namespace: str, edits: Iterable[tuple[PlacementRecord | None, str | None]]) -> None:
        """Each edit is a placement as it is stored, and its new expression."""
        in_use = self._in_use.get(namespace, _NONE).copy()
        for old, expression in edits:
            in_use -= _expression_of(old)
            if expression and expression not in in_use and len(in_use) >= MAX_EXPRESSIONS_PER_NAMESPACE:
                raise Conflict(
                    f"the placements of namespace {namespace} would have over {len(in_use)} different expressions, "
                    "which is the limit; share one, or use selectors",
                    code="TooManyExpressions",
                )
            in_use.update([expression] if expression else ())

    def _count(self, key: str, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        before, after = _expression_of(old), _expression_of(new)
        if before or after:
            namespace = key.partition("/")[0]
            self._in_use[namespace] += after
            self._in_use[namespace] -= before
            if not self._in_use[namespace]:
                del self._in_use[namespace]


def _expression_of(record: PlacementRecord | None) -> Counter[str]:
    expression = record.spec.root.get("expression") if record else None
    return Counter([expression]) if expression else _NONE
