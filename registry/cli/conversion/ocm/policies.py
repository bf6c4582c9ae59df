"""Cluster sets, their bindings, Placements and ManifestWorkReplicaSets."""

from collections import defaultdict

from registry.cli.conversion.drafts import Drafts, Spec, compact, dns_label
from registry.cli.conversion.fields import Original
from registry.cli.conversion.inputs import OCM, Inputs, labels_of
from registry.cli.conversion.ocm.placement import placement_spec
from registry.cli.conversion.ocm.rollout import rollout_spec
from registry.cli.conversion.ocm.work import work_fields
from registry.cli.conversion.selection import read_selector
from registry.cli.inventories import OCM_SET_LABEL

_NO_CLUSTER = {"matchExpressions": [{"key": OCM_SET_LABEL, "operator": each} for each in ("Exists", "DoesNotExist")]}


def convert_ocm(inputs: Inputs, drafts: Drafts) -> None:
    sets: dict[str, Spec | None] = {"global": {}, "default": None}  # Every hub has these.
    sets |= {each.name: _convert_set(each, drafts) for each in inputs.of_kind(OCM, "ManagedClusterSet")}
    bound = defaultdict[str, list[str]](list)
    for binding in inputs.of_kind(OCM, "ManagedClusterSetBinding"):
        bound[binding.namespace].append(binding.spec.text("clusterSet", binding.name))
        binding.root.note(None, "it limits only the converted placements; limit the team's token to its cluster sets")

    placements = {(each.namespace, each.name): each for each in inputs.of_kind(OCM, "Placement")}
    converted = {key: drafts.add("Placement", each.name, each.namespace, {}, each) for key, each in placements.items()}
    for replica_set in inputs.of_kind(OCM, "ManifestWorkReplicaSet"):
        fields = replica_set.spec
        work, references = work_fields(fields.child("manifestWorkTemplate")), fields.children("placementRefs")
        fields.drop_unless("cascadeDeletionPolicy", "Background", "use `works remove --wait`")
        if not (work["manifests"] and references):
            fields.note(None, "left out: it has no placementRefs, or no manifest to deliver")
            continue
        if references[1:]:
            fields.note(
                "placementRefs", "each became a work; on a cluster that two choose, the later one fails to apply"
            )
        for reference in references:
            key = (replica_set.namespace, reference.text("name"))
            if key not in placements:
                reference.note("name", "this Placement is not in the input; the work waits until it exists")
            rollout = rollout_spec(reference.child("rolloutStrategy"), placements.get(key))
            placement = converted[key].name if key in converted else dns_label(key[1])
            name = f"{replica_set.name}-{placement}" if references[1:] else replica_set.name
            spec = {"placement": placement} | work | compact(rollout=rollout)
            drafts.add("Work", name, replica_set.namespace, spec, replica_set)
    # These come last, so that the decision groups which no rollout has read are known.
    for key, each in placements.items():
        converted[key].spec = placement_spec(each, sets, bound[each.namespace])


def _convert_set(cluster_set: Original, drafts: Drafts) -> Spec | None:
    """Returns its label selector, if it has one in place of members."""
    fields = cluster_set.spec.child("clusterSelector")
    if fields.choice("selectorType", "ExclusiveClusterSetLabel", "LabelSelector") == "ExclusiveClusterSetLabel":
        drafts.add("ClusterSet", cluster_set.name, None, compact(labels=labels_of(cluster_set)), cluster_set)
        return None
    fields.note("selectorType", "a cluster is in only one set here, so this selector goes into the placements instead")
    selector = read_selector(fields)
    return selector if fields.has("labelSelector") and not fields.unread() else _NO_CLUSTER
