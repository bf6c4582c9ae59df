"""The `placement` of a propagation policy."""

from dataclasses import dataclass

from registry.cli.conversion.drafts import Spec, compact
from registry.cli.conversion.fields import Fields
from registry.cli.conversion.selection import (
    add_toleration,
    both,
    close_if_unread,
    note_other_choice,
    read_expression,
    read_selector,
    read_toleration,
)
from registry.schema.names import REGION_LABEL, ZONE_LABEL
from registry.schema.taints import NOT_READY_TAINT, UNREACHABLE_TAINT

FIELD_LABELS = {"provider": "provider", "region": REGION_LABEL, "zone": ZONE_LABEL}

_HEALTH_TAINTS = {"cluster.karmada.io/not-ready": NOT_READY_TAINT, "cluster.karmada.io/unreachable": UNREACHABLE_TAINT}


@dataclass
class Rules:
    clusters: Spec
    """Which clusters are chosen."""
    division: Spec
    """How replicas are divided among them. It is empty when each gets them all."""


def read_rules(fields: Fields) -> Rules:
    spec = read_affinity(fields.child("clusterAffinity"))
    if groups := fields.children("clusterAffinities"):
        if spec:
            raise fields.error("clusterAffinities", "cannot be given with clusterAffinity")
        spec = _tiers(groups)
    _add_tolerations(fields, spec)
    division = _division(fields.child("replicaScheduling")) if fields.has("replicaScheduling") else {}
    if "weights" in division:
        fields.drop_unless("spreadConstraints", None, "Karmada too ignores them under static weights")
        if not division["weights"]:
            spec["clusters"], division = [], {"division": "Capacity"}
    else:
        _add_spread(fields, spec)
    if fields.has("workloadAffinity"):
        fields.drop("workloadAffinity", "name placements in affinity or antiAffinity, then take out `clusters: []`")
        spec["clusters"] = []
    close_if_unread(fields, spec)
    return Rules(spec, division)


def read_affinity(fields: Fields) -> Spec:
    expressions = []
    for each in fields.child("fieldSelector").children("matchExpressions"):
        label = FIELD_LABELS[each.choice("key", *FIELD_LABELS)]
        expressions.append(read_expression(each) | {"key": label})
        each.note("key", f"it reads the label {label} here; give that to every cluster")
    selector = both(read_selector(fields), compact(matchExpressions=expressions))
    return compact(
        clusters=fields.texts("clusterNames"), excludeClusters=fields.texts("exclude"), labelSelector=selector
    )


def named_clusters(affinity: Spec) -> Spec | None:
    """The same clusters without `excludeClusters`, if they can be given so."""
    rest = dict(affinity)
    excluded = rest.pop("excludeClusters", ())
    if "clusters" in rest:
        return rest | {"clusters": [name for name in rest["clusters"] if name not in excluded]}
    return None if excluded else rest


def _tiers(groups: list[Fields]) -> Spec:
    first, *later = [each for group in groups for each in (group, *group.children("overflowAffinities"))]
    first.skip("affinityName")
    spec = read_affinity(first)
    for each in later:
        each.skip("affinityName")
        affinity = read_affinity(each)
        if (spec.keys() | affinity.keys()) & {"clusters", "excludeClusters"}:
            each.drop(None, "fallbacks select by label only; label the clusters of each group to use them")
            continue
        spec.setdefault("fallbacks", []).append(affinity.get("labelSelector", {}))
        if "overflowAffinities" not in each.path:
            each.note(None, "as a fallback it takes what earlier groups cannot hold, so both may be in use at once")
    return spec


def _add_tolerations(fields: Fields, spec: Spec) -> None:
    delays = []
    for each in fields.children("clusterTolerations"):
        toleration, delay = read_toleration(each, each.text("effect")), each.get("tolerationSeconds", int)
        health = _HEALTH_TAINTS.get(toleration.get("key", ""))
        if not health:
            add_toleration(spec, each, toleration | ({} if delay is None else {"tolerationSeconds": delay}))
        elif toleration.get("effect") != "NoExecute":
            add_toleration(spec, each, toleration | {"key": health})
        elif delay is not None:  # Without a limit the workload stays, as it does here by default.
            delays.append(max(delay, 0))
            each.note("tolerationSeconds", "the least became failover.afterSeconds, which needs no feature gate")
    if delays:
        spec["failover"] = {"afterSeconds": min(delays)}


def _division(fields: Fields) -> Spec:
    if fields.choice("replicaSchedulingType", "Divided", "Duplicated") == "Duplicated":
        for key in ("replicaDivisionPreference", "weightPreference"):
            fields.drop_unless(key, None, "it does nothing under Duplicated")
        return {}
    if fields.choice("replicaDivisionPreference", "Weighted", "Aggregated") == "Aggregated":
        fields.drop_unless("weightPreference", None, "it does nothing under Aggregated")
        note_other_choice(fields, "replicaDivisionPreference")
        return {"division": "Packed"}
    preference = fields.child("weightPreference")
    if preference.choice("dynamicWeight", "", "AvailableReplicas"):
        preference.drop_unless("staticWeightList", None, "it does nothing beside dynamicWeight")
        preference.note("dynamicWeight", "the shares are worked out anew, so replicas may move; `weights` can fix them")
        return {"division": "Capacity"}
    if not (entries := preference.children("staticWeightList")):
        return {"weights": [{"labelSelector": {}, "weight": 1}]}
    preference.note("staticWeightList", "if no eligible cluster has a weight, none is chosen; Karmada would use all")
    weights = []
    for each in entries:
        clusters, weight = named_clusters(read_affinity(each.child("targetCluster"))), each.number("weight", 0)
        if clusters is None or len(clusters) > 1:
            each.drop(None, "a weight is for names or for a selector, not both; its clusters get none from it")
        else:
            weights.append((clusters or {"labelSelector": {}}) | {"weight": weight})
    # Karmada takes a cluster's greatest weight, and the registry its first.
    return {"weights": sorted(weights, key=lambda each: -each["weight"])}


def _add_spread(fields: Fields, spec: Spec) -> None:
    regions = None
    for each in fields.children("spreadConstraints"):
        label, by = each.text("spreadByLabel"), each.choice("spreadByField", "cluster", *FIELD_LABELS)
        least, most = each.number("minGroups", 0) or 1, each.number("maxGroups", 0)
        if not most:
            each.note("maxGroups", "left unset, it is no limit here, which may be more clusters than Karmada chose")
        if by == "cluster" and not label:
            spec |= compact(minClusters=least, maxClusters=most)
            continue
        label = label or FIELD_LABELS[by]
        spec.setdefault("spread", []).append(compact(by=label, minGroups=least, maxGroups=most))
        each.note(None, f"it groups by the label {label} here, and is always enforced")
        regions = most if by == "region" else regions
    if regions and "maxClusters" not in spec:
        # Without a bound on clusters, Karmada takes one in each region.
        spec["maxClusters"] = regions
        next(each for each in spec["spread"] if each["by"] == REGION_LABEL)["maxSkew"] = 0
        fields.note(
            "spreadConstraints", f"with fewer than {regions} regions, one may get several clusters, not just one"
        )
    if "maxClusters" in spec or "spread" in spec:
        note_other_choice(fields, "spreadConstraints")
