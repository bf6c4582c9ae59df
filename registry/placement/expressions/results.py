"""The results of recent expressions, kept for each cluster until something that an expression can read changes."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from registry.placement.cluster_info import ClusterInfo
from registry.placement.storage.cells import Ints, Mask
from registry.schema.placement import MAX_EXPRESSIONS_KEPT

if TYPE_CHECKING:
    from registry.placement.expressions.program import Inputs, Program

_MAX_CAUSES = 16
_UNKNOWN, _TRUE, _OTHER_CAUSE, _FIRST_CAUSE = range(4)


def program_of(text: str) -> "Program":
    """Raises Invalid, with the line and column of a mistake."""
    from registry.placement.expressions.program import compile_expression

    return compile_expression(text)


@lru_cache(maxsize=MAX_EXPRESSIONS_KEPT)
def attributes_read(text: str) -> dict[str, tuple[str, ...] | None]:
    """`Program.reads`, kept for longer than the program, since the event filter asks at every change."""
    return program_of(text).reads


@dataclass(slots=True)
class _Results:
    codes: Ints = field(default_factory=lambda: np.zeros(0, np.uint8))
    """A byte for each row."""
    causes: list[str] = field(default_factory=list)
    """The first few reasons for rejection, from `_FIRST_CAUSE` on."""
    changes_seen: int = 0

    def code_of(self, rejection: str | None) -> int:
        if rejection is None:
            return _TRUE
        if rejection not in self.causes:
            if len(self.causes) == _MAX_CAUSES:
                return _OTHER_CAUSE
            self.causes.append(rejection)
        return _FIRST_CAUSE + self.causes.index(rejection)


class ExpressionResults:
    """Part of a `FleetColumns`, whose list of `infos` it shares. The least recently used expression goes first."""

    def __init__(self, infos: Sequence[ClusterInfo]) -> None:
        self._infos = infos
        self._kept: OrderedDict[str, _Results] = OrderedDict()
        self._changes = 0
        self._changed_at: Ints = np.zeros(0, np.int64)

    def change(self, row: int, old: ClusterInfo, new: ClusterInfo) -> None:
        if row < len(self._changed_at) and _readable(old) != _readable(new):
            self._changes += 1
            self._changed_at[row] = self._changes

    def mask(self, text: str) -> Mask:
        """For every row, whether the expression is true."""
        self.evaluate(text)
        mask: Mask = self._kept[text].codes == _TRUE
        return mask

    def evaluate(self, text: str, at_most: int | None = None) -> bool:
        """Evaluate it where no result is kept, or on `at_most` such rows. Returns whether every row now has one."""
        results = self._current(text)
        unknown = np.flatnonzero(results.codes == _UNKNOWN)
        if len(unknown):
            program = program_of(text)
            by_inputs: dict[Inputs, int] = {}
            for row in unknown[:at_most].tolist():
                inputs = program.inputs_of(self._infos[row])
                if (code := by_inputs.get(inputs)) is None:
                    code = by_inputs[inputs] = results.code_of(program.rejection(inputs))
                results.codes[row] = code
        return at_most is None or len(unknown) <= at_most

    def cause(self, text: str, row: int) -> str | None:
        """Why `mask` has just rejected this row, if that was kept."""
        results = self._kept[text]
        code = int(results.codes[row])
        return results.causes[code - _FIRST_CAUSE] if code >= _FIRST_CAUSE else None

    def _current(self, text: str) -> _Results:
        if text not in self._kept:
            program_of(text)  # A bad expression is refused even when the fleet is empty.
            self._kept[text] = _Results()
            if len(self._kept) > MAX_EXPRESSIONS_KEPT:
                self._kept.popitem(last=False)
        self._kept.move_to_end(text)
        results = self._kept[text]
        self._changed_at = _padded(self._changed_at, len(self._infos))
        results.codes = _padded(results.codes, len(self._infos))
        if results.changes_seen != self._changes:
            results.codes[self._changed_at > results.changes_seen] = _UNKNOWN
            results.changes_seen = self._changes
        return results


def _readable(cluster: ClusterInfo) -> tuple[object, ...]:
    return cluster.name, cluster.kubernetes_version, cluster.labels, cluster.claims


def _padded(values: Ints, length: int) -> Ints:
    return values if len(values) == length else np.pad(values, (0, length - len(values)))
