"""How the steps of a reconcile ask the engine about one placement, and compare its answers."""

from collections.abc import Sequence
from typing import Any, Protocol

from registry.placement.eligibility import Closed
from registry.scheduling.records import PlacementRecord
from registry.scheduling.resize import Shares
from registry.schema.placement import CurrentShare, Decision, PlacementAnswer, PlacementQuery, PlacementRules

_ANY_CLUSTER = PlacementQuery()
_RULES = tuple(PlacementRules.model_fields)


class EngineCall(Protocol):
    def __call__(self, shares: Shares, closed: Sequence[Closed] = (), **changes: Any) -> PlacementAnswer:
        """`shares` are passed as `current`. `changes` replace fields of the placement's rules."""


def query_of(record: PlacementRecord, current: list[CurrentShare], **changes: Any) -> PlacementQuery:
    rules = vars(record.rules) | {"namespace": record.rules.namespace or record.namespace}
    return _ANY_CLUSTER.replace(**{field: rules[field] for field in _RULES} | changes, current=current, key=record.key)


def placed(decisions: Sequence[Decision]) -> int:
    """Replicas; or clusters, for a placement that has no `replicas`."""
    return sum(decision.replicas or 1 for decision in decisions)


def is_no_worse(answer: PlacementAnswer, other: PlacementAnswer) -> bool:
    return answer.satisfied >= other.satisfied and placed(answer.decisions) >= max(placed(other.decisions), 1)
