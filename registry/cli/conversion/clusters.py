"""The tools' entries for member clusters, whose labels and taints the placements read."""

from registry.cli.conversion.drafts import Drafts, Spec, compact
from registry.cli.conversion.fields import Original
from registry.cli.conversion.inputs import KARMADA, KUBEFLEET, OCM, Inputs, labels_of, tool_of
from registry.cli.conversion.karmada.placement import FIELD_LABELS
from registry.cli.inventories import OCM_EFFECTS, OCM_SET_LABEL

_KINDS = {OCM: "ManagedCluster", KARMADA: "Cluster", KUBEFLEET: "MemberCluster"}


def convert_clusters(inputs: Inputs, drafts: Drafts) -> None:
    for tool, kind in _KINDS.items():
        for cluster in inputs.of_kind(tool, kind):
            labels = labels_of(cluster) | (_field_labels(cluster) if tool == KARMADA else {})
            spec = compact(clusterSet=labels.get(OCM_SET_LABEL), labels=labels, taints=_taints(cluster))
            drafts.add("Cluster", cluster.name, None, spec, cluster)
    defined = {each.name for each in drafts.items if each.kind == "ClusterSet"} | {"default"}
    for draft in list(drafts.items):
        if draft.kind == "Cluster" and (name := draft.spec.get("clusterSet", "default")) not in defined:
            defined.add(name)
            drafts.add("ClusterSet", name, None, {}, draft.originals[0])


def _field_labels(cluster: Original) -> dict[str, str]:
    values = {name: cluster.spec.text(name) for name in FIELD_LABELS}
    if zones := cluster.spec.texts("zones"):
        values["zone"] = zones[0]
    if zones[1:]:
        cluster.spec.note("zones", "only the first became a label, so a rule against another does not exclude it")
    return {FIELD_LABELS[name]: value for name, value in values.items() if value}


def _taints(cluster: Original) -> list[Spec]:
    taints = []
    for taint in cluster.spec.children("taints"):
        key, effect = taint.text("key"), taint.text("effect")
        taint.skip("timeAdded")
        if key.startswith(f"cluster.{tool_of(cluster.body)}/"):
            taint.drop(None, "the registry taints unhealthy clusters itself")
        else:
            taints.append(compact(key=key, value=taint.text("value"), effect=OCM_EFFECTS.get(effect, effect)))
    return taints
