"""Detects when most members go silent together, which points to the registry's network and not to the members."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from registry.fleet.heartbeats import HeartbeatTracker
from registry.fleet.records import ClusterRecord

_QUIET_LEASES = 0.5
"""Less than a lease, so that an outage is detected before the first of the group is marked unreachable."""
_TOGETHER_LEASES = 1.5
"""Members whose last heartbeats are at most this many leases apart went silent together."""


class MassOutageDetector:
    """A snapshot of which of the given clusters are silent, and since when."""

    def __init__(self, heartbeats: HeartbeatTracker, clusters: Iterable[ClusterRecord]) -> None:
        self._window = _TOGETHER_LEASES * heartbeats.lease_seconds
        self._members = 0
        self._silent_since: dict[str, float] = {}
        for cluster in clusters:
            if cluster.source == "Agent" and cluster.membership == "Member":
                self._members += 1
                heard_at = max(heartbeats.seen.get(cluster.name, 0), cluster.heard_at or 0)
                if cluster.condition("Unreachable"):
                    self._silent_since[cluster.name] = cluster.heard_at or 0
                elif heartbeats.silence(heard_at) > _QUIET_LEASES * heartbeats.lease_seconds:
                    self._silent_since[cluster.name] = heard_at
        self._times = sorted(self._silent_since.values())

    def is_shared(self, name: str) -> bool:
        """Whether this member went silent at about the same time as most of the others.

        Members that were lost earlier are not counted, or a few dead ones would make every later loss look like an
        outage.
        """
        if (since := self._silent_since.get(name)) is None:
            return False
        earlier = bisect_left(self._times, since - self._window)
        together = bisect_right(self._times, since + self._window) - earlier
        return together >= 2 and together > (self._members - earlier) / 2

    def any_shared(self) -> bool:
        return any(map(self.is_shared, self._silent_since))
