"""Kubernetes versions and ranges of them, such as `>=1.31,<1.35`.

A bound is compared on as many parts as it has: `<=1.32` includes 1.32.9, and `>1.32` starts at 1.33.
"""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from registry.schema.base import quote

Version = tuple[int, ...]

_PART = r"([0-9]{1,6})"
_VERSION = re.compile(rf"v?{_PART}\.{_PART}(?:\.{_PART})?(?![0-9])")
_BOUND = re.compile(rf"\s*(>=|<=|==|!=|>|<|=|)\s*v?{_PART}(?:\.{_PART}(?:\.{_PART})?)?(?:\+|[-+][0-9A-Za-z.+-]+)?\s*")
_COMPARISONS: dict[str, Callable[[Version, Version], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "": operator.eq,
}


@dataclass(frozen=True, slots=True)
class Bound:
    compare: Callable[[Version, Version], bool]
    version: Version


@lru_cache(maxsize=256)
def parse_version(text: str | None) -> Version | None:
    """Major, minor and patch, without a vendor's suffix such as `-eks-a1b2`. None if there is no such version."""
    match = _VERSION.match(text or "")
    return None if match is None else tuple(map(int, match.groups("0")))


def in_range(version: Version | None, bounds: tuple[Bound, ...]) -> bool:
    return version is not None and all(bound.compare(version[: len(bound.version)], bound.version) for bound in bounds)


@lru_cache(maxsize=256)
def parse_range(text: str) -> tuple[Bound, ...]:
    """Raises ValueError with the cause."""
    bounds = tuple(_parse_bound(term) for term in text.split(","))
    if not any(in_range(version, bounds) for version in _edges(bounds)):
        raise ValueError(f"no version can be in the range {quote(text)}")
    return bounds


def _parse_bound(term: str) -> Bound:
    match = _BOUND.fullmatch(term)
    if match is None:
        raise ValueError(f"{quote(term)} is not a version bound: write a range such as '>=1.31,<1.35'")
    symbol, *parts = match.groups()
    return Bound(_COMPARISONS[symbol], tuple(int(part) for part in parts if part is not None))


def _edges(bounds: tuple[Bound, ...]) -> list[Version]:
    """Every version at which a range could begin."""
    named = [bound.version for bound in bounds]
    following = [(*version[:-1], version[-1] + 1) for version in named]
    return [(*version, 0, 0, 0)[:3] for version in ((), *named, *following)]


def _check_range(text: str) -> str:
    parse_range(text)
    return text


VersionRange = Annotated[str, Field(max_length=128), AfterValidator(_check_range)]
