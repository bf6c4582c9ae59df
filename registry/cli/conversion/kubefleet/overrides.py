"""Resource overrides, and their variables."""

import re
from collections.abc import Callable
from typing import Any

from registry.cli.conversion.drafts import Draft, Spec, compact
from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.inputs import KUBEFLEET, Inputs
from registry.cli.conversion.kubefleet.resources import selected
from registry.cli.conversion.overrides import ManifestOverrides, read_patch_step
from registry.cli.conversion.selection import read_selector

KINDS = {"ClusterResourceOverride": "clusterResourceSelectors", "ResourceOverride": "resourceSelectors"}
"""In the order in which they apply."""

_VARIABLE = re.compile(r"\$\{MEMBER-CLUSTER-(?:NAME|LABEL-KEY-([^}]+))\}")
_LOOKS_LIKE_OURS = re.compile(r"\$\$\{|\$\{cluster\.")

Rules = dict[Original, list[Fields]]


def rules_for(placement: Original, manifests: list[Original], inputs: Inputs) -> Rules:
    """Each manifest's rules, in order. One that a rule keeps off some clusters is left out."""
    rules: Rules = {each: [] for each in manifests}
    for kind, key in KINDS.items():
        for override in sorted(inputs.of_kind(KUBEFLEET, kind), key=lambda each: each.name):
            if _is_for(override, placement):
                for manifest in selected(override, key, manifests, inputs.manifests):
                    rules[manifest] += override.spec.child("policy").children("overrideRules")
    for manifest in manifests:
        for rule in list(rules[manifest]):
            if rule.choice("overrideType", "JSONPatch", "Delete") == "Delete" and rule.has("clusterSelector"):
                rule.drop(None, f"an override cannot remove a manifest; give {manifest.title} a work of its own")
                manifest.root.note(None, f"left out: {rule.original.title} keeps it off some clusters")
                rules.pop(manifest, None)
    return rules


def add_overrides(work: Draft, rules: list[list[Fields]]) -> None:
    """`rules` has an entry for each manifest of the work."""
    for manifest, its_rules in zip(work.spec["manifests"], rules, strict=True):
        overrides = ManifestOverrides(work, manifest)
        for rule in its_rules:
            work.originals.append(rule.original)
            patch = [read_patch_step(each, "op") for each in rule.children("jsonPatchOverrides")]
            for clusters in _clusters(rule):
                overrides.add(rule, clusters, patch)
    if _VARIABLE.search(str(work.spec.get("overrides"))):
        work.spec["substitute"] = True
        work.spec["manifests"] = _map_texts(work.spec["manifests"], _escaped)
        for override in work.spec["overrides"]:
            override["patch"] = _map_texts(override["patch"], lambda text: _VARIABLE.sub(_variable, _escaped(text)))


def _is_for(override: Original, placement: Original) -> bool:
    reference = override.spec.child("placement")
    is_cluster_scoped = reference.choice("scope", "Cluster", "Namespaced") == "Cluster"
    if not (name := reference.text("name")):
        return True
    return name == placement.name and is_cluster_scoped == placement.kind.startswith("Cluster")


def _clusters(rule: Fields) -> list[Spec]:
    if not rule.has("clusterSelector"):
        rule.drop(None, "with no clusterSelector it matches no cluster")
        return []
    selector = rule.child("clusterSelector")
    terms = selector.children("clusterSelectorTerms")
    found = [compact(labelSelector=read_selector(term)) for term in terms if term.has("labelSelector")]
    if selector.unread():
        rule.note(None, "left out: an override's clusters are given by label only")
        return []
    if found[1:]:
        selector.note("clusterSelectorTerms", "each became an override, so a cluster that matches two is patched twice")
    return found if terms else [{}]


def _escaped(text: str) -> str:
    return _LOOKS_LIKE_OURS.sub(lambda found: "$" + found[0], text)


def _variable(found: re.Match[str]) -> str:
    return f"${{cluster.labels.{found[1]}}}" if found[1] else "${cluster.name}"


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
