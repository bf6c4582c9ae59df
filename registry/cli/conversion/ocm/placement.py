"""A Placement, with the cluster sets that are bound to its namespace."""

import re
from collections.abc import Mapping

from registry.cli.conversion.drafts import Spec, dns_label
from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.selection import (
    Term,
    add_toleration,
    any_of,
    both,
    close_if_unread,
    read_selector,
    read_toleration,
    up_to,
)
from registry.cli.inventories import OCM_EFFECTS, OCM_SET_LABEL
from registry.placement.expressions.program import compile_expression
from registry.schema.errors import ApiError
from registry.schema.taints import NOT_READY_TAINT, UNREACHABLE_TAINT

_HEALTH_TAINTS = {
    "cluster.open-cluster-management.io/unreachable": UNREACHABLE_TAINT,
    "cluster.open-cluster-management.io/unavailable": NOT_READY_TAINT,
}
_RESOURCES = {"ResourceAllocatableCPU": "cpu", "ResourceAllocatableMemory": "memory"}
_CEL_FIELDS = {"metadata.labels": "labels", "metadata.name": "name", "status.version.kubernetes": "kubernetesVersion"}
_CEL_TEXT_OR_FIELD = re.compile(rf""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|managedCluster\.({"|".join(_CEL_FIELDS)})\b""")


def placement_spec(placement: Original, sets: Mapping[str, Spec | None], bound: list[str]) -> Spec:
    """`sets` has each known set's label selector, or None for an exclusive set."""
    fields = placement.spec
    spec, set_selectors = _cluster_sets(fields, sets, bound)
    predicates = [_term(each.child("requiredClusterSelector")) for each in fields.children("predicates")]
    terms = [term for term in predicates if term] if predicates else [Term({}, {})]
    spec |= any_of([Term(both(t.labels, each), t.claims, t.expressions) for t in terms for each in set_selectors])

    spec |= up_to(fields, "numberOfClusters") if fields.has("numberOfClusters") else {"minClusters": 0}
    _add_tolerations(fields, spec)
    if spread := [_spread(each) for each in fields.child("spreadPolicy").children("spreadConstraints")]:
        spec["spread"] = spread
        fields.note("spreadPolicy", "it is enforced here, though Open Cluster Management's scheduler may ignore it")
    _add_preferences(fields.child("prioritizerPolicy"), spec)
    fields.drop_unless("sortBy", "ClusterName", "decisions are in order of rank")
    fields.drop_unless("scoreRateLimit", "1m", "decisions carry no scores")
    if fields.has("decisionStrategy") and (*fields.path, "decisionStrategy") not in placement.entered:
        fields.drop("decisionStrategy", "groups are a work's stages here, and no progressive rollout uses these")
    for path in fields.child("decisionStrategy").unread():
        if (*fields.path, "decisionStrategy") not in placement.consumed:
            placement.notes[path, "left out: no rollout in the input uses it"] = None
    fields.skip("decisionStrategy")
    close_if_unread(fields, spec)
    return spec


def _cluster_sets(fields: Fields, sets: Mapping[str, Spec | None], bound: list[str]) -> tuple[Spec, list[Spec]]:
    """The placement's `clusterSets`, and label selectors of which a cluster must match one."""
    names = fields.texts("clusterSets")
    if bound:
        if unbound := [name for name in names if name not in bound]:
            fields.note("clusterSets", f"left out {', '.join(unbound)}: not bound to this namespace in the input")
        names = [name for name in names if name in bound] if names else bound
    else:
        scope = "the sets that it names" if names else "EVERY cluster set"
        fields.note("clusterSets", f"the input has no ManagedClusterSetBinding for this namespace, so it uses {scope}")
        if not names:
            return {}, [{}]
    if unknown := [name for name in names if name not in sets]:
        fields.note("clusterSets", f"not in the input, and taken to be cluster sets here: {', '.join(unknown)}")
    exclusive = [name for name in names if sets.get(name) is None]
    selectors = [selector for name in names if (selector := sets.get(name)) is not None]
    if not selectors:
        return ({"clusterSets": [dns_label(name) for name in exclusive]}, [{}]) if exclusive else ({}, [])
    if {} in selectors:
        return {}, [{}]
    if exclusive:
        fields.note(
            "clusterSets", f"with sets of both types, the exclusive ones are matched by the label {OCM_SET_LABEL}"
        )
        selectors.append({"matchExpressions": [{"key": OCM_SET_LABEL, "operator": "In", "values": exclusive}]})
    return {}, selectors


def _term(selector: Fields) -> Term | None:
    labels, claims = read_selector(selector), read_selector(selector, "claimSelector")
    if claims:
        selector.note("claimSelector", "claims are ClusterProperties here, and a cluster without one passes NotIn")
    cel = selector.child("celSelector")
    expressions = [
        _CEL_TEXT_OR_FIELD.sub(lambda found: f"cluster.{_CEL_FIELDS[found[1]]}" if found[1] else found[0], each)
        for each in cel.texts("celExpressions")
    ]
    for number, expression in enumerate(expressions):
        try:
            compile_expression(expression)
        except (ApiError, ValueError):
            cel.note(
                f"celExpressions[{number}]",
                "only standard CEL over the name, labels and version converts, so this predicate admits no cluster",
            )
            return None
    return Term(labels, claims, expressions)


def _add_tolerations(fields: Fields, spec: Spec) -> None:
    delays = []
    for each in fields.children("tolerations"):
        effect = OCM_EFFECTS.get(each.choice("effect", "", *OCM_EFFECTS), "")
        toleration, delay = read_toleration(each, effect), each.get("tolerationSeconds", int)
        health = _HEALTH_TAINTS.get(toleration.get("key", ""))
        if health and effect in ("", "NoExecute") and not toleration.get("value"):
            if delay is None:
                add_toleration(spec, each, {"key": health, "operator": "Exists"})
            else:
                delays.append(max(delay, 0))
                each.note("tolerationSeconds", "an unhealthy cluster is left only if another can replace it")
        elif delay is None:
            add_toleration(spec, each, toleration)
        else:
            if not effect:
                each.note("effect", "only NoExecute can be tolerated for a time, so it tolerates no other effect")
            add_toleration(spec, each, toleration | {"effect": effect or "NoExecute", "tolerationSeconds": delay})
    if "maxClusters" in spec:
        spec["failover"] = {"afterSeconds": min(delays, default=0)}
    if not (delays or any(each.get("key") in (None, UNREACHABLE_TAINT) for each in spec.get("tolerations", ()))):
        fields.note("tolerations", "an unhealthy cluster is not dropped here unless another can replace it")


def _spread(fields: Fields) -> Spec:
    by = "by" if fields.choice("topologyKeyType", "Label", "Claim") == "Label" else "byClaim"
    return {
        by: fields.text("topologyKey"),
        "maxSkew": fields.number("maxSkew", 1),
        "whenUnsatisfiable": fields.choice("whenUnsatisfiable", "ScheduleAnyway", "DoNotSchedule"),
    }


def _add_preferences(policy: Fields, spec: Spec) -> None:
    policy.drop_unless("mode", "Additive", "a chosen cluster always stays chosen, as under a heavy Steady")
    for each in policy.children("configurations"):
        weight, coordinate = each.number("weight", 1), each.child("scoreCoordinate")
        if coordinate.choice("type", "BuiltIn", "AddOn") == "AddOn":
            add_on = coordinate.child("addOn")
            name = dns_label(f"{add_on.text('resourceName')}-{add_on.text('scoreName')}")
            source = {"score": f"{policy.original.namespace}/{name}"}
            coordinate.note("addOn", f"publish it with `scores put {name}`; a new score moves nothing that is placed")
        elif resource := _RESOURCES.get(coordinate.text("builtIn")):
            source = {"resource": resource}
            coordinate.note(
                "builtIn", f"it ranks by free {resource}, not allocatable, and moves nothing that is placed"
            )
        else:
            each.drop(None, "chosen clusters always stay, and equal ones are picked by a hash")
            continue
        if weight:
            spec.setdefault("prefer", []).append({"weight": weight} | source)
