"""Evaluates a query's tolerations against the taints of every cluster.

Clusters with the same list of taints share one code, whatever their `timeAdded`. So each distinct list is evaluated
once, and times are compared only where a toleration has `tolerationSeconds`.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from registry.placement.cluster_info import ClusterInfo
from registry.placement.storage.cells import Coded, Extent, Ints, Mask
from registry.placement.storage.tables import NOT_REPORTED, AmountTable
from registry.schema.base import time_text
from registry.schema.taints import Effect, Taint, Toleration

_EPOCH = datetime.fromtimestamp(0, UTC)
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

TaintId = tuple[str, str, Effect]
"""A taint's key, value and effect."""


class Tolerations:
    """A query's tolerations. As in Kubernetes, the first that matches a taint says for how long."""

    def __init__(self, tolerations: Sequence[Toleration]) -> None:
        self.given = tolerations
        self._keys = {toleration.key for toleration in tolerations}
        self._values = {toleration.value for toleration in tolerations}
        self._found: dict[TaintId, Toleration | None] = {}

    def find(self, taint_id: TaintId) -> Toleration | None:
        if not self.given:
            return None
        key, value, effect = taint_id
        # All keys and values that no toleration names behave alike, so they share a cache entry.
        taint_id = key if key in self._keys else "", value if value in self._values else "?", effect
        if taint_id not in self._found:
            taint = Taint.model_construct(key=key, value=value, effect=effect)
            self._found[taint_id] = next((one for one in self.given if one.tolerates(taint)), None)
        return self._found[taint_id]


class TaintEffects(NamedTuple):
    """For every row, whether it has an untolerated taint of each effect. None if no cluster has one."""

    no_execute: Mask | None
    no_schedule: Mask | None
    prefer_no_schedule: Ints | None
    """A count, since each one ranks the cluster lower."""


class TaintColumns:
    def __init__(self, extent: Extent) -> None:
        self._lists: Coded[tuple[TaintId, ...]] = Coded(extent)
        self._added = AmountTable(extent)  # When each NoExecute taint was added, by its position in the list.
        self._extent = extent
        self._with_no_tolerations: tuple[int, TaintEffects] | None = None
        """What most queries ask for, and for how many rows. It is kept until a taint changes."""

    def change(self, row: int, old: Sequence[Taint], new: Sequence[Taint]) -> None:
        if (old or new) and old != new:
            self._with_no_tolerations = None
            self._lists.change(row, tuple(map(_id_of, old)) or None, tuple(map(_id_of, new)) or None)
            self._added.change(row, _times_added(old), _times_added(new))

    def effects(self, tolerations: Tolerations, now: datetime) -> TaintEffects:
        """The arrays must not be written to."""
        if tolerations.given:
            return self._effects(tolerations, now)
        if self._with_no_tolerations is None or self._with_no_tolerations[0] != self._extent.rows:
            self._with_no_tolerations = self._extent.rows, self._effects(tolerations, now)
        return self._with_no_tolerations[1]

    def _effects(self, tolerations: Tolerations, now: datetime) -> TaintEffects:
        column = self._lists
        untolerated: dict[Effect, list[int]] = {"NoExecute": [], "NoSchedule": [], "PreferNoSchedule": []}
        timed: dict[int, dict[int, int]] = {}  # Seconds, by the taint's position and then the code.
        for taint_ids, code in column.codes.items():
            for position, taint_id in enumerate(taint_ids):
                toleration = tolerations.find(taint_id)
                if toleration is not None and toleration.toleration_seconds is None:
                    continue
                if toleration is not None and (seconds := toleration.toleration_seconds or 0) > 0:
                    timed.setdefault(position, {})[code] = seconds
                else:
                    untolerated[taint_id[2]].append(code)
        evicting, blocking, discouraging = untolerated.values()
        evicted = column.has_codes(evicting) if evicting or timed else None
        for position, by_code in timed.items():
            evicted |= self._expired(position, by_code, now)  # type: ignore[operator]
        discouraged = np.bincount(discouraging, minlength=len(column.values)) if discouraging else None
        return TaintEffects(
            evicted,
            column.has_codes(blocking) if blocking else None,
            None if discouraged is None else discouraged.take(column.cells.read(), mode="clip"),
        )

    def _expired(self, position: int, seconds: dict[int, int], now: datetime) -> Mask:
        moment, never = _micros(now), NOT_REPORTED - 1
        if_added_by = np.full(len(self._lists.values), never)
        if_added_by[list(seconds)] = [max(moment - span * 10**6, never) for span in seconds.values()]
        codes = self._lists.cells.read()
        return self._added.read(str(position), np.arange(len(codes))) <= if_added_by[codes]


def toleration_ends(info: ClusterInfo, tolerations: Sequence[Toleration]) -> datetime | None:
    """When the first `tolerationSeconds` for this cluster's NoExecute taints runs out, which may be in the past.

    None when no taint is tolerated for a limited time.
    """
    index = Tolerations(tolerations)
    ends = [_end(taint, index.find(_id_of(taint))) for taint in info.taints if taint.effect == "NoExecute"]
    return min(filter(None, ends), default=None)


def untolerated_taints(info: ClusterInfo, effect: Effect, tolerations: Sequence[Toleration]) -> list[Taint]:
    """The cluster's taints of this effect that no toleration matches, even for a time."""
    taints = (taint for taint in info.taints if taint.effect == effect)
    return [taint for taint in taints if not any(toleration.tolerates(taint) for toleration in tolerations)]


def is_drained(info: ClusterInfo, tolerations: Sequence[Toleration], now: float) -> bool:
    """Whether a NoExecute taint evicts a placement with these tolerations by now."""
    if untolerated_taints(info, "NoExecute", tolerations):
        return True
    end = toleration_ends(info, tolerations) if info.taints else None
    return end is not None and end.timestamp() <= now


def describe_untolerated(taints: Sequence[Taint], effect: Effect, tolerations: Tolerations, now: datetime) -> str:
    for taint in taints:
        if taint.effect == effect:
            toleration = tolerations.find(_id_of(taint))
            if toleration is None:
                return f"taint {taint} is not tolerated"
            end = _end(taint, toleration)
            if end is not None and (end <= now or end == taint.time_added):
                return f"the toleration of taint {taint} ran out at {time_text(end)}"
    raise AssertionError("every taint is tolerated")


def _end(taint: Taint, toleration: Toleration | None) -> datetime | None:
    if toleration is None or toleration.toleration_seconds is None:
        return None
    added, seconds = taint.time_added or _EPOCH, max(toleration.toleration_seconds, 0)
    return added + timedelta(seconds=seconds) if seconds < (_END_OF_TIME - added).total_seconds() - 1 else None


def _id_of(taint: Taint) -> TaintId:
    return taint.key, taint.value, taint.effect


def _micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def _times_added(taints: Sequence[Taint]) -> dict[str, int]:
    return {
        str(position): _micros(taint.time_added or _EPOCH)
        for position, taint in enumerate(taints)
        if taint.effect == "NoExecute"
    }
