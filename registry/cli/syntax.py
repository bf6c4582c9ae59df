"""kubectl's spellings of labels, taints, tolerations and durations on a command line."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, get_args

from registry.cli.files import prefix_errors
from registry.schema.base import quote
from registry.schema.errors import Conflict, Invalid, NotFound
from registry.schema.taints import REGISTRY_TAINTS, Effect, Taint

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_EFFECTS = ", ".join(get_args(Effect))


def split_commas(words: Iterable[str] | None) -> list[str]:
    """The values of an option that may be repeated or given as `a,b`."""
    return [part.strip() for word in words or () for part in word.split(",")]


def parse_pairs(words: Iterable[str], *, removals: bool = False) -> dict[str, Any]:
    """`key=value` words; with `removals`, also `key-`, which gives None."""
    pairs: dict[str, str | None] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals and not (removals and word.endswith("-")):
            raise Invalid(f"{quote(word)} is not KEY=VALUE{' or KEY-' if removals else ''}")
        key = key if equals else key[:-1]
        if key in pairs:
            raise Invalid(f"key {quote(key)} is given twice")
        pairs[key] = value if equals else None
    return pairs


def parse_duration(text: str) -> int:
    """Seconds, from a bare number or from `90s`, `1h30m`, `7d`."""
    if not re.fullmatch(r"[0-9]{1,10}|([0-9]{1,10}[dhms])+", text):
        raise Invalid(f"{quote(text)} is not a duration, such as 90s, 1h30m or 7d")
    return sum(int(amount) * _UNITS[unit or "s"] for amount, unit in re.findall(r"([0-9]+)([dhms]?)", text))


def parse_since(text: str) -> datetime:
    """A duration before now, or a date or time in ISO 8601, which is in UTC unless it says otherwise."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    try:
        return datetime.fromtimestamp(max(int(time.time()) - parse_duration(text), 0), UTC)
    except Invalid:
        raise Invalid(f"{quote(text)} is neither a duration nor a time, such as 12h or 2026-03-01T22:00:00Z") from None


def parse_toleration(word: str) -> dict[str, str]:
    """`key[=value][:Effect]`. With no value it tolerates any, and the key `*` is any key."""
    subject, _, effect = word.partition(":")
    key, equals, value = subject.partition("=")
    if not key:
        raise Invalid(f"{quote(word)} is not KEY[=VALUE][:EFFECT]")
    return {
        "key": "" if key == "*" else key,
        "operator": "Equal" if equals else "Exists",
        "value": value,
        "effect": effect,
    }


@dataclass(frozen=True)
class TaintEdit:
    additions: list[Taint]
    removals: list[tuple[str, str]]
    """Key and effect; no effect stands for all."""

    @classmethod
    def parse(cls, words: Iterable[str]) -> "TaintEdit":
        """`key[=value]:Effect` adds; `key[=value]:Effect-` and `key-` remove."""
        edit = cls([], [])
        for word in words:
            subject, colon, effect = word.removesuffix("-").partition(":")
            key, _, value = subject.partition("=")
            with prefix_errors(f"taint {quote(word)}"):
                if key in REGISTRY_TAINTS:
                    raise Invalid("only the registry sets and clears this taint")
                if effect not in get_args(Effect) and (colon or not word.endswith("-")):
                    raise Invalid(f"use KEY[=VALUE]:EFFECT, with one of {_EFFECTS}")
                if word.endswith("-"):
                    edit.removals.append((key, effect))
                else:
                    edit.additions.append(Taint.model_validate({"key": key, "value": value, "effect": effect}))
        for taint in edit.additions:
            if edit._removes(taint):
                raise Invalid(f"taint {taint.key}:{taint.effect} cannot be both added and removed")
        return edit

    def apply(self, taints: list[Taint], *, overwrite: bool) -> list[Taint]:
        """The admin's taints after the edit. One that is added again as it is keeps its time."""
        for key, effect in self.removals:
            if not any(taint.key == key and effect in ("", taint.effect) for taint in taints):
                raise NotFound(f"the cluster has no taint {quote(f'{key}:{effect}' if effect else key)}")
        kept = {(t.key, t.effect): t for t in taints if t.key not in REGISTRY_TAINTS and not self._removes(t)}
        for taint in self.additions:
            old = kept.get((taint.key, taint.effect))
            if old is not None and old.value != taint.value and not overwrite:
                raise Conflict(f"the cluster already has the taint {old}; give --overwrite to replace it")
            if old is None or old.value != taint.value:
                kept[taint.key, taint.effect] = taint
        return list(kept.values())

    def _removes(self, taint: Taint) -> bool:
        return (taint.key, "") in self.removals or (taint.key, taint.effect) in self.removals
