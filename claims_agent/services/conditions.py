"""Status conditions in Kubernetes' form."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from claims_agent.kube.api import Object
from registry.schema.base import time_text

_MAX_MESSAGE = 4096


class Condition(NamedTuple):
    status: bool
    reason: str
    message: str = ""


def merge_conditions(
    conditions: Sequence[Object], updates: Mapping[str, Condition | None], generation: int
) -> list[Object]:
    """Apply `updates`, by type, to a list of conditions. None removes a type.

    Other controllers' conditions are kept, and `lastTransitionTime` changes only when the status does.
    """
    by_type = {each["type"]: each for each in conditions}
    now = time_text(datetime.now(UTC))
    for type_, condition in updates.items():
        if condition is None:
            by_type.pop(type_, None)
            continue
        old, status = by_type.get(type_, {}), str(condition.status)
        by_type[type_] = {
            "type": type_,
            "status": status,
            "reason": condition.reason,
            "message": condition.message[:_MAX_MESSAGE],
            "observedGeneration": generation,
            "lastTransitionTime": old.get("lastTransitionTime", now) if old.get("status") == status else now,
        }
    return list(by_type.values())
