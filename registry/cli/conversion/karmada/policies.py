"""Propagation policies. Karmada schedules each object by itself, so a workload that is divided gets its own work."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from registry.cli.conversion.drafts import Drafts, Spec, compact, target_of
from registry.cli.conversion.fields import Original
from registry.cli.conversion.inputs import KARMADA, Inputs, is_generated, namespace_of
from registry.cli.conversion.karmada.overrides import OverridePolicies
from registry.cli.conversion.karmada.placement import Rules, read_rules
from registry.cli.conversion.karmada.resources import best_match, dependencies, is_namespaced, read_resource_selectors
from registry.cli.conversion.selection import close_if_unread
from registry.cli.files import prefix_errors
from registry.cli.workload_needs import needs_of
from registry.delivery.workloads import is_scalable
from registry.schema.work_manifests import dig, group_kind, pod_template

_MANIFEST_SETTINGS = (
    ("annotations", "work.karmada.io/conflict-resolution", "see the option adopt"),
    ("labels", "resourcetemplate.karmada.io/retain-replicas", "an autoscaler's count stands anyway"),
)
_BUILT_IN_GROUPS = {
    f"{name}.k8s.io"
    for name in ("admissionregistration", "apiextensions", "networking", "rbac.authorization", "scheduling", "storage")
}


@dataclass
class _Unit:
    """What becomes one placement and one work."""

    policy: Original
    name: str
    namespace: str
    placement: Spec
    manifests: list[Original]
    """If replicas are divided, they are those of the first."""
    dependencies: list[Original] = field(default_factory=list)


def convert_karmada(inputs: Inputs, drafts: Drafts) -> None:
    claims, overrides = _claims(inputs), OverridePolicies(inputs)
    units = [unit for policy, manifests in claims.items() for unit in _units(policy, manifests, inputs.namespace)]
    claimed = {each for manifests in claims.values() for each in manifests}
    by_name = {(each.namespace, each.kind, each.name): each for each in inputs.manifests}
    for unit in units:
        _add_dependencies(unit, by_name, claimed)
    users = Counter(each for unit in units for each in unit.dependencies)

    for unit in units:
        fields, manifests = unit.policy.spec, [*unit.manifests, *unit.dependencies]
        spec = unit.placement | compact(requiredApis=_custom_apis(unit.manifests))
        placement = drafts.add("Placement", unit.name, unit.namespace, spec, unit.policy)
        adopt = fields.choice("conflictResolution", "Abort", "Overwrite") == "Overwrite"
        option = compact(adopt=adopt, orphan=fields.flag("preserveResourcesOnDeletion"))
        if not manifests:
            continue
        work = drafts.add_work(placement, manifests)
        if "replicas" in spec and manifests[1:]:
            work.spec["replicaTarget"] = target_of(work.spec["manifests"][0])
        if option:
            work.add("options", option)
        for each in unit.dependencies:
            if users[each] > 1:
                work.add("options", {"target": target_of(each.body), "createOnly": True, "orphan": True})
                fields.note("propagateDeps", f"several works need {each.title}, so none updates or deletes it")
        overrides.add_to(work, manifests)
    overrides.report_unused()


def _claims(inputs: Inputs) -> dict[Original, list[Original]]:
    """Each manifest goes to one policy: a namespaced one first, then by priority, closeness of match and name."""
    policies = inputs.of_kind(KARMADA, "PropagationPolicy", "ClusterPropagationPolicy")
    selectors = {each: read_resource_selectors(each) for each in policies}
    priorities = {each: each.spec.number("priority", 0) for each in policies}
    claims: dict[Original, list[Original]] = {each: [] for each in policies}
    for manifest in inputs.manifests:
        matches = {each: match for each in policies if (match := best_match(selectors[each], manifest))}
        if not matches:
            continue
        if manifest.body["metadata"].get("ownerReferences") and is_generated(manifest):
            manifest.root.note(None, "left out: a controller makes it on each cluster")
            continue
        winner = min(matches, key=lambda each: (not is_namespaced(each), -priorities[each], -matches[each], each.name))
        claims[winner].append(manifest)
        for part, key, remedy in _MANIFEST_SETTINGS:
            if dig(manifest.body, "metadata", part, key):
                manifest.root.child("metadata").child(part).note(key, f"it does nothing here; {remedy}")
        for loser in matches.keys() - {winner}:
            loser.spec.note(
                "resourceSelectors", f"{manifest.title} goes with {winner.title}, even if this had it first"
            )
    for selector in (each for several in selectors.values() for each in several):
        if not any(map(selector.match, inputs.manifests)):
            selector.fields.note(None, "it selects no manifest in the input, so no work delivers that")
        elif not selector.fields.has("name"):
            selector.fields.note(None, "the work holds what matches in the input, and nothing that is created later")
    return claims


def _units(policy: Original, manifests: list[Original], default_namespace: str) -> list[_Unit]:
    fields = policy.spec
    rules = read_rules(fields.child("placement"))
    fields.skip("propagateDeps")
    fields.drop_unless("association", False, "Karmada too ignores it; see propagateDeps")
    fields.drop_unless("preemption", "Never", "each manifest is in one work, by priority")
    fields.drop_unless("dependentOverrides", None, "a work holds its overrides; check that these were in the input")
    fields.drop_unless("schedulerName", "default-scheduler", "that scheduler may choose other or fewer clusters")
    fields.drop_unless("failover", None, "see a placement's failover and a work's rollout.handoverSeconds")
    fields.drop_unless("schedulePriority", None, "give the placement a numeric priority")
    suspension = fields.child("suspension")
    if suspension.flag("dispatching") | bool(suspension.child("dispatchingOnClusters").texts("clusterNames")):
        fields.drop("suspension", "use `works pause`; so that nothing is sent meanwhile, it has `clusters: []`")
        rules.clusters["clusters"] = []
    close_if_unread(suspension, rules.clusters)

    by_namespace = defaultdict[str, list[Original]](list)
    for each in manifests:
        by_namespace[namespace_of(each) or default_namespace].append(each)
    if not manifests:
        if rules.division:
            fields.child("placement").note(
                "replicaScheduling", "no workload is in the input, so set `replicas` yourself"
            )
        return [_Unit(policy, policy.name, policy.namespace, rules.clusters | rules.division, [])]
    return [unit for namespace, found in by_namespace.items() for unit in _split(policy, rules, namespace, found)]


def _split(policy: Original, rules: Rules, namespace: str, manifests: list[Original]) -> list[_Unit]:
    divided = [each for each in manifests if rules.division and is_scalable(each.body)]
    rest = [each for each in manifests if each not in divided]
    units = [
        _Unit(policy, f"{policy.name}-{e.name}" if divided[1:] else policy.name, namespace, _divided(rules, e), [e])
        for e in divided
    ]
    fields = policy.spec.child("placement")
    for each in rest if rules.division else ():
        if pod_template(each.body) or not divided:
            fields.note(
                "replicaScheduling", f"{each.title} has no spec.replicas to divide, so each cluster gets all of it"
            )
    if len(units) == 1 and rest and rules.clusters.keys() & {"maxClusters", "spread", "fallbacks"}:
        units[0].manifests += rest
        fields.note(None, f"the other manifests go only where {divided[0].title} has replicas")
    elif rest:
        units.append(_Unit(policy, f"{policy.name}-rest" if units else policy.name, namespace, rules.clusters, rest))
    return units


def _divided(rules: Rules, workload: Original) -> Spec:
    spec: Spec = rules.clusters | {"replicas": workload.spec.number("replicas", 1)} | rules.division
    minimums = [spec.get("minClusters", 1), *(each["minGroups"] for each in spec.get("spread", []))]
    if 0 < spec["replicas"] < max(minimums):
        spec["allowPartial"] = True
        workload.spec.note("replicas", "they are fewer than the policy's minGroups, so the placement shows as unmet")
    if "weights" in spec or not pod_template(workload.body):
        return spec  # Static weights take no account of room.
    with prefix_errors(workload.file):
        return spec | needs_of(workload.body, [])


def _add_dependencies(unit: _Unit, by_name: dict[tuple[str, str, str], Original], claimed: set[Original]) -> None:
    fields = unit.policy.spec
    for manifest in unit.manifests if fields.flag("propagateDeps") else ():
        if not pod_template(manifest.body) and manifest.kind not in ("ConfigMap", "Secret", "Service"):
            fields.note("propagateDeps", f"what {manifest.title} refers to is not followed, as it has no pod template")
        for kind, name in dependencies(manifest.body):
            found = by_name.get((manifest.namespace, kind, name))
            if found is None:
                fields.note("propagateDeps", f"{kind} {name} is not in the input, so no work delivers it")
            elif found in claimed and found not in unit.manifests:
                fields.note("propagateDeps", f"{found.title} goes only where the policy that selects it says")
            elif found not in (*unit.manifests, *unit.dependencies):
                unit.dependencies.append(found)


def _custom_apis(manifests: list[Original]) -> list[str]:
    """Karmada passes over a cluster that does not serve an object's API."""
    defined = {str(dig(each.body, "spec", "group")) for each in manifests if each.kind == "CustomResourceDefinition"}
    return sorted(
        {
            each.body["apiVersion"]
            for each in manifests
            if "." in (group := group_kind(each.body)[0]) and group not in defined and group not in _BUILT_IN_GROUPS
        }
    )
