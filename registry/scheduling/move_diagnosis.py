"""Why a placement moved. The engine gives only the outcome, so this checks the clusters concerned again."""

import math
from collections.abc import Iterator

from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.placement.affinity import affinity_rules
from registry.placement.cluster_info import ClusterInfo
from registry.placement.filters import filters_of
from registry.placement.taints import is_drained, untolerated_taints
from registry.scheduling.causes import Cause
from registry.scheduling.records import PLACEMENT, PlacementRecord
from registry.scheduling.references import references_of
from registry.scheduling.reservations import FleetState
from registry.schema.base import abbreviate
from registry.schema.standing import PlacementSpec
from registry.store.events import Detail


def why_it_shrank(
    state: FleetState, old: PlacementRecord, new: PlacementRecord, cluster: str, now: float
) -> Cause | None:
    """None if the cluster could have kept its share, and lost it only because of others."""
    info, rules = state.fleet.get(cluster), new.rules
    if info is None:
        return Cause("the cluster was removed from the registry")
    if info.membership != "Member":
        return Cause("the cluster's membership was revoked")
    if info.cluster_set != old.set_of[cluster]:
        return Cause("the cluster was moved to another cluster set")
    if failed := next((each for each in filters_of(rules) if not each.matches(info)), None):
        return Cause(f"the cluster no longer matches: {failed.describe([info])[0]}")
    if is_drained(info, rules.tolerations, now):
        return Cause(_eviction(info, rules))
    if new.avoided.get(cluster, 0) > old.avoided.get(cluster, 0):
        return Cause(f"its replicas were unschedulable there for {rules.unschedulable_seconds} s")
    seconds = rules.failover.after_seconds if rules.failover else None
    if seconds is not None and info.health in ("Unreachable", "NotReady") and cluster not in new.set_of:
        return Cause(f"failover, as the cluster has been {info.health} for over {seconds} s")
    for rule in rules.spread:
        if rule.is_hard and rule.key not in (info.labels if rule.by else info.claims):
            return Cause(f"the cluster no longer has the {'label' if rule.by else 'claim'} {rule.key} to spread by")
    return _broken_affinity(state, new, info, now)


def _eviction(info: ClusterInfo, rules: PlacementSpec) -> str:
    if untolerated := untolerated_taints(info, "NoExecute", rules.tolerations):
        return f"taint {', '.join(map(str, untolerated))} is not tolerated"
    evicting = [taint for taint in info.taints if taint.effect == "NoExecute"]
    return f"tolerationSeconds ran out for taint {', '.join(map(str, evicting))}"


def _broken_affinity(state: FleetState, record: PlacementRecord, info: ClusterInfo, now: float) -> Cause | None:
    if not (record.rules.affinity or record.rules.anti_affinity):
        return None
    references = references_of(state, record.rules, record.team_sets, now)
    for rule in affinity_rules(state.fleet, record.rules, references):
        place = info.name if rule.term.by is None else info.labels.get(rule.term.by)
        if (place in rule.places) != rule.together:
            field, other = "affinity" if rule.together else "antiAffinity", rule.term.placement
            named = Detail(f"its {field} to {other} rules it out", record.cluster_sets, other.partition("/")[0])
            return Cause(f"its {field} rules it out", named)
    return None


class LatestChanges:
    """What last changed on each cluster that could make it eligible. A new leader starts with none."""

    def __init__(self) -> None:
        self._by_cluster: dict[str, tuple[int, str]] = {}

    def note(self, name: str, old: ClusterRecord | None, new: ClusterRecord | None) -> None:
        if not (old and new):
            self._by_cluster.pop(name, None)
        elif old.described != new.described and (changes := list(_describe_changes(old, new))):
            self._by_cluster[name] = new.revision, abbreviate(changes)

    def after(self, revision: int, cluster: str) -> str | None:
        changed_at, text = self._by_cluster.get(cluster, (0, None))
        return text if changed_at > revision else None


def _describe_changes(old: ClusterRecord, new: ClusterRecord) -> Iterator[str]:
    before, after = old.all_labels, new.all_labels
    if old.membership != "Member" and new.membership == "Member":
        yield "approved"
    if old.health != "Ready" and new.health == "Ready":
        yield "became Ready"
    if old.cluster_set != new.cluster_set:
        yield f"moved to cluster set {new.cluster_set}"
    yield from (f"taint {taint} removed" for taint in old.taints if taint not in new.taints)
    yield from (f"label {key}={value}" for key, value in after.items() if before.get(key) != value)
    yield from (f"label {key} removed" for key in before if key not in after)
    if old.claims != new.claims:
        yield "its claims"
    if (old.kubernetes_version, old.apis) != (new.kubernetes_version, new.apis):
        yield "its version or APIs"


def why_it_grew(tx: Transaction, old: PlacementRecord, cluster: str, latest: LatestChanges | None) -> Cause:
    """For a move that nothing forced off another cluster."""
    record = tx.get(CLUSTER, cluster)
    if record and record.created > old.revision:
        return Cause("the cluster is new")
    if any((other := tx.get(PLACEMENT, key)) and other.decided > old.revision for key in old.rules.placements_named):
        return Cause("a placement that its affinity or antiAffinity names has moved")
    if old.avoided.get(cluster, math.inf) <= tx.now:
        return Cause("the cluster is tried again, after its replicas were unschedulable there")
    text = "the cluster is now eligible" if cluster not in old.set_of else "the cluster can now take more"
    if not old.status.satisfied:
        text = f"it was waiting ({old.status.reason}), and the cluster can now take it"
    change = latest.after(old.revision, cluster) if latest else None
    return Cause(f"{text}; its last change: {change}" if change else text)
