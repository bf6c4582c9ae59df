"""Which standing placements follow which, through `affinity` and `antiAffinity`.

The relation has no cycle, so a move settles: each placement is decided after those that it names.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from registry.fleet.records import CLUSTER
from registry.fleet.view import Change, Table
from registry.scheduling.records import PLACEMENT, PlacementRecord
from registry.schema.errors import Invalid
from registry.schema.placement import MAX_AFFINITY_CHAIN, PlacementRules


class Affinities:
    def __init__(self, table: Table[PlacementRecord], by_cluster: Mapping[str, set[str]]) -> None:
        self._table = table
        self._by_cluster = by_cluster
        self._followers = table.group_by(_named_by)

    def followers_of(self, key: str) -> Iterable[str]:
        """The placements to reconcile when this one's clusters change, or it is created or deleted."""
        return self._followers.get(key, ())

    def followers_on(self, cluster: str) -> set[str]:
        """The followers of the placements on a cluster. Its labels decide which groups those are in."""
        followed = self._followers.keys() & self._by_cluster.get(cluster, set()) if self._followers else ()
        return {follower for key in followed for follower in self._followers[key]}

    def affected_by(self, change: Change[Any]) -> Iterable[str]:
        """The followers to reconcile after a change of any kind."""
        old, new = change.old, change.new
        if change.kind is PLACEMENT and (not (old and new) or _followed_part(old) != _followed_part(new)):
            return self.followers_of(change.key)
        if change.kind is CLUSTER and self._followers and not (old and new and old.all_labels == new.all_labels):
            return self.followers_on(change.key)
        return ()

    def followed_by(self, key: str) -> list[str]:
        """What this placement follows, directly or not. Each comes after those that it follows itself."""
        levels = self._levels(self._named(key), upwards=True)
        return list(dict.fromkeys(each for level in reversed(levels) for each in sorted(level)))

    def check(self, key: str, rules: PlacementRules) -> None:
        """Refuse a cycle or a long chain. Messages name only what the rules do: the rest may be another team's."""
        for other in rules.placements_named:
            above = self._levels({other}, upwards=True)
            if any(key in level for level in above):
                through = "itself" if other == key else f"{other}, which already follows {key}"
                raise Invalid(f"a placement cannot have affinity or antiAffinity to {through}", code="AffinityCycle")
            if len(above) + len(self._levels({key}, upwards=False)) > MAX_AFFINITY_CHAIN:
                raise Invalid(f"following {other} would make a chain of more than {MAX_AFFINITY_CHAIN} placements")

    def _named(self, key: str) -> set[str]:
        record = self._table.get(key)
        return set(_named_by(record)) if record else set()

    def _levels(self, start: set[str], *, upwards: bool) -> list[set[str]]:
        """`start`, then what those name (or what names those), and so on."""
        levels: list[set[str]] = []
        while start and len(levels) <= MAX_AFFINITY_CHAIN:
            levels.append(start)
            start = {each for key in start for each in (self._named(key) if upwards else self.followers_of(key))}
        return levels


def _followed_part(record: PlacementRecord) -> tuple[object, ...]:
    """All that a follower reads of a placement."""
    return record.set_of, record.cluster_sets


def _named_by(record: PlacementRecord) -> list[str]:
    # Every process indexes every record, so the rules are parsed only where they name a placement.
    spec = record.spec.root
    return record.rules.placements_named if spec.get("affinity") or spec.get("antiAffinity") else []
