"""Why a placement moved. The engine gives only the outcome, so this checks the clusters concerned again."""

from registry.fleet.records import CLUSTER
from registry.fleet.transaction import Transaction
from registry.placement.affinity import affinity_rules
from registry.placement.cluster_info import ClusterInfo
from registry.placement.filters import filters_of
from registry.scheduling.causes import Cause
from registry.scheduling.reconciler import is_drained
from registry.scheduling.records import PlacementRecord
from registry.scheduling.references import references_of
from registry.scheduling.reservations import FleetState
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
    evicting = [taint for taint in info.taints if taint.effect == "NoExecute"]
    if untolerated := [each for each in evicting if not any(one.tolerates(each) for one in rules.tolerations)]:
        return f"taint {', '.join(map(str, untolerated))} is not tolerated"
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


def why_it_grew(tx: Transaction, old: PlacementRecord, cluster: str) -> Cause:
    """For a move that nothing forced off another cluster."""
    record = tx.get(CLUSTER, cluster)
    if record and record.created > old.revision:
        return Cause("the cluster is new")
    if not old.status.satisfied:
        return Cause(f"it was waiting ({old.status.reason}), and the cluster can now take it")
    return Cause("the cluster is now eligible")
