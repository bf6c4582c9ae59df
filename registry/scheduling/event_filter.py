"""Decides which placements to reconcile when a cluster changes, like kube-scheduler's queueing hints.

Reconciling every placement after every report would not scale. Instead, `changed_dependencies` turns a change into a
set of names such as `labels:env`, and `placement/inputs.py` gives the set that a placement's rules depend on.

- A placement that uses the cluster is reconciled if the two sets overlap: see `affects_placement_on_it`.
- Any other placement is considered only if it `watches_other_clusters`, and then by `ClusterChanges.affects`.

Room is handled apart, because it changes with nearly every report. Less room moves nothing, and more room matters only
to a placement that wants more. A needless reconcile is harmless, so every doubt is resolved in favour of one.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

import numpy as np

from registry.fleet.cluster_index import cluster_info_of
from registry.fleet.records import ClusterRecord
from registry.placement.capacity.demand import demand_of_query
from registry.placement.capacity.fit import room_for
from registry.placement.cluster_info import ClusterInfo
from registry.placement.filters import admits, key_of
from registry.placement.index.columns import FleetReader
from registry.placement.inputs import ATTRIBUTES_READ, COMMON_DEPENDENCIES, NO_EXECUTE_TAINTS, ROOM, dependencies_of
from registry.scheduling.records import PlacementRecord
from registry.schema.quantities import parse_resources
from registry.schema.standing import PlacementSpec

_MAX_CHECKED_CLUSTERS = 16
"""Past this many clusters, reconciling a placement is cheaper than checking each against its filters."""

# Records are compared directly, since building a `ClusterInfo` parses every quantity. Most attributes have the same
# name in both.
_NAME_IN_RECORD = {"labels": "all_labels", "taints": "all_taints", "elastic": "effective_elastic"}
_COMPARED = {name: attrgetter(_NAME_IN_RECORD.get(name, name)) for name in ATTRIBUTES_READ.difference(ROOM.attributes)}
_room_details = attrgetter(
    "usage", *(_NAME_IN_RECORD.get(name, name) for name in ROOM.attributes if name != "available")
)


def changed_dependencies(old: ClusterRecord | None, new: ClusterRecord | None) -> set[str]:
    """The attributes that differ, and for a mapping also its keys that differ. Room is left out."""
    if old is None or new is None:
        return {"membership"}
    changed = set()
    for attribute, read in _COMPARED.items():
        before, after = read(old), read(new)
        if before != after:
            changed.add(attribute)
            if isinstance(before, Mapping):
                changed.update(key_of(attribute, key) for key in {*before, *after} if before.get(key) != after.get(key))
    if "taints" in changed and _no_execute_taints(old) != _no_execute_taints(new):
        changed.add(NO_EXECUTE_TAINTS)
    return changed


def affects_placement_on_it(record: PlacementRecord, changed: set[str]) -> bool:
    """Whether these changes to a cluster matter to a placement that has a decision for it."""
    # Poor health is a NoSchedule taint, which evicts nothing. So an outage reconciles only the placements that have
    # asked for failover or are already waiting.
    reacts_to_any_taint = record.rules.failover is not None or record.waiting_since is not None
    return (reacts_to_any_taint and "taints" in changed) or _depends_on_any(record.rules, changed)


def watches_other_clusters(record: PlacementRecord) -> bool:
    """Whether a cluster that it does not use can matter. `maxSkew` counts unused groups, so one can break that too."""
    return _wants_more(record) or any(rule.is_hard and rule.max_skew is not None for rule in record.rules.spread)


class ClusterChanges:
    """A batch of cluster changes and released reservations, for the placements that watch other clusters."""

    def __init__(
        self,
        columns: FleetReader,
        changes: Iterable[tuple[ClusterRecord | None, ClusterRecord | None]],
        released: set[str],
    ) -> None:
        self._columns = columns
        self._changed: set[str] = set()
        self._with_more_room = set(released)
        versions: list[ClusterRecord] = []
        for old, new in changes:
            if changed := changed_dependencies(old, new):
                self._changed |= changed
                versions += filter(None, (old, new))
            if old and new and _may_have_more_room(old, new):
                self._with_more_room.add(new.name)
        self.clusters = self._with_more_room | {each.name for each in versions}
        """All those whose change may matter."""
        self._versions = list(map(cluster_info_of, versions)) if len(versions) <= _MAX_CHECKED_CLUSTERS else None
        """The changed clusters, each before and after. None if there are too many to check."""

    def __bool__(self) -> bool:
        return bool(self._changed or self._with_more_room)

    def affects(self, record: PlacementRecord) -> bool:
        relevant = self._changed and ("taints" in self._changed or _depends_on_any(record.rules, self._changed))
        if relevant and (self._versions is None or _admits_another(record, self._versions)):
            return True
        return bool(self._with_more_room) and _wants_more(record) and self._has_room(record)

    def _has_room(self, record: PlacementRecord) -> bool:
        demand = demand_of_query(record.rules, record.namespace)
        if not demand.is_checked:
            return False
        used = record.set_of.keys()
        if record.waiting_since is not None and not self._with_more_room.isdisjoint(used):
            return True  # Its share there counts towards its room, so even a small gain can be enough.
        rules = record.rules
        rows = np.array(self._columns.rows_of(self._with_more_room - used), np.intp)
        needed = (rules.replicas or 1) if rules.division == "Duplicate" else 1
        rows = rows[room_for(self._columns, rows, demand, grow=True) >= needed]
        return len(rows) > _MAX_CHECKED_CLUSTERS or _admits_another(record, self._columns.infos_of(rows))


def _no_execute_taints(cluster: ClusterRecord) -> list[object]:
    return [taint for taint in cluster.taints if taint.effect == "NoExecute"]


def _may_have_more_room(old: ClusterRecord, new: ClusterRecord) -> bool:
    if _room_details(old) != _room_details(new):
        return True
    before = parse_resources(old.available)
    # A cluster that stops reporting `pods` stops being limited by them.
    return before.keys() != new.available.keys() or any(
        amount > before[name] for name, amount in parse_resources(new.available).items()
    )


def _depends_on_any(rules: PlacementSpec, changed: set[str]) -> bool:
    return not (changed.isdisjoint(COMMON_DEPENDENCIES) and changed.isdisjoint(dependencies_of(rules)))


def _wants_more(record: PlacementRecord) -> bool:
    """Whether it would take more room or another cluster: it waits, or puts a copy on each cluster that it can."""
    if record.waiting_since is not None:
        return True
    rules = record.rules
    if rules.replicas == 0 or rules.division == "Packed" or (rules.replicas and rules.division != "Duplicate"):
        return False
    return rules.max_clusters is None or len(record.status.decisions) < rules.max_clusters


def _admits_another(record: PlacementRecord, clusters: Sequence[ClusterInfo]) -> bool:
    others = (cluster for cluster in clusters if cluster.name not in record.set_of)
    return any(admits(cluster, record.rules, visible_sets=record.cluster_sets) for cluster in others)
