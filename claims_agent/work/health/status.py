"""Reads an object's counts, conditions and times. A custom kind may put anything there, so no shape is assumed."""

from datetime import datetime

from claims_agent.kube.api import Object
from registry.schema.work_manifests import dig


def number(live: Object, *keys: str) -> int | None:
    value = dig(live, *keys)
    return value if type(value) is int and 0 <= value < 2**31 else None


def count(live: Object, *keys: str) -> int:
    """Kubernetes leaves out a count of zero."""
    return number(live, *keys) or 0


def entries(live: Object, *keys: str) -> list[Object]:
    value = dig(live, *keys)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def condition(live: Object, type_: str, status: str | None = "True") -> Object | None:
    """The condition of this type, if it has this status. None matches any status."""
    for each in entries(live, "status", "conditions"):
        if each.get("type") == type_ and status in (None, str(each.get("status"))):
            return each
    return None


def explain(found: Object) -> str:
    """The reason and message of a condition, an event or a container's state."""
    return ": ".join(str(found[key]) for key in ("reason", "message") if found.get(key)) or str(found.get("type", ""))


def seconds(timestamp: object) -> float:
    """Since the epoch. A missing time counts as long ago."""
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except ValueError:
        return 0


def created_at(live: Object) -> float:
    return seconds(dig(live, "metadata", "creationTimestamp"))
