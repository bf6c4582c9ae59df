"""Which changes of a cluster can matter to which placements.

A change is a set of topics, and so is what a placement's rules read. Capacity is not a topic: less of it moves
nothing, and more of it matters only to a placement that is short of it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from registry.fleet.cluster_index import cluster_info_of
from registry.fleet.records import ClusterRecord
from registry.placement.cluster_info import ClusterInfo
from registry.placement.engine import admits
from registry.placement.index.columns import FleetColumns
from registry.scheduling.records import PlacementRecord
from registry.schema.placement import Alternative
from registry.schema.quantities import parse_resources
from registry.schema.selectors import StructuredSelector, requirements_of
from registry.schema.standing import PlacementSpec

_STANDING = "standing"
"""Existence, membership, cluster set and NoExecute taints, which can remove any placement."""
_TAINTS = "taints"
"""Health included. The milder ones remove nothing, so a silent fleet recomputes only what has asked for failover."""
_JUDGED_SINGLY = 16
"""Past this many clusters, recomputing a placement is cheaper than asking about each."""


class ClusterChanges:
    """Changes to some clusters, for placements that do not hold them."""

    def __init__(
        self,
        columns: FleetColumns,
        changes: Iterable[tuple[ClusterRecord | None, ClusterRecord | None]],
        released: set[str],
    ) -> None:
        self._columns = columns
        self._topics: set[str] = set()
        self._roomier = set(released)
        sides: list[ClusterRecord] = []
        for old, new in changes:
            if topics := topics_changed(old, new):
                self._topics |= topics
                sides += filter(None, (old, new))
            if old and new and _may_have_more_room(old, new):
                self._roomier.add(new.name)
        self._sides = list(map(cluster_info_of, sides)) if len(sides) <= _JUDGED_SINGLY else None

    def __bool__(self) -> bool:
        return bool(self._topics or self._roomier)

    def concerns(self, record: PlacementRecord) -> bool:
        noticed = self._topics and (_TAINTS in self._topics or _reads_any(record.rules, self._topics))
        if noticed and (self._sides is None or _admits_another(record, self._sides)):
            return True
        return bool(self._roomier and record.rules.requests) and _wants_more(record) and self._has_room_for(record)

    def _has_room_for(self, record: PlacementRecord) -> bool:
        held = record.set_of.keys()
        if record.waiting_since is not None and not self._roomier.isdisjoint(held):
            return True  # What it has there counts towards its room.
        rules = record.rules
        rows = np.array(self._columns.rows_of(self._roomier - held), np.intp)
        needed = (rules.replicas or 1) if rules.division == "Duplicate" else 1
        rows = rows[self._columns.room.fit(rows, parse_resources(rules.requests)) >= needed]
        return len(rows) > _JUDGED_SINGLY or _admits_another(
            record, [self._columns.facts[row] for row in rows.tolist()]
        )


def topics_changed(old: ClusterRecord | None, new: ClusterRecord | None) -> set[str]:
    if old is None or new is None:
        return {_STANDING}
    topics = {
        *_keys_changed("labels", old.all_labels, new.all_labels),
        *_keys_changed("claims", old.claims, new.claims),
    }
    if _standing(old) != _standing(new):
        topics.add(_STANDING)
    if old.all_taints != new.all_taints:
        topics.add(_TAINTS)
    topics.update(
        field for field in ("kubernetes_version", "apis", "endpoint") if getattr(old, field) != getattr(new, field)
    )
    return topics


def _standing(cluster: ClusterRecord) -> tuple[object, ...]:
    return cluster.membership, cluster.cluster_set, [taint for taint in cluster.taints if taint.effect == "NoExecute"]


def _may_have_more_room(old: ClusterRecord, new: ClusterRecord) -> bool:
    if old.node_room != new.node_room or old.usage != new.usage:
        return True
    before = parse_resources(old.available)
    # A cluster that stops reporting `pods` stops being limited by them.
    return before.keys() != new.available.keys() or any(
        amount > before[name] for name, amount in parse_resources(new.available).items()
    )


def concerns_holder(record: PlacementRecord, topics: set[str]) -> bool:
    """Whether these changes to a cluster matter to a placement that holds it."""
    minds_taints = record.rules.failover is not None or record.waiting_since is not None
    return (minds_taints and _TAINTS in topics) or _reads_any(record.rules, topics)


def _reads_any(rules: PlacementSpec, topics: set[str]) -> bool:
    return _STANDING in topics or not topics.isdisjoint(_topics_read(rules))


def _topics_read(rules: PlacementSpec) -> set[str]:
    """Preferences are left out: they choose among clusters, but never move a share or make a placement possible."""
    pairs: list[PlacementSpec | Alternative] = [rules, *rules.any_of]
    label_selectors = [*(each.label_selector for each in (*pairs, *rules.weights)), *rules.fallbacks]
    topics: set[str] = set(rules.include)
    topics.update(_keys_read("labels", label_selectors), _keys_read("claims", [each.claim_selector for each in pairs]))
    topics.update(f"{'labels' if rule.by else 'claims'}:{rule.key}" for rule in rules.spread)
    if rules.kubernetes_version is not None:
        topics.add("kubernetes_version")
    if rules.required_apis:
        topics.add("apis")
    return topics


def _wants_more(record: PlacementRecord) -> bool:
    """Whether it would take more room or another cluster: it waits, or puts a copy on each cluster that it can."""
    if record.waiting_since is not None:
        return True
    rules = record.rules
    if rules.replicas == 0 or rules.division == "Packed" or (rules.replicas and rules.division != "Duplicate"):
        return False
    return rules.max_clusters is None or len(record.status.decisions) < rules.max_clusters


def looks_beyond_its_clusters(record: PlacementRecord) -> bool:
    """A skew counts the groups that are not used, so a cluster elsewhere can break it."""
    return _wants_more(record) or any(rule.is_hard and rule.max_skew is not None for rule in record.rules.spread)


def _admits_another(record: PlacementRecord, clusters: Sequence[ClusterInfo]) -> bool:
    others = (facts for facts in clusters if facts.name not in record.set_of)
    return any(admits(facts, record.rules, visible_sets=record.cluster_sets) for facts in others)


def _keys_changed(field: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    if old != new:
        yield field
        yield from (f"{field}:{key}" for key, _ in old.items() ^ new.items())


def _keys_read(field: str, selectors: list[str | StructuredSelector | None]) -> Iterator[str]:
    return (f"{field}:{term.key}" for selector in selectors for term in requirements_of(selector))
