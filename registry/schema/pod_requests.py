"""What a pod takes from its node, counted as kube-scheduler counts it. Amounts are in milli."""

from collections.abc import Mapping
from typing import Any

from registry.schema.quantities import MAX_MILLI, parse_quantity

Amounts = dict[str, int]


def pod_requests(pod: dict[str, Any]) -> Amounts:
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


def _declared(container: dict[str, Any]) -> Amounts:
    resources = container.get("resources", {})
    return _amounts(resources.get("limits", {}) | resources.get("requests", {}))


def _while_resizing(container: dict[str, Any], statuses: Mapping[str, dict[str, Any]], infeasible: bool) -> Amounts:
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
