"""Numeric claims and scores as integers, so that sums of preferences compare exactly."""

import re
from decimal import Context, Decimal
from functools import lru_cache

from registry.schema.scores import MAX_MAGNITUDE

_PLACES = 18
_CONTEXT = Context(prec=80)
_MAX_LENGTH = 64
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


def fixed_point(text: str) -> int:
    """A decimal number, in units of its 18th decimal place."""
    return round(Decimal(text).scaleb(_PLACES, _CONTEXT))


def claim_number(value: str | None) -> int | None:
    """None for a claim that is missing, is not a decimal number, or is out of range."""
    return _parse(value) if value and len(value) <= _MAX_LENGTH else None


@lru_cache(maxsize=16_384)
def _parse(text: str) -> int | None:
    return fixed_point(text) if _DECIMAL.fullmatch(text) and abs(float(text)) <= MAX_MAGNITUDE else None
