"""Renders a work's spec into the objects that one cluster gets. It does no I/O.

Variables are left for `cluster_values.py` to fill in, so that clusters which differ only in those share a rendering.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from registry.delivery import workloads
from registry.delivery.cluster_fields import without_cluster_fields
from registry.delivery.patching import OverrideFailed, Patcher
from registry.schema.errors import Forbidden, Invalid
from registry.schema.work_feedback import MAX_FEEDBACK_RULES
from registry.schema.work_manifests import (
    Manifest,
    check_team_manifest,
    check_team_namespace,
    dig,
    group_kind,
    is_known_cluster_scoped,
    is_secret,
    title,
)
from registry.schema.work_protocol import WantedObject
from registry.schema.work_variables import MAX_VARIABLES, fill, variables_in
from registry.schema.works import Option, Override, WorkSpec

MAX_PATCH_STEPS = 20_000


@dataclass(frozen=True)
class Source:
    """A work's spec, with all else that rendering it needs."""

    namespace: str
    name: str
    spec: WorkSpec
    privileged: bool

    def render(self, replicas: int | None, overrides: Sequence[int]) -> list[WantedObject]:
        """Set the replicas, apply the overrides (so one can pin the replicas), then check permissions on the result."""
        manifests = [self._prepared(manifest) for manifest in self.spec.manifests]
        scaled = self._replica_target
        if scaled is not None and replicas is not None:
            manifests[scaled]["spec"]["replicas"] = replicas
        patcher = Patcher()
        for number in overrides:
            for ordinal in self._targets_of(number):
                patcher.apply(self.spec.overrides[number], manifests[ordinal], f"overrides[{number}]")
        self._check_result(manifests)
        autoscaled = workloads.autoscaled(manifests)
        for manifest in manifests:
            workloads.label_pods(manifest, self.namespace, self.spec.placement)
            workloads.drop_repeated_variables(manifest)
        objects = [
            self._desired_object(ordinal, manifest, ordinal == scaled, _object_key(manifest)[1:] in autoscaled)
            for ordinal, manifest in enumerate(manifests)
        ]
        if scaled is not None and replicas is not None:
            share = dig(manifests[scaled], "spec", "replicas")
            objects[scaled] = objects[scaled].replace(share=share if type(share) is int else None)
        return objects

    def check(self) -> None:
        """Validate a spec when it is written: refuse what would fail to render on every cluster."""
        self._check_variables([each.manifest for each in self.render(None, ())])
        overrides = self.spec.overrides
        targets = [self._targets_of(number) for number in range(len(overrides))]
        if sum(len(each.patch) * len(hit) for each, hit in zip(overrides, targets, strict=True)) > MAX_PATCH_STEPS:
            raise Invalid(f"overrides: patch operations times their targets may come to at most {MAX_PATCH_STEPS}")
        self._check_targets("overrides", overrides)
        self._check_targets("options", self.spec.options)
        patcher, patched, changed = Patcher(), set[int](), set[int]()
        for number, ordinals in enumerate(targets):
            manifests = [self.spec.manifests[ordinal] for ordinal in ordinals]
            known = changed.isdisjoint(ordinals) and not (overrides[number].patch or overrides[number].merge)
            workloads.check_rewrites(overrides[number].images, manifests, f"overrides[{number}]", known=known)
            changed.update(ordinals)
            for ordinal in ordinals if overrides[number].patch or overrides[number].merge else ():
                # It may depend on an earlier override, and whether both apply differs by cluster.
                self._try_alone(patcher, number, ordinal, may_fail=ordinal in patched)
                patched.add(ordinal)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """Those that the manifests read. Each override may read more."""
        return tuple(sorted(variables_in(self.spec.manifests))) if self.spec.substitute else ()

    @cached_property
    def _sample_values(self) -> dict[str, str]:
        """For trying the spec without a cluster. No two are equal, or names that differ would seem to collide."""
        variables = set(self.variables).union(*map(variables_of, self.spec.overrides))
        if len(variables) > MAX_VARIABLES:
            raise Invalid(f"substitute: a work may read at most {MAX_VARIABLES} different variables")
        return {variable: f"<{number}>" for number, variable in enumerate(variables)}

    def _check_variables(self, manifests: list[Manifest]) -> None:
        if self.spec.substitute:
            fill(manifests, self._sample_values, "of any name")

    def _targets_of(self, override: int) -> list[int]:
        target = self.spec.overrides[override].target
        return [ordinal for ordinal, each in enumerate(self.spec.manifests) if target.matches(each, self.namespace)]

    def _check_targets(self, field: str, rules: Sequence[Override | Option]) -> None:
        for number, rule in enumerate(rules):
            if not any(rule.target.matches(manifest, self.namespace) for manifest in self.spec.manifests):
                raise Invalid(f"{field}[{number}].target: matches no manifest")

    def _try_alone(self, patcher: Patcher, number: int, ordinal: int, *, may_fail: bool) -> None:
        manifest = self._prepared(self.spec.manifests[ordinal])
        if ordinal == self._replica_target:
            manifest["spec"].setdefault("replicas", 1)
        try:
            patcher.apply(self.spec.overrides[number], manifest, f"overrides[{number}]")
        except OverrideFailed:
            if not may_fail:
                raise
        else:
            self._check_permissions(manifest, f"overrides[{number}]")
            self._check_variables([manifest])

    def _prepared(self, given: Manifest) -> Manifest:
        manifest = without_cluster_fields(given, self._volumes)
        metadata = manifest["metadata"]
        metadata["namespace"] = metadata.get("namespace") or self.namespace
        if is_known_cluster_scoped(manifest):
            del metadata["namespace"]
        return manifest

    @cached_property
    def _volumes(self) -> set[str]:
        return {each["metadata"]["name"] for each in self.spec.manifests if each["kind"] == "PersistentVolume"}

    @cached_property
    def _replica_target(self) -> int | None:
        """The index of the manifest that gets the cluster's share of replicas."""
        found = workloads.replica_targets(self.spec.manifests, self.spec.replica_target, self.namespace, self.name)
        if self.spec.replica_target is not None and len(found) != 1:
            raise Invalid(f"replicaTarget: must match one manifest that has a spec, but matches {len(found)}")
        return found[0] if found else None

    def _check_result(self, manifests: list[Manifest]) -> None:
        if not self.privileged:
            check_team_namespace(self.namespace)
        first_at: dict[tuple[str, ...], int] = {}
        for ordinal, manifest in enumerate(manifests):
            self._check_permissions(manifest, f"manifests[{ordinal}]")
            if (first := first_at.setdefault(_object_key(manifest), ordinal)) != ordinal:
                raise Invalid(f"manifests[{ordinal}]: {title(manifest)} is also manifests[{first}]")

    def _check_permissions(self, manifest: Manifest, where: str) -> None:
        try:
            if not self.privileged:
                check_team_manifest(manifest, self.namespace)
        except Forbidden as refusal:
            raise Forbidden(f"{where}: {refusal.detail}", code=refusal.code) from None

    def _desired_object(self, ordinal: int, manifest: Manifest, scaled: bool, autoscaled: bool) -> WantedObject:
        given = self.spec.manifests[ordinal]
        options = [option for option in self.spec.options if option.target.matches(given, self.namespace)]
        feedback = {rule.name: rule for option in options for rule in option.feedback if not is_secret(manifest)}
        if len(feedback) > MAX_FEEDBACK_RULES:
            raise Invalid(f"options: {title(manifest)} has more than {MAX_FEEDBACK_RULES} feedback rules")
        ignored = {field for option in options for field in option.ignore_fields}
        return WantedObject(
            manifest=manifest,
            scaled=scaled,
            ignore_fields=sorted(ignored | {"/spec/replicas"} if autoscaled else ignored),
            create_only=any(option.create_only for option in options),
            adopt=any(option.adopt for option in options),
            orphan=any(option.orphan for option in options),
            feedback=list(feedback.values()),
            ready_when=next((option.ready_when for option in reversed(options) if option.ready_when), None),
        )


def variables_of(override: Override) -> set[str]:
    return variables_in([override.merge, *(operation.value for operation in override.patch)])


def _object_key(manifest: Manifest) -> tuple[str, str, str, str]:
    group, kind = group_kind(manifest)
    return group, manifest["metadata"].get("namespace") or "", kind, manifest["metadata"]["name"]
