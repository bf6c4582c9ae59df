"""The `policy` of a resource placement."""

import json

from registry.cli.conversion.drafts import Spec, compact
from registry.cli.conversion.fields import Fields
from registry.cli.conversion.selection import (
    Term,
    add_toleration,
    any_of,
    close_if_unread,
    read_selector,
    read_toleration,
    up_to,
)
from registry.schema.quantities import parse_quantity

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_OPERATORS = {"Eq": "==", "Ne": "!=", "Gt": ">", "Ge": ">=", "Lt": "<", "Le": "<="}
_FREE = "resources.kubernetes-fleet.io/available-"


def placement_spec(policy: Fields) -> Spec:
    kind = policy.choice("placementType", "PickAll", "PickN", "PickFixed")
    if kind == "PickFixed":
        names = list(dict.fromkeys(policy.texts("clusterNames")))
        spec: Spec = {"clusters": names, "minClusters": len(names), "allowPartial": True}
        policy.note("placementType", "taints keep it off named clusters too, unless it tolerates them")
    else:
        affinity = policy.child("affinity").child("clusterAffinity")
        terms = affinity.child(_REQUIRED).children("clusterSelectorTerms")
        spec = any_of([term for each in terms if (term := _term(each))]) if terms else {}
        if terms:
            affinity.note(_REQUIRED, "a cluster that stops matching loses the work here; `protect` makes that wait")
        if kind == "PickN":
            spec |= up_to(policy, "numberOfClusters")
            prefer = [found for each in affinity.children(_PREFERRED) if (found := _preference(each))]
            spec |= compact(prefer=prefer, spread=[_spread(e) for e in policy.children("topologySpreadConstraints")])
        else:
            spec["minClusters"] = 0
            affinity.drop_unless(_PREFERRED, None, "it does nothing under PickAll")
    for each in policy.children("tolerations"):
        # KubeFleet has no other effect, and tolerating every one would also ignore a drain.
        add_toleration(spec, each, read_toleration(each, each.choice("effect", "NoSchedule")))
        if not each.text("key"):
            each.note("key", "with none, it also admits unhealthy clusters here")
    close_if_unread(policy, spec)
    return spec


def _term(fields: Fields) -> Term | None:
    labels, expressions = read_selector(fields), []
    for each in fields.child("propertySelector").children("matchExpressions"):
        name, operator = each.text("name"), _OPERATORS[each.choice("operator", *_OPERATORS)]
        try:
            (value,) = map(parse_quantity, each.texts("values"))
        except ValueError:
            fields.drop(None, f"{name} is not compared with one quantity, so this term admits no cluster")
            return None
        expressions.append(f"double(cluster.claims[{json.dumps(name)}]) {operator} {value / 1000}")
        each.note("name", f"it admits only clusters that publish {name} as a claim, in plain digits")
    return Term(labels, {}, expressions)


def _preference(fields: Fields) -> Spec | None:
    weight, preference = fields.number("weight", 0), fields.child("preference")
    labels = read_selector(preference)
    if not preference.has("propertySorter"):
        return {"weight": weight, "labelSelector": labels}
    if labels:
        fields.drop(None, "a preference is for a selector or for a number, not both")
        return None
    sorter = preference.child("propertySorter")
    name = sorter.text("name")
    if sorter.choice("sortOrder", "Descending", "Ascending") == "Ascending":
        weight = -weight
    if name.startswith(_FREE):
        sorter.note("name", "free room is scaled from zero here, not from the least that a cluster has")
        return {"weight": weight, "resource": name.removeprefix(_FREE)}
    sorter.note("name", f"clusters must publish {name} as a claim; one that does not counts as having the least")
    return {"weight": weight, "claim": name}


def _spread(fields: Fields) -> Spec:
    when = fields.choice("whenUnsatisfiable", "DoNotSchedule", "ScheduleAnyway")
    if when == "DoNotSchedule":
        fields.note("topologyKey", "a cluster without this label is not eligible here")
    return {"by": fields.text("topologyKey"), "maxSkew": fields.number("maxSkew", 1), "whenUnsatisfiable": when}
