"""The order in which placements are reconciled. Previews use it too, so that they foresee what the controller does."""

from collections.abc import Collection, Mapping

from registry.fleet.workqueue import Priority, PriorityQueue
from registry.scheduling import event_filter
from registry.scheduling.affinities import Affinities
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState

DISPLACED, WAITING, GROWING, ROUTINE = range(4)
"""Urgency, highest first: a cluster in use changed; it waits for room; another cluster changed; a resync."""
_BEFORE_ANY_PRIORITY = -(2**31)


def queue_order(record: PlacementRecord, urgency: int) -> Priority:
    """Higher `priority` comes first. Within one, displaced placements do, and then those that have waited longest."""
    if urgency == GROWING and record.spec.root.get("addon"):
        # Works wait for a new cluster's add-ons only once those have chosen it. One that takes no room harms nobody.
        return (-record.priority if record.rules.reserves else _BEFORE_ANY_PRIORITY), DISPLACED, 0
    if record.waiting_since is None:
        return -record.priority, urgency, record.edited
    return -record.priority, min(urgency, WAITING), record.waiting_since


class FollowersLastQueue(PriorityQueue):
    """A placement's turn goes first to any that it follows, so it is not decided against where those used to be."""

    def __init__(self, affinities: Affinities) -> None:
        super().__init__()
        self._affinities = affinities

    def pop(self) -> str:
        _, first = self._order[0]
        key = next((key for key in self._affinities.followed_by(first) if key in self._priorities), first)
        self._order.remove((self._priorities.pop(key), key))
        return key


def outranking(
    queue: PriorityQueue, waiting_by_priority: Mapping[str, set[str]], state: FleetState, released: Collection[str]
) -> list[PlacementRecord]:
    """The waiting placements that could use the room just freed on these clusters, and outrank a queued one.

    They must be queued at once. The batched check would come too late, after the lower priority has taken the room.
    """
    if not (queue and released):
        return []
    lowest = -queue.last_priority[0]
    keys = [key for priority, keys in waiting_by_priority.items() if int(priority) > lowest for key in keys]
    changes = event_filter.ClusterChanges(state.fleet, [], set(released))
    return [record for record in map(state.placement, keys) if record and changes.affects(record)]
