"""An index of the placements that hold room which a higher priority may take."""

from registry.scheduling.records import PlacementRecord


class PreemptiblePlacements:
    """With a `base`, it holds only a what-if's differences from that."""

    def __init__(self, base: "PreemptiblePlacements | None" = None) -> None:
        self._base = base
        self._by_priority: dict[int, dict[str, PlacementRecord]] = {}
        self._replaced: set[str] = set()

    def replace(self, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        if old and old.is_preemptible:
            if self._base:
                self._replaced.add(old.key)
            self._by_priority.get(old.priority, {}).pop(old.key, None)
            if not self._by_priority.get(old.priority):
                self._by_priority.pop(old.priority, None)
        if new and new.is_preemptible:
            self._by_priority.setdefault(new.priority, {})[new.key] = new

    def any_below(self, priority: int) -> bool:
        return any(each < priority for each in self._by_priority) or bool(self._base and self._base.any_below(priority))

    def below(self, priority: int) -> list[PlacementRecord]:
        """In the order in which they are evicted: lowest priority first, then newest first."""
        found = [record for level, each in self._by_priority.items() if level < priority for record in each.values()]
        if self._base:
            found += [record for record in self._base.below(priority) if record.key not in self._replaced]
        return sorted(found, key=lambda record: (record.priority, -record.created))
