"""The order in which a work's objects are applied, and the order in which they are removed."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from claims_agent.work.applied_work import AppliedResource
from registry.schema.work_hooks import Hook

_DEFINITIONS = ("Namespace", "CustomResourceDefinition")
_CONFIGURATION = (
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "PriorityClass",
    "ClusterRole",
    "Role",
    "ResourceQuota",
    "LimitRange",
)
_BINDINGS = ("ClusterRoleBinding", "RoleBinding")
_AUTOSCALERS = ("HorizontalPodAutoscaler", "ScaledObject")
# Helm's order of installation. Other kinds follow, by name.
_HOOK_KINDS = (
    *("PriorityClass", "Namespace", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodDisruptionBudget"),
    *("ServiceAccount", "Secret", "ConfigMap", "StorageClass", "PersistentVolume", "PersistentVolumeClaim"),
    *("CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Service", "DaemonSet"),
    *("Pod", "ReplicationController", "ReplicaSet", "Deployment", "HorizontalPodAutoscaler", "StatefulSet", "Job"),
    *("CronJob", "IngressClass", "Ingress", "APIService", "MutatingWebhookConfiguration"),
    "ValidatingWebhookConfiguration",
)
_API_EXTENSION_GROUPS = ("admissionregistration.k8s.io", "apiregistration.k8s.io")
_BUILT_IN_GROUPS = {
    *("", "apps", "autoscaling", "batch", "policy", *_API_EXTENSION_GROUPS),
    *(
        f"{name}.k8s.io"
        for name in (
            "apiextensions",
            "certificates",
            "coordination",
            "discovery",
            "flowcontrol.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "resource",
            "scheduling",
            "storage",
        )
    ),
}


def is_definition(entry: AppliedResource) -> bool:
    return entry.kind in _DEFINITIONS


def is_custom(group: str) -> bool:
    return group not in _BUILT_IN_GROUPS


def apply_rank(entry: AppliedResource) -> int:
    """What others depend on comes first. Objects of one rank keep the work's own order."""
    stages = (_DEFINITIONS, _CONFIGURATION, _BINDINGS)
    rest = len(stages) + (entry.kind in _AUTOSCALERS)
    return next((rank for rank, kinds in enumerate(stages) if entry.kind in kinds), rest)


def hook_rank(entry: AppliedResource, hook: Hook) -> tuple[int, str, int, str, str]:
    """Helm goes by weight, then name, then kind. Argo CD goes by wave, then kind, then name."""
    kind = _HOOK_KINDS.index(entry.kind) if entry.kind in _HOOK_KINDS else len(_HOOK_KINDS)
    return hook.weight, "" if hook.is_argo else entry.name, kind, entry.kind, entry.name


def removal_steps(entries: Iterable[AppliedResource], waves: Mapping[str, int]) -> list[list[AppliedResource]]:
    """Each step must be gone before the next begins, so that a controller outlives what it has to clean up."""

    def step_of(entry: AppliedResource) -> tuple[int, int]:
        return _removal_rank(entry), -waves.get(entry.uid, 0)

    ordered = sorted(entries, key=lambda entry: (step_of(entry), -entry.ordinal))
    return [list(step) for _, step in groupby(ordered, step_of)]


def _removal_rank(entry: AppliedResource) -> int:
    kind = entry.kind
    steps = (
        is_custom(entry.group),
        # A webhook or an APIService whose server is gone would block other deletions.
        entry.group in _API_EXTENSION_GROUPS,
        kind in ("Ingress", "Service"),
        # Claims go with the pods that use them: a claim cannot go first.
        kind not in (*_BINDINGS, *_CONFIGURATION, *_DEFINITIONS),
        kind in _BINDINGS,
        kind in _CONFIGURATION,
        kind == "CustomResourceDefinition",
        kind == "Namespace",
    )
    return steps.index(True)
