"""What each namespace's ResourceQuotas leave for more pods.

A query does not describe a whole pod, so a quota with scopes counts if it covers an ordinary one: with requests, and
with no deadline, priority class or affinity across namespaces.
"""

from collections.abc import Iterable
from typing import NamedTuple

from claims_agent.kube.api import Object, Resource
from claims_agent.observe.pods import freeze
from registry.schema import limits
from registry.schema.names import is_label_key
from registry.schema.node_groups import FrozenAmounts
from registry.schema.pod_requests import Amounts, clamped_amounts
from registry.schema.quantities import format_resources

RESOURCE_QUOTAS = Resource("v1", "resourcequotas", "ResourceQuota")

_COMPUTE = ("cpu", "memory", "ephemeral-storage")


class Quota(NamedTuple):
    namespace: str
    left: FrozenAmounts


def summarize_quota(quota: Object) -> Quota | None:
    spec, status = quota.get("spec", {}), quota.get("status", {})
    scopes = [{"scopeName": name} for name in spec.get("scopes", ())]
    if not all(map(_covers_ordinary_pods, [*scopes, *spec.get("scopeSelector", {}).get("matchExpressions", ())])):
        return None
    used = clamped_amounts(status.get("used", {}))
    left: Amounts = {}
    # Admission enforces the status, which follows the spec a moment later.
    for hard in (spec.get("hard", {}), status.get("hard", {})):
        for name, amount in clamped_amounts(hard).items():
            if resource := _bounded_request(name):
                _lower(left, resource, max(amount - used.get(name, 0), 0))
    return Quota(quota["metadata"]["namespace"], freeze(left)) if left else None


def _covers_ordinary_pods(scope: Object) -> bool:
    if scope["scopeName"] == "PriorityClass":
        return scope.get("operator") in ("NotIn", "DoesNotExist")
    return scope["scopeName"] in ("NotBestEffort", "NotTerminating")


def _bounded_request(name: str) -> str | None:
    """The resource whose requests a quota of this name bounds. A pod's limit is at least its request."""
    prefix, _, rest = name.partition(".")
    if name in ("pods", "count/pods"):
        return "pods"
    if name in _COMPUTE or name.startswith("hugepages-"):
        return name
    if (prefix == "limits" and rest in _COMPUTE) or (prefix == "requests" and rest != "storage"):
        return rest if is_label_key(rest) else None
    return None


def quota_room(quotas: Iterable[Quota]) -> tuple[dict[str, dict[str, str]], int]:
    """What is left by namespace, and how many namespaces had to be left out. Exhausted ones are the last to go."""
    left: dict[str, Amounts] = {}
    for quota in quotas:
        for resource, amount in quota.left:
            _lower(left.setdefault(quota.namespace, {}), resource, amount)
    room: dict[str, dict[str, str]] = {}
    spare = limits.MAX_QUOTA_AMOUNTS
    for namespace in sorted(left, key=lambda name: (all(left[name].values()), name)):
        if len(room) < limits.MAX_QUOTA_NAMESPACES and len(left[namespace]) <= min(spare, limits.MAX_RESOURCE_NAMES):
            room[namespace] = format_resources(left[namespace])
            spare -= len(left[namespace])
    return room, len(left) - len(room)


def _lower(amounts: Amounts, resource: str, amount: int) -> None:
    amounts[resource] = min(amounts.get(resource, amount), amount)
