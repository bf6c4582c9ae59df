"""Has a list or map judged only up to its first bad item.

Pydantic would collect every fault, each with a copy of the keys above it, so that 200 KiB could take a gigabyte.
"""

from typing import Any

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
_INNER = ("schema", "items_schema", "values_schema", "choices", "lax_schema", "strict_schema")


def stop_at_first_fault(schema: Any) -> None:
    """Changes a model's core schema, in place."""
    if isinstance(schema, list | tuple):
        for each in schema:
            stop_at_first_fault(each)
    elif isinstance(schema, dict):
        if schema["type"] in _COLLECTIONS:
            schema["fail_fast"] = True
        elif schema["type"] == "model-fields":
            stop_at_first_fault([*schema["fields"].values()])
        for name in _INNER:
            if name in schema:
                stop_at_first_fault(schema[name])
