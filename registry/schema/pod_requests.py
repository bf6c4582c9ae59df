"""A pod's effective resource requests, counted as kube-scheduler counts it. Amounts are in milli."""

from collections.abc import Iterable, Mapping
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

    def held_by(container: dict[str, Any]) -> Amounts:
        return _while_resizing(_declared(container), statuses.get(container["name"], {}), infeasible)

    sidecars: Amounts = {}
    starting: Amounts = {}
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            add(sidecars, held_by(container))
        else:
            _raise_to(starting, add(_declared(container), sidecars))
    need = sidecars
    for container in spec["containers"]:
        add(need, held_by(container))
    _raise_to(need, starting)

    if pod_level := spec.get("resources", {}).get("requests"):
        for name, amount in _while_resizing(clamped_amounts(pod_level), status, infeasible).items():
            if name in ("cpu", "memory") or name.startswith("hugepages-"):
                need[name] = amount
    return add(need, clamped_amounts(spec.get("overhead", {})))


def _declared(container: dict[str, Any]) -> Amounts:
    resources = container.get("resources", {})
    return clamped_amounts(resources.get("limits", {}) | resources.get("requests", {}))


def _while_resizing(declared: Amounts, status: dict[str, Any], infeasible: bool) -> Amounts:
    """For a container or a whole pod, whose statuses have the same fields."""
    if "resources" not in status:
        return declared
    need = {} if infeasible else declared
    _raise_to(need, clamped_amounts(status["resources"].get("requests", {})))
    _raise_to(need, clamped_amounts(status.get("allocatedResources", {})))
    return need


def clamped_amounts(quantities: Mapping[str, str]) -> Amounts:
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


def sum_of(parts: Iterable[Mapping[str, int]]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        add(total, part)
    return total


def _raise_to(total: Amounts, other: Amounts) -> None:
    for name, amount in other.items():
        total[name] = max(total.get(name, 0), amount)
