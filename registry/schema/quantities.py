"""Kubernetes quantities, held as whole thousandths ("milli") of a unit."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated

from pydantic import BeforeValidator, Field

from registry.schema.base import quote
from registry.schema.limits import MAX_RESOURCE_NAMES
from registry.schema.names import LabelKey

MAX_MILLI = 2**63 - 1
_MAX_LENGTH = 64

_QUANTITY = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]))?")
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ei": 60, "Pi": 50, "Ti": 40, "Gi": 30, "Mi": 20, "Ki": 10}
_COMMON_UNITS = {"": 1000, "m": 1} | {suffix: 1000 << power for suffix, power in _POWERS_OF_TWO.items()}


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> int:
    """The value in milli, rounded away from zero as Kubernetes does. It may exceed `MAX_MILLI`."""
    suffix = text.lstrip("0123456789")
    if suffix in _COMMON_UNITS and len(suffix) < len(text) <= _MAX_LENGTH:  # Most of what agents report.
        return int(text.removesuffix(suffix)) * _COMMON_UNITS[suffix]
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise ValueError(f"{quote(text)} is not a quantity: use a number with an optional suffix, such as 500m or 2Gi")
    sign, whole, fraction, exponent, suffix = match.groups("")
    digits = int(whole + fraction) << _POWERS_OF_TWO.get(suffix, 0)
    scale = 3 - len(fraction) + int(exponent or _POWERS_OF_TEN.get(suffix, 0))
    milli: int = digits * 10**scale if scale >= 0 else -(-digits // 10**-scale)
    return -milli if sign == "-" else milli


def is_in_bytes(resource: str) -> bool:
    return resource == "memory" or resource.endswith("storage") or resource.startswith("hugepages-")


def format_quantity(milli: int, resource: str = "") -> str:
    """The exact amount, with a binary suffix for resources that are counted in bytes."""
    units, remainder = divmod(milli, 1000)
    if remainder:
        return f"{milli}m"
    if units and is_in_bytes(resource):
        for suffix, power in _POWERS_OF_TWO.items():
            if units % (1 << power) == 0:
                return f"{units >> power}{suffix}"
    return str(units)


def parse_resources(quantities: Mapping[str, str]) -> dict[str, int]:
    return {resource: parse_quantity(text) for resource, text in quantities.items()}


def format_resources(amounts: Mapping[str, int]) -> dict[str, str]:
    """Amounts outside what the registry can hold are brought into range, which can only understate capacity."""
    return {name: format_quantity(min(max(milli, 0), MAX_MILLI), name) for name, milli in sorted(amounts.items())}


def _check_amount(value: object) -> str:
    # Kubernetes takes `cpu: 2` and `cpu: 0.5` unquoted.
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("must be a quantity, such as 500m or 2Gi")
    text = str(value)
    if not 0 <= parse_quantity(text) <= MAX_MILLI:
        raise ValueError(f"{quote(text)} is out of range: an amount runs from 0 to {MAX_MILLI // 1000}")
    return text


Quantity = Annotated[str, BeforeValidator(_check_amount, json_schema_input_type=str | float)]
ResourceList = Annotated[dict[LabelKey, Quantity], Field(max_length=MAX_RESOURCE_NAMES)]
