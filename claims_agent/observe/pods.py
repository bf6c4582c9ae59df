"""What a pod takes from its node, counted as kube-scheduler counts it. Amounts are in milli."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from claims_agent.kube.api import Object
from registry.schema.names import PLACEMENT_LABEL, PLACEMENT_NAMESPACE_LABEL
from registry.schema.quantities import MAX_MILLI, parse_quantity

COUNTED_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
ONE = 1000

Amounts = dict[str, int]
FrozenAmounts = tuple[tuple[str, int], ...]


class Pod(NamedTuple):
    """All that is kept of a pod. Its parts are shared with like pods, so that 100,000 take little room."""

    node: str
    requests: FrozenAmounts
    placement: str | None


def summarize_pod(pod: Object) -> Pod | None:
    node, metadata = pod["spec"].get("nodeName"), pod["metadata"]
    if not node or pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return None
    labels = metadata.get("labels", {})
    placement = None
    if name := labels.get(PLACEMENT_LABEL):
        placement = sys.intern(f"{labels.get(PLACEMENT_NAMESPACE_LABEL) or metadata['namespace']}/{name}")
    return Pod(sys.intern(node), freeze(pod_requests(pod) | {"pods": ONE}), placement)


def pod_requests(pod: Object) -> Amounts:
    spec, status = pod["spec"], pod.get("status", {})
    statuses = {
        each["name"]: each for each in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    }
    infeasible = status.get("resize") == "Infeasible" or any(
        condition["type"] == "PodResizePending" and condition.get("reason") == "Infeasible"
        for condition in status.get("conditions", ())
    )

    sidecars: Amounts = {}
    starting: Amounts = {}
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            add(sidecars, _while_resizing(container, statuses, infeasible))
        else:
            _raise_to(starting, add(_declared(container), sidecars))
    need = sidecars
    for container in spec["containers"]:
        add(need, _while_resizing(container, statuses, infeasible))
    _raise_to(need, starting)

    for name, amount in _amounts(spec.get("resources", {}).get("requests", {})).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            need[name] = amount
    return add(need, _amounts(spec.get("overhead", {})))


def _declared(container: Object) -> Amounts:
    resources = container.get("resources", {})
    return _amounts(resources.get("limits", {}) | resources.get("requests", {}))


def _while_resizing(container: Object, statuses: Mapping[str, Object], infeasible: bool) -> Amounts:
    status = statuses.get(container["name"], {})
    if "resources" not in status:
        return _declared(container)
    need = {} if infeasible else _declared(container)
    _raise_to(need, _amounts(status["resources"].get("requests", {})))
    _raise_to(need, _amounts(status.get("allocatedResources", {})))
    return need


def _amounts(quantities: Mapping[str, str]) -> Amounts:
    amounts = {}
    for name, text in quantities.items():
        try:
            amounts[name] = parse_quantity(text)
        except ValueError:  # Kubernetes takes any number of digits. One tenant's pod must not stop the reports.
            amounts[name] = MAX_MILLI
    return amounts


def add(total: Amounts, more: Mapping[str, int], times: int = 1) -> Amounts:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount * times
    return total


def _raise_to(total: Amounts, other: Amounts) -> None:
    for name, amount in other.items():
        total[name] = max(total.get(name, 0), amount)


def freeze(amounts: Amounts) -> FrozenAmounts:
    return _shared(tuple(sorted((sys.intern(name), amount) for name, amount in amounts.items())))


@lru_cache(maxsize=8192)
def _shared(amounts: FrozenAmounts) -> FrozenAmounts:
    """The first equal value that was seen."""
    return amounts
