"""Taints and tolerations, with the meaning they have for nodes and pods."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from registry.schema.base import Input, Time, is_empty, is_none
from registry.schema.limits import MAX_TAINTS
from registry.schema.names import RESERVED_PREFIX, LabelKey, LabelValue, check_label_key

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]

UNREACHABLE_TAINT = RESERVED_PREFIX + "unreachable"
NOT_READY_TAINT = RESERVED_PREFIX + "not-ready"
IDENTITY_CONFLICT_TAINT = RESERVED_PREFIX + "identity-conflict"
REGISTRY_TAINTS = (UNREACHABLE_TAINT, NOT_READY_TAINT, IDENTITY_CONFLICT_TAINT)


class Taint(Input):
    key: LabelKey
    value: LabelValue = Field(default="", exclude_if=is_empty)
    effect: Effect
    time_added: Time | None = Field(default=None, exclude_if=is_none)
    """Set by the registry when left out. `tolerationSeconds` counts from here."""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Input):
    key: str = ""
    """Empty, with `Exists`, matches every taint."""
    operator: Literal["Equal", "Exists", ""] = "Equal"
    value: LabelValue = ""
    effect: Effect | Literal[""] = ""
    """Empty matches every effect."""
    toleration_seconds: Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)] | None = None
    """How long after a NoExecute taint was added it is still tolerated. Default: for ever."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key:
            check_label_key(self.key)
        elif self.operator != "Exists":
            raise ValueError("a toleration with no key needs operator Exists")
        if self.operator == "Exists" and self.value:
            raise ValueError("a toleration with operator Exists takes no value")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs effect NoExecute")
        return self

    def tolerates(self, taint: Taint) -> bool:
        """Whether this matches the taint, leaving `tolerationSeconds` aside."""
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


def _check_unique(taints: list[Taint]) -> list[Taint]:
    seen = set()
    for taint in taints:
        if (taint.key, taint.effect) in seen:
            raise ValueError(f"taint {taint.key}:{taint.effect} is given twice")
        seen.add((taint.key, taint.effect))
    return taints


Taints = Annotated[list[Taint], Field(max_length=MAX_TAINTS), AfterValidator(_check_unique)]
