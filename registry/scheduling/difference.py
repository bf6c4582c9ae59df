"""Which decisions differ between two versions of a large placement.

A stored version notes its difference from the one before. Storage, indexes and the work controller read that note, so
that none of them has to look at every decision.
"""

from collections.abc import Mapping, Sequence

from registry.schema.base import Model
from registry.schema.placement import Decision

LARGE = 100
"""From this many decisions, a placement keeps their order, and a small change to it is stored as a patch."""


class Difference(Model):
    since: int
    """The revision of the earlier version."""
    removed: dict[str, int]
    """The positions in the earlier version of the decisions that were removed or replaced, by cluster."""
    inserted: dict[str, int]
    """The positions in this version of those that were added or that replaced them."""
    number: int = 0
    """Which patch this is since the record was last stored whole. At 0 it is stored whole again."""

    @property
    def clusters(self) -> set[str]:
        return {*self.removed, *self.inserted}

    @property
    def size(self) -> int:
        return len(self.removed) + len(self.inserted)


def compare(
    since: int, old: Sequence[Decision], new: Sequence[Decision], old_sets: Mapping[str, str], sets: Mapping[str, str]
) -> Difference | None:
    """None if the decisions that are the same in both have changed their order."""
    earlier = {each.cluster: each for each in old}
    same = [name for each in new if earlier.get(name := each.cluster) == each and old_sets.get(name) == sets.get(name)]
    kept = set(same)
    if same != [name for name in earlier if name in kept]:
        return None
    removed, inserted = (
        {each.cluster: n for n, each in enumerate(side) if each.cluster not in kept} for side in (old, new)
    )
    return Difference(since=since, removed=removed, inserted=inserted)


def in_order_of(old: Sequence[Decision], new: Sequence[Decision]) -> list[Decision]:
    """The new decisions: first those on the old clusters, in the old order, and then the others by name."""
    remaining = {each.cluster: each for each in new}
    kept = [remaining.pop(each.cluster) for each in old if each.cluster in remaining]
    return kept + [remaining[name] for name in sorted(remaining)]
