"""Evaluates a DeviceClass's CEL selectors. Kubernetes' functions for quantities and versions are not available."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from claims_agent.kube.api import Object

if TYPE_CHECKING:
    from cel_expr_python import cel

_DOMAIN = re.compile(r"""\[\s*["']([^"']+)["']\s*\]""")


class SelectorError(Exception):
    """The expression cannot be compiled, or gives no boolean for this device."""


def selects(expression: str, driver: str, device: Object) -> bool:
    program = _compile(expression)
    if program is None:
        raise SelectorError
    # In Kubernetes, a domain that the device has nothing of is an empty map.
    domains = _DOMAIN.findall(expression)
    variable = {
        "driver": driver,
        "attributes": _by_domain(device.get("attributes", {}), driver, domains),
        "capacity": _by_domain(device.get("capacity", {}), driver, domains),
        "allowMultipleAllocations": device.get("allowMultipleAllocations", False),
    }
    result = program.eval(data={"device": variable}).value()
    if not isinstance(result, bool):
        raise SelectorError
    return result


def _by_domain(values: Object, driver: str, domains: list[str]) -> dict[str, dict[str, Any]]:
    by_domain: dict[str, dict[str, Any]] = {domain: {} for domain in domains}
    for qualified_name, value in values.items():
        domain, _, name = qualified_name.rpartition("/")
        plain = next((value[kind] for kind in ("string", "int", "bool") if kind in value), value)
        by_domain.setdefault(domain or driver, {})[name] = plain
    return by_domain


@lru_cache(maxsize=256)
def _compile(expression: str) -> "cel.Expression | None":
    try:
        return _environment().compile(expression)
    except RuntimeError:
        return None


@cache
def _environment() -> "cel.Env":
    # Imported here, because it takes about 15 MiB and most clusters have no use for it.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional

    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional()]
    return cel.NewEnv(variables={"device": cel.Type.DYN}, extensions=extensions)
