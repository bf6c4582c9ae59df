"""A limit on the keys of one object, since each unknown field costs a hundred times its size to report."""

from typing import Any

from registry.schema.errors import Invalid
from registry.schema.limits import KIB, MAX_OBJECT_KEYS

SMALL_BYTES = 64 * KIB
"""A document up to this size needs no check of its breadth."""


def check_breadth(document: Any) -> None:
    pending = [document] if type(document) in (dict, list) else []
    while pending:
        children = pending.pop()
        if type(children) is dict:
            if len(children) > MAX_OBJECT_KEYS:
                raise Invalid(f"an object may have at most {MAX_OBJECT_KEYS} keys", code="Malformed")
            children = children.values()
        pending += [child for child in children if type(child) in (dict, list)]
