"""What a cluster's taints do to a query, given its tolerations and the time.

Clusters with the same taints share a code whenever those were added, so each combination is judged once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from registry.placement.cells import Coded, Extent, Ints, Mask
from registry.placement.facts import ClusterFacts
from registry.placement.tables import AmountTable
from registry.schema.taints import Effect, Taint, Toleration

_EPOCH = datetime.fromtimestamp(0, UTC)
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

Mark = tuple[str, str, Effect]
"""A taint's key, value and effect."""


class Tolerations:
    """A query's tolerations. As in Kubernetes, the first that matches a taint says for how long."""

    def __init__(self, tolerations: Sequence[Toleration]) -> None:
        self._by_key: dict[str, list[Toleration]] = {
            key: [toleration for toleration in tolerations if toleration.key in ("", key)]
            for key in {"", *(toleration.key for toleration in tolerations)}
        }
        self._values = {toleration.value for toleration in tolerations}
        self._found: dict[Mark, Toleration | None] = {}

    def find(self, mark: Mark) -> Toleration | None:
        key, value, effect = mark
        # All keys and values that no toleration names fare alike.
        mark = key if key in self._by_key else "", value if value in self._values else "?", effect
        if mark not in self._found:
            candidates = self._by_key[mark[0]]
            taint = Taint.model_construct(key=key, value=value, effect=effect) if candidates else None
            self._found[mark] = next((one for one in candidates if taint and one.tolerates(taint)), None)
        return self._found[mark]


@dataclass(frozen=True, slots=True)
class TaintEffects:
    """Of the taints that are not tolerated, for each row asked about."""

    no_execute: Mask
    no_schedule: Mask
    prefer_no_schedule: Ints | None
    """How many, or None when no cluster has one."""


class TaintColumns:
    def __init__(self, extent: Extent) -> None:
        self._marks: Coded[tuple[Mark, ...]] = Coded(extent)
        self._added = AmountTable(extent)  # When each NoExecute taint was added, by its position in the list.

    def change(self, row: int, old: Sequence[Taint], new: Sequence[Taint]) -> None:
        if old or new:
            self._marks.change(row, tuple(map(_mark, old)) or None, tuple(map(_mark, new)) or None)
            self._added.change(row, _times_added(old), _times_added(new))

    def effects(self, rows: Ints, tolerations: Tolerations, now: datetime) -> TaintEffects:
        size = len(self._marks.values)
        no_execute, no_schedule = np.zeros((2, size), np.bool_)
        discouraged = np.zeros(size, np.int8)
        tables = {"NoExecute": no_execute, "NoSchedule": no_schedule, "PreferNoSchedule": discouraged}
        expired_if_added_by: dict[int, Ints] = {}
        for marks, code in self._marks.codes.items():
            for position, mark in enumerate(marks):
                toleration = tolerations.find(mark)
                if toleration is None:
                    tables[mark[2]][code] += True
                elif toleration.toleration_seconds is not None:
                    if position not in expired_if_added_by:
                        expired_if_added_by[position] = np.full(size, -2)
                    seconds = toleration.toleration_seconds
                    expired_if_added_by[position][code] = (
                        max(_micros(now) - seconds * 10**6, -2) if seconds > 0 else 2**62
                    )
        codes = self._marks.cells.read(rows).astype(np.intp)
        evicted = no_execute.take(codes)
        for position, table in expired_if_added_by.items():
            evicted |= self._added.read(str(position), rows) <= table.take(codes)
        return TaintEffects(evicted, no_schedule.take(codes), discouraged.take(codes) if discouraged.any() else None)


def toleration_ends(facts: ClusterFacts, tolerations: Sequence[Toleration]) -> datetime | None:
    """When the first `tolerationSeconds` for this cluster's NoExecute taints runs out, which may be in the past.

    None when no taint is tolerated for a limited time.
    """
    index = Tolerations(tolerations)
    ends = [_end(taint, index.find(_mark(taint))) for taint in facts.taints if taint.effect == "NoExecute"]
    return min(filter(None, ends), default=None)


def describe_untolerated(taints: Sequence[Taint], effect: Effect, tolerations: Tolerations, now: datetime) -> str:
    for taint in taints:
        if taint.effect == effect:
            toleration = tolerations.find(_mark(taint))
            if toleration is None:
                return f"taint {taint} is not tolerated"
            end = _end(taint, toleration)
            if end is not None and (end <= now or end == taint.time_added):
                return f"the toleration of taint {taint} ran out at {end:%Y-%m-%dT%H:%M:%SZ}"
    raise AssertionError("every taint is tolerated")


def _end(taint: Taint, toleration: Toleration | None) -> datetime | None:
    if toleration is None or toleration.toleration_seconds is None:
        return None
    added, seconds = taint.time_added or _EPOCH, max(toleration.toleration_seconds, 0)
    return added + timedelta(seconds=seconds) if seconds < (_END_OF_TIME - added).total_seconds() - 1 else None


def _mark(taint: Taint) -> Mark:
    return taint.key, taint.value, taint.effect


def _micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def _times_added(taints: Sequence[Taint]) -> dict[str, int]:
    return {
        str(position): _micros(taint.time_added or _EPOCH)
        for position, taint in enumerate(taints)
        if taint.effect == "NoExecute"
    }
