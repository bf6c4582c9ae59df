"""The order in which a work's objects are applied, and the order in which they are removed."""

from collections.abc import Iterable
from itertools import groupby

from claims_agent.work.applied_work import AppliedResource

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


def removal_steps(entries: Iterable[AppliedResource]) -> list[list[AppliedResource]]:
    """Each step must be gone before the next begins, so that a controller outlives what it has to clean up."""
    ordered = sorted(entries, key=lambda entry: (_removal_rank(entry), -entry.ordinal))
    return [list(step) for _, step in groupby(ordered, _removal_rank)]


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
