"""The health of one work's objects over time: how long each has been unavailable, and when to look again."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from claims_agent.kube.api import KubeApi, Object
from claims_agent.work.applied_work import AppliedResource, ObjectKey
from claims_agent.work.health.inspector import Inspector
from claims_agent.work.health.kinds import Health
from registry.schema.work_feedback import ReadyWhen

DEGRADED_AFTER_SECONDS = 600
"""An object that has been unavailable for this long is degraded, whatever its controller says."""

_FIRST_RECHECK_SECONDS = 2.0
_LAST_RECHECK_SECONDS = 15.0
_CLEANED_UP = Health(True, "it finished and was cleaned up", finished=True)


class HealthTracker:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.latest: dict[ObjectKey, Health] = {}
        self._clock = clock
        self._unavailable_since: dict[ObjectKey, float] = {}

    def assess(
        self, kube: KubeApi, entry: AppliedResource, live: Object | None, rule: ReadyWhen | None = None
    ) -> Health:
        """`live` is None for a Job that its time to live has deleted."""
        key, now = entry.key, self._clock()
        before = self.latest.get(key)
        if live is None:
            failure = before.failure if before else None
            health = Health(False, "it is gone", failure) if failure else _CLEANED_UP
        else:
            was_available = bool(before and before.available)
            health = Inspector(kube, time.time()).inspect(live, was_available=was_available, rule=rule)
        self.latest[key] = health
        if health.available:
            self._unavailable_since.pop(key, None)
        elif now - self._unavailable_since.setdefault(key, now) >= DEGRADED_AFTER_SECONDS and not health.failure:
            failure = f"it has not been available for over {DEGRADED_AFTER_SECONDS} s: {health.message}"
            return replace(health, failure=failure.removesuffix(": "))
        return health

    def remember_end(self, entry: AppliedResource, failure: str | None) -> None:
        """For a Job that is gone, whose end this tracker may not have seen."""
        self.latest[entry.key] = Health(failure is None, failure=failure)

    def forget(self, entry: AppliedResource) -> None:
        """For an object that could not be applied, whose health is therefore unknown."""
        self.latest.pop(entry.key, None)
        self._unavailable_since.pop(entry.key, None)

    def recheck_seconds(self) -> float:
        """How soon to look again. Pods are not watched, so what is unavailable is polled, ever less often."""
        if not self._unavailable_since:
            return math.inf
        waited = self._clock() - max(self._unavailable_since.values())
        return min(max(_FIRST_RECHECK_SECONDS, waited / 10), _LAST_RECHECK_SECONDS)
