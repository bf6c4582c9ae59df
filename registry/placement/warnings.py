"""Warnings about a query that is valid, but probably not what its writer meant. They never depend on the clusters."""

from functools import lru_cache

from registry.placement.references import References
from registry.schema.placement import PlacementRules
from registry.schema.quantities import is_in_bytes, parse_quantity

_SMALL_BYTES = 100_000


def warnings_of(rules: PlacementRules, references: References) -> list[str]:
    warnings = [*_doubts("requests", *rules.requests.items())]
    if rules.overhead:
        warnings += _doubts("overhead", *rules.overhead.items())
    if rules.affinity or rules.anti_affinity:
        missing = sorted(set(rules.placements_named).difference(references.placements))
        warnings += [f"placement {key} does not exist, and so is nowhere" for key in missing]
    return warnings


@lru_cache(maxsize=256)
def _doubts(field: str, *quantities: tuple[str, str]) -> tuple[str, ...]:
    return tuple(f"{field}: {doubt}" for each in quantities if (doubt := _doubt_about(*each)))


def _doubt_about(resource: str, quantity: str) -> str | None:
    milli, given = parse_quantity(quantity), f"{resource} {quantity}"
    if not milli:
        return None
    if is_in_bytes(resource):
        if quantity.endswith("m") and milli < _SMALL_BYTES * 1000:
            return f"{given} is in thousandths of a byte; did you mean {quantity[:-1]}Mi?"
        if quantity[-1].isdigit() and milli < _SMALL_BYTES * 1000:
            return f"{given} is in bytes; did you mean {quantity}Mi or {quantity}Gi?"
    elif resource == "cpu":
        if quantity.endswith(("M", "Mi")):
            return f"{given} is millions of cores; did you mean {quantity.rstrip('Mi')}m?"
        if quantity.endswith(("G", "Gi")):
            return f"{given} is billions of cores; is that meant for memory?"
        if quantity.isdigit() and int(quantity) >= 250:
            return f"{given} is in whole cores; did you mean {quantity}m?"
    elif milli % 1000:
        return f"{given} is not a whole number, which Kubernetes requires of this resource"
    return None
