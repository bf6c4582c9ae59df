"""What planning needs to know about a spec. It is read from the sealed spec when first needed, and is never stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from registry.delivery.sealing import unseal_text, work_context
from registry.delivery.workloads import replica_targets
from registry.identity.sealing import Sealer
from registry.schema.work_hooks import hook_of, wave_of
from registry.schema.work_manifests import Manifest, dig, group_kind
from registry.schema.works import Target

_RBAC = "rbac.authorization.k8s.io"
_CLUSTER_PERMISSIONS = "cluster permissions"


@dataclass(frozen=True)
class Job:
    ordinal: int
    namespace: str
    name: str
    digest: str
    """A keyed hash of the manifest, which is the same in every generation that leaves the Job unchanged."""


@dataclass(frozen=True)
class SpecFacts:
    handover_stated: bool
    """Whether the user wrote `rollout.handoverSeconds`. The work's record cannot tell that from the default."""
    replicas: int
    """What the manifest that takes the share asks for itself."""
    max_replicas: int | None
    """The limit of the work's own autoscaler for that manifest."""
    pinning_overrides: frozenset[int]
    """The overrides that replace the share with a count of their own."""
    jobs: tuple[Job, ...]
    """The Jobs that run once, wherever the work is. A hook sets up its own cluster, so it is not among them."""
    is_ordered: bool
    """Whether it has hooks, or more than one sync wave."""
    ready_when: frozenset[int]
    """The ordinals of the manifests that have such a rule."""
    provides: frozenset[str]
    """The permissions and custom kinds that it gives to other works."""
    uses: frozenset[str]
    """The same, that removing its objects may need."""


def read_facts(sealer: Sealer, work: str, sealed: str, *, privileged: bool) -> SpecFacts:
    namespace, name = work.split("/")
    spec = orjson.loads(unseal_text(sealer, sealed, work_context(work)))
    manifests: list[Manifest] = spec["manifests"]
    scaled = _scaled(spec, namespace, name)
    replicas = dig(scaled, "spec", "replicas")
    uses = {f"group {group_kind(each)[0]}" for each in manifests}
    return SpecFacts(
        handover_stated="handoverSeconds" in spec.get("rollout", {}),
        replicas=replicas if type(replicas) is int else int(scaled is not None),
        max_replicas=max(_autoscaler_limits(manifests, scaled), default=None) if scaled else None,
        pinning_overrides=frozenset(_pinning_overrides(spec, scaled, namespace) if scaled else ()),
        jobs=tuple(_jobs(sealer, manifests, namespace)),
        is_ordered=any(map(hook_of, manifests)) or len(set(map(wave_of, manifests))) > 1,
        ready_when=frozenset(_with_ready_when(spec, namespace)),
        provides=frozenset(filter(None, (_provided(each, namespace) for each in manifests)) if privileged else ()),
        uses=frozenset(uses if privileged else uses | team_permissions(namespace)),
    )


def team_permissions(namespace: str) -> set[str]:
    """What any team's work uses, as its objects are deleted in the name of a ServiceAccount of its namespace."""
    return {f"namespace {namespace}", _CLUSTER_PERMISSIONS}


def _scaled(spec: dict[str, Any], namespace: str, name: str) -> Manifest | None:
    manifests: list[Manifest] = spec["manifests"]
    target = None if spec.get("replicaTarget") is None else Target.model_validate(spec["replicaTarget"])
    return next((manifests[ordinal] for ordinal in replica_targets(manifests, target, namespace, name)), None)


def _autoscaler_limits(manifests: list[Manifest], scaled: Manifest) -> Iterator[int]:
    for each in manifests:
        # A HorizontalPodAutoscaler's field, or a KEDA ScaledObject's.
        limit = dig(each, "spec", "maxReplicas") or dig(each, "spec", "maxReplicaCount")
        if type(limit) is int and dig(each, "spec", "scaleTargetRef", "name") == scaled["metadata"]["name"]:
            yield limit


def _pinning_overrides(spec: dict[str, Any], scaled: Manifest, namespace: str) -> Iterator[int]:
    for number, override in enumerate(spec.get("overrides", ())):
        paths = {step["path"] for step in override.get("patch", ()) if step["op"] != "test"}
        merged = dig(override, "merge", "spec")
        pins = paths & {"/spec", "/spec/replicas"} or (isinstance(merged, dict) and "replicas" in merged)
        if pins and Target(**override.get("target", {})).matches(scaled, namespace):
            yield number


def _with_ready_when(spec: dict[str, Any], namespace: str) -> Iterator[int]:
    for option in spec.get("options", ()):
        if option.get("readyWhen"):
            target = Target(**option.get("target", {}))
            yield from (ordinal for ordinal, each in enumerate(spec["manifests"]) if target.matches(each, namespace))


def _jobs(sealer: Sealer, manifests: list[Manifest], namespace: str) -> Iterator[Job]:
    for ordinal, each in enumerate(manifests):
        if group_kind(each) == ("batch", "Job") and not hook_of(each):
            digest = sealer.digest("job", orjson.dumps(each, option=orjson.OPT_SORT_KEYS).decode())
            yield Job(ordinal, each["metadata"].get("namespace") or namespace, each["metadata"]["name"], digest)


def _provided(manifest: Manifest, namespace: str) -> str | None:
    (group, kind), metadata = group_kind(manifest), manifest["metadata"]
    if (group, kind) == ("apiextensions.k8s.io", "CustomResourceDefinition"):
        return f"group {dig(manifest, 'spec', 'group')}"
    if (group, kind) == ("", "Namespace"):
        return f"namespace {metadata['name']}"
    if (group, kind) in (("", "ServiceAccount"), (_RBAC, "Role"), (_RBAC, "RoleBinding")):
        return f"namespace {metadata.get('namespace') or namespace}"
    return _CLUSTER_PERMISSIONS if group == _RBAC else None
