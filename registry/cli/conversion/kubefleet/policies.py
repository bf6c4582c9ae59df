"""Resource placements. Each becomes a placement, and a work with the manifests that it selects."""

from registry.cli.conversion.drafts import Draft, Drafts, compact
from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.inputs import ENVELOPES, KUBEFLEET, Inputs, is_generated, namespace_of
from registry.cli.conversion.kubefleet import overrides
from registry.cli.conversion.kubefleet.placement import placement_spec
from registry.cli.conversion.kubefleet.resources import selected
from registry.cli.conversion.kubefleet.rollout import rollout_spec
from registry.schema.work_manifests import check_manifest, dig


def convert_kubefleet(inputs: Inputs, drafts: Drafts) -> None:
    owners: dict[Original, Original] = {}
    for policy in inputs.of_kind(KUBEFLEET, "ClusterResourcePlacement", "ResourcePlacement"):
        fields = policy.spec
        chosen = _manifests(policy, inputs)
        # An override selects what an envelope wraps, and never the envelope.
        rules = overrides.rules_for(policy, [inner for each in chosen for inner in _unwrapped(each)], inputs)
        namespaces = {each.name if each.kind == "Namespace" else namespace_of(each) for each in rules} - {""}
        namespace = namespaces.pop() if len(namespaces) == 1 else policy.namespace
        placement = drafts.add("Placement", policy.name, namespace, placement_spec(fields.child("policy")), policy)
        fields.drop_unless("revisionHistoryLimit", 10, "a work keeps its last ten generations")
        fields.drop_unless(
            "statusReportingScope", "ClusterScopeOnly", "a work's namespace decides who reads its status"
        )
        only_reports = dig(fields.values, "strategy", "applyStrategy", "type") == "ReportDiff"
        if only_reports or not rules:
            cause = "ReportDiff applies nothing" if only_reports else "it selects no manifest in the input"
            fields.note("strategy.applyStrategy.type" if only_reports else "resourceSelectors", f"no work: {cause}")
            fields.drop_unless("strategy", None, "there is no work")
            continue
        fields.note("resourceSelectors", "the work holds what matches in the input, and nothing that is created later")
        for each in chosen:
            if (owner := owners.setdefault(each, policy)) is not policy:
                fields.note(
                    "resourceSelectors", f"{owner.title} has {each.title} too; on a cluster only one can own it"
                )
        work = drafts.add_work(placement, list(rules))
        work.originals += chosen
        _add_options(fields.child("strategy"), work)
        clusters = placement.spec.get("maxClusters") or len(placement.spec.get("clusters", ()))
        work.spec["rollout"] = rollout_spec(policy, work, inputs, clusters)
        overrides.add_overrides(work, list(rules.values()))

    used = {original for draft in drafts.items for original in draft.originals}
    for each in inputs.of_kind(KUBEFLEET, *overrides.KINDS, "ClusterStagedUpdateStrategy", "StagedUpdateStrategy"):
        if each not in used:
            each.root.drop("spec", "it applies to no work that was converted")


def _manifests(policy: Original, inputs: Inputs) -> list[Original]:
    found = selected(policy, "resourceSelectors", inputs.manifests, inputs.manifests)
    for selector in policy.spec.children("resourceSelectors"):
        kind, name = selector.text("kind"), selector.text("name")
        if found and not any(each.kind == kind and name in ("", each.name) for each in found):
            selector.note(None, f"no such {kind} is in the input")
    for each in found:
        if is_generated(each):
            each.root.note(None, "left out: each cluster makes its own")
        elif dig(each.body, "metadata", "annotations", "kubernetes-fleet.io/envelope-configmap"):
            each.root.note(None, "it is delivered as a ConfigMap; put the manifests that it wraps in the work")
    return [each for each in found if not is_generated(each)]


def _unwrapped(manifest: Original) -> list[Original]:
    if manifest.kind not in ENVELOPES:
        return [manifest]
    data = manifest.root.child("data")
    try:
        bodies = [check_manifest(data.child(key).values) for key in data.values]
    except ValueError as error:
        raise data.error(None, str(error)) from None
    return [Original(body, body["metadata"].get("namespace") or manifest.namespace, manifest.file) for body in bodies]


def _add_options(strategy: Fields, work: Draft) -> None:
    apply = strategy.child("applyStrategy")
    take_over = apply.choice("whenToTakeOver", "Always", "IfNoDiff", "Never")
    if take_over == "IfNoDiff":
        apply.drop("whenToTakeOver", "the option adopt does not compare first, so it is not set")
    if apply.choice("type", "ClientSideApply", "ServerSideApply") == "ServerSideApply":
        config = apply.child("serverSideApplyConfig")
        if not config.flag("force"):
            config.note("force", "the agent always forces a conflict; use ignoreFields for what others own")
    apply.drop_unless("whenToApply", "Always", "the agent always puts back a field that has drifted")
    apply.drop_unless("comparisonOption", "PartialComparison", "fields that the manifest does not set are ignored")
    apply.drop_unless("allowCoOwnership", False, "an object belongs to one work, whatever other owners it has")
    deletion = strategy.child("deleteStrategy")
    if abandon := deletion.choice("propagationPolicy", "Delete", "Abandon") == "Abandon":
        deletion.note(
            "propagationPolicy", "the option orphan also leaves the objects on a cluster that the work leaves"
        )
    if option := compact(adopt=take_over == "Always", orphan=abandon):
        work.add("options", option)
