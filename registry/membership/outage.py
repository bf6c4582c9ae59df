"""Whether members went silent alone or together with most of the others, which is more likely the registry's fault."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from registry.fleet.heartbeats import HeartbeatTracker
from registry.fleet.records import ClusterRecord

_QUIET_LEASES = 0.5
"""Less than a lease, so that a shared silence is known before the first of the group is marked unreachable."""
_TOGETHER_LEASES = 1.5
"""So of two that went silent together, the second is quiet by the time that the first would expire."""


class MassOutageDetector:
    """Among some clusters, at one moment."""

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
        """Members that were lost earlier count for neither side, or a few dead ones would excuse every later loss."""
        if (since := self._silent_since.get(name)) is None:
            return False
        earlier = bisect_left(self._times, since - self._window)
        together = bisect_right(self._times, since + self._window) - earlier
        return together >= 2 and together > (self._members - earlier) / 2

    def any_shared(self) -> bool:
        return any(map(self.is_shared, self._silent_since))
