"""Whether a member went silent alone, or together with most of its set, which is more likely the registry's fault."""

from bisect import bisect_left, bisect_right

from registry.membership.core import Core

_QUIET_LEASES = 0.5
_TOGETHER_LEASES = 1.5
"""So of two that went silent together, the second is quiet by the time that the first would expire."""


class Silences:
    """Of one set, at one moment. Making it visits every member of the fleet."""

    def __init__(self, core: Core, cluster_set: str) -> None:
        presence = core.presence
        self._window = _TOGETHER_LEASES * presence.lease_seconds
        self._members = 0
        self._silent_since: dict[str, float] = {}
        for name, cluster in core.directory.clusters.items():
            if (cluster.source, cluster.membership, cluster.cluster_set) == ("Agent", "Member", cluster_set):
                self._members += 1
                heard_at = max(presence.seen.get(name, 0), cluster.heard_at or 0)
                if cluster.condition("Unreachable"):
                    self._silent_since[name] = cluster.heard_at or 0
                elif presence.silence(heard_at) > _QUIET_LEASES * presence.lease_seconds:
                    self._silent_since[name] = heard_at
        self._times = sorted(self._silent_since.values())

    def is_shared(self, name: str) -> bool:
        """Members that were lost earlier count for neither side, or a few dead ones would stop expiry for good."""
        if (since := self._silent_since.get(name)) is None:
            return False
        earlier = bisect_left(self._times, since - self._window)
        together = bisect_right(self._times, since + self._window) - earlier
        return together >= 2 and together > (self._members - earlier) / 2
