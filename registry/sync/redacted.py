"""Lets an export whose Secrets are redacted be synced back to the registry that has their values."""

from collections import Counter, defaultdict
from typing import Any

import orjson


def canonical(document: Any) -> bytes:
    """For comparing, since to Python `true` equals `1`."""
    return orjson.dumps(document, option=orjson.OPT_SORT_KEYS)


def with_stored_secrets(wanted: dict[str, Any], redacted: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Put back each manifest or override that is exactly the redacted form of a stored one.

    Any other keeps its placeholders, for which the write refuses it. So does one that could stand for either of two.
    """
    restored = dict(wanted)
    for field in wanted.keys() & stored.keys() & {"manifests", "overrides"}:
        originals: dict[bytes, list[Any]] = defaultdict(list)
        for hidden, original in zip(redacted[field], stored[field], strict=True):
            originals[canonical(hidden)].append(original)
        forms = list(map(canonical, wanted[field]))
        certain = {form for form, count in Counter(forms).items() if count == len(originals[form])}
        restored[field] = [
            originals[form].pop(0) if form in certain else entry
            for form, entry in zip(forms, wanted[field], strict=True)
        ]
    return restored
