"""Override policies. An overrider that edits a value becomes a patch that sets the result."""

import re
from collections.abc import Iterator
from typing import Any

from jsonpath import JSONPointer, JSONPointerError

from registry.cli.conversion.drafts import Draft, Spec
from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.inputs import KARMADA, Inputs, namespace_of
from registry.cli.conversion.karmada.placement import named_clusters, read_affinity
from registry.cli.conversion.karmada.resources import Match, best_match, is_namespaced, read_resource_selectors
from registry.cli.conversion.overrides import ManifestOverrides, read_patch_step
from registry.schema.work_manifests import Manifest, dig

_TEMPLATED = ("Deployment", "ReplicaSet", "DaemonSet", "StatefulSet", "Job")
_IMAGE = re.compile(r"(?:(?P<Registry>localhost|[^/]*[.:][^/]*)/)?(?P<Repository>[^:@]*)[:@]?(?P<Tag>.*)", re.DOTALL)


class OverridePolicies:
    def __init__(self, inputs: Inputs) -> None:
        policies = inputs.of_kind(KARMADA, "OverridePolicy", "ClusterOverridePolicy")
        self._selectors = {each: read_resource_selectors(each) for each in policies}
        self._unused = set(policies)

    def add_to(self, work: Draft, manifests: list[Original]) -> None:
        for manifest, body in zip(manifests, work.spec["manifests"], strict=True):
            overrides = ManifestOverrides(work, body)
            matches = {policy: match for policy in self._selectors if (match := self._match(policy, manifest))}
            for policy in sorted(matches, key=lambda each: (is_namespaced(each), matches[each], each.name)):
                self._unused.discard(policy)
                work.originals.append(policy)
                for rule in policy.spec.children("overrideRules") or [policy.spec]:
                    _add_rule(rule, overrides)

    def report_unused(self) -> None:
        for policy in self._unused:
            policy.root.drop("spec", "it selects no manifest that a policy in the input propagates")

    def _match(self, policy: Original, manifest: Original) -> Match:
        if is_namespaced(policy) and policy.namespace != namespace_of(manifest):
            return Match.NONE
        return best_match(self._selectors[policy], manifest) if self._selectors[policy] else Match.KIND


def _add_rule(rule: Fields, overrides: ManifestOverrides) -> None:
    target, overriders = rule.child("targetCluster"), rule.child("overriders")
    clusters = named_clusters(read_affinity(target))
    if clusters is None or target.unread():
        rule.drop("overriders", "an override's clusters are given by name or label, with no exclusions")
        return
    manifest, edited = overrides.result_on(clusters), dict[str, Any]()
    for each in overriders.children("imageOverrider"):
        _edit_images(each, manifest, edited)
    for key in ("command", "args"):
        for each in overriders.children(f"{key}Overrider"):
            _edit_words(each, key, manifest, edited)
    for path in edited:
        overriders.note(None, f"the patch sets all of {path}, so edit it too when that changes in the manifest")
        if overrides.may_have_changed(clusters, path):
            overriders.note(None, f"on a cluster that an earlier rule matches too, this undoes its change to {path}")
    patch = [{"op": "replace" if isinstance(v, str) else "add", "path": path, "value": v} for path, v in edited.items()]
    patch += [read_patch_step(each, "operator") for each in overriders.children("plaintext")]
    metadata = {part: _edit_map(overriders, part, manifest) for part in ("labels", "annotations")}
    overrides.add(overriders, clusters, patch, {part: changes for part, changes in metadata.items() if changes})


def _containers(manifest: Manifest) -> Iterator[tuple[str, Any]]:
    """Those that Karmada finds by itself: no init containers, and none of other kinds."""
    if manifest["kind"] in ("Pod", *_TEMPLATED):
        steps = ("spec", "containers") if manifest["kind"] == "Pod" else ("spec", "template", "spec", "containers")
        if isinstance(containers := dig(manifest, *steps), list):
            yield from ((f"/{'/'.join(steps)}/{number}", each) for number, each in enumerate(containers))


def _edit_images(fields: Fields, manifest: Manifest, edited: dict[str, Any]) -> None:
    component = fields.choice("component", "Registry", "Repository", "Tag")
    operator, value = fields.choice("operator", "replace", "add", "remove"), fields.text("value")
    named = fields.child("predicate").text("path")
    for path in [named] if named else [f"{path}/image" for path, _ in _containers(manifest)]:
        try:
            image = edited.get(path) or JSONPointer(path, unicode_escape=False).resolve(manifest)
        except JSONPointerError:
            image = None
        if not (isinstance(image, str) and (found := _IMAGE.fullmatch(image))):
            fields.note(None, f"left out where there is no image at {path}")
            continue
        parts = found.groupdict("")
        parts["Tag"] = parts["Tag"].partition("@")[0]  # Of a tag and a digest, Karmada keeps the tag.
        parts[component] = {"add": parts[component] + value, "replace": value, "remove": ""}[operator]
        registry, repository, tag = parts["Registry"], parts["Repository"], parts["Tag"]
        edited[path] = (registry and f"{registry}/") + repository + (tag and f"{'@' if ':' in tag else ':'}{tag}")


def _edit_words(fields: Fields, key: str, manifest: Manifest, edited: dict[str, Any]) -> None:
    name, words = fields.text("containerName"), fields.texts("value")
    adds = fields.choice("operator", "add", "remove") == "add"
    for path, container in _containers(manifest):
        if dig(container, "name") == name and isinstance(before := container.get(key) or [], list):
            before = edited.get(f"{path}/{key}", before)
            edited[f"{path}/{key}"] = [*before, *words] if adds else [each for each in before if each not in words]


def _edit_map(overriders: Fields, part: str, manifest: Manifest) -> Spec:
    """A merge patch for the labels or annotations."""
    changes: Spec = {}
    for each in overriders.children(f"{part}Overrider"):
        operator = each.choice("operator", "add", "remove", "replace")
        for key, value in each.text_map("value").items():
            if operator != "replace" or changes.get(key, dig(manifest, "metadata", part, key)) is not None:
                changes[key] = None if operator == "remove" else value
    return changes
