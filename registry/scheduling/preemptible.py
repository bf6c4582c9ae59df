"""An index of the placements and job pools that hold room which a higher priority may take."""

from collections import Counter

from registry.scheduling.job_shares import JobPoolHooks, JobShares, holder_id
from registry.scheduling.records import PlacementRecord


class PreemptiblePlacements:
    """With a `base`, it holds only a what-if's differences from that."""

    def __init__(self, base: "PreemptiblePlacements | None" = None) -> None:
        self._base = base
        self._by_priority: dict[int, dict[str, PlacementRecord]] = {}
        self._replaced: set[str] = set()
        self._expressions: Counter[tuple[int, str]] = Counter()
        """How many of them have each priority and expression."""
        self.job_pools: JobPoolHooks | None = None
        """Set on the live index only."""

    def replace(self, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        if isinstance(new, JobShares) and new.before:
            self._replaced.add(new.uid)
            self._by_priority.setdefault(new.priority, {})[new.uid] = new
        if old and old.is_preemptible:
            if self._base:
                self._replaced.add(old.key)
            self._by_priority.get(old.priority, {}).pop(old.key, None)
            if not self._by_priority.get(old.priority):
                self._by_priority.pop(old.priority, None)
            if expression := old.spec.root.get("expression"):
                self._expressions -= Counter([(old.priority, expression)])
        if new and new.is_preemptible:
            self._by_priority.setdefault(new.priority, {})[new.key] = new
            if expression := new.spec.root.get("expression"):
                self._expressions[new.priority, expression] += 1

    def any_below(self, priority: int) -> bool:
        return (
            any(each < priority for each in self._by_priority)
            or bool(self._base and self._base.any_below(priority))
            or bool(self.job_pools and self.job_pools.any_preemptible_below(priority))
        )

    def below(self, priority: int) -> list[PlacementRecord]:
        """In the order in which they are evicted: lowest priority first, then newest first."""
        found = [record for level, each in self._by_priority.items() if level < priority for record in each.values()]
        if self._base:
            found += [record for record in self._base.below(priority) if holder_id(record) not in self._replaced]
        if self.job_pools:
            found += self.job_pools.preemptible_below(priority)
        return sorted(found, key=lambda record: (record.priority, -record.created))

    def expressions_below(self, priority: int) -> list[str]:
        """Those of the placements that `below` returns, lowest priority first."""
        own = [expression for level, expression in sorted(self._expressions) if level < priority]
        return list(dict.fromkeys([*own, *(self._base.expressions_below(priority) if self._base else ())]))
