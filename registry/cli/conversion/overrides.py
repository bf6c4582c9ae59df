"""Adds the other tools' override rules to a work, one manifest at a time."""

import copy
from dataclasses import dataclass, field

from pydantic import ValidationError

from registry.cli.conversion.drafts import Draft, Spec, compact, target_of
from registry.cli.conversion.fields import Fields
from registry.delivery.patching import Patcher
from registry.schema.base import describe_invalid
from registry.schema.errors import ApiError
from registry.schema.work_manifests import Manifest, title
from registry.schema.works import Override


@dataclass
class ManifestOverrides:
    work: Draft
    manifest: Manifest
    _added: list[tuple[Spec, Override]] = field(default_factory=list)

    def result_on(self, clusters: Spec) -> Manifest:
        """The manifest after the overrides so far that are sure to apply on these clusters."""
        result = copy.deepcopy(self.manifest)
        for earlier, override in self._added:
            if _covers(earlier, clusters):
                try:
                    Patcher().apply(override, result, "it")
                except ApiError:
                    break  # Overrides that fail only together are reported for those clusters at delivery.
        return result

    def may_have_changed(self, clusters: Spec, path: str) -> bool:
        """Whether an earlier override changes this field on only some of these clusters."""
        return any(
            f"{path}/".startswith(f"{step.path}/") or step.path.startswith(f"{path}/")
            for earlier, override in self._added
            if not (_covers(earlier, clusters) or _are_disjoint(earlier, clusters))
            for step in override.patch
        )

    def add(self, rule: Fields, clusters: Spec, patch: list[Spec], metadata: Spec | None = None) -> None:
        """`clusters` has an override's `labelSelector` and `clusters`, and `metadata` is merged in before the patch."""
        metadata, result = dict(metadata or {}), self.result_on(clusters)
        for part in ("labels", "annotations"):
            # On a hub these are nearly always there, so patches count on them.
            if not result["metadata"].get(part) and any(s["path"].startswith(f"/metadata/{part}/") for s in patch):
                metadata.setdefault(part, {})
        if not (change := compact(merge=compact(metadata=metadata), patch=patch)):
            return
        entry = clusters | {"target": target_of(self.manifest)} | change
        try:
            override = Override.model_validate(entry, by_name=False)
            Patcher().apply(override, result, "it")
        except (ApiError, ValidationError) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else error
            rule.note(None, f"left out for {title(self.manifest)}: {cause}")
        else:
            self._added.append((clusters, override))
            self.work.add("overrides", entry)


def read_patch_step(fields: Fields, operator_key: str) -> Spec:
    step = {"op": fields.choice(operator_key, "", "add", "remove", "replace"), "path": fields.text("path")}
    fields.skip("value")
    return step if step["op"] == "remove" else step | {"value": fields.values.get("value")}


def _covers(outer: Spec, inner: Spec) -> bool:
    if outer.get("labelSelector") not in (None, inner.get("labelSelector")):
        return False
    return "clusters" not in outer or ("clusters" in inner and set(inner["clusters"]) <= set(outer["clusters"]))


def _are_disjoint(first: Spec, second: Spec) -> bool:
    if "clusters" in first and "clusters" in second and set(first["clusters"]).isdisjoint(second["clusters"]):
        return True
    ours, theirs = (each.get("labelSelector", {}).get("matchLabels", {}) for each in (first, second))
    return any(theirs.get(key, value) != value for key, value in ours.items())
