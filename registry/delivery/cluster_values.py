"""Which labels and claims a work reads of a cluster, and their values.

An assignment stores the values that it was made with. So it renders the same whenever an agent fetches it, and a new
value makes a new assignment for that cluster alone.
"""

from collections.abc import Sequence
from typing import Protocol

from registry.delivery.records import Scope, Values
from registry.fleet.records import ClusterRecord
from registry.schema.errors import Invalid
from registry.schema.work_manifests import Manifest
from registry.schema.work_variables import MAX_VALUE_BYTES, fill


class Template(Protocol):
    """What a spec reads, as a `ContentRecord` has it."""

    @property
    def variables(self) -> tuple[str, ...]: ...

    @property
    def scopes(self) -> tuple[Scope, ...]: ...


def values_for(template: Template, overrides: Sequence[int], cluster: ClusterRecord) -> Values:
    values = tuple(_value(cluster, variable) for variable in _variables(template, overrides))
    return None if values and sum(len(value.encode()) for value in values if value) > MAX_VALUE_BYTES else values


def fill_in(
    manifests: Sequence[Manifest], template: Template, overrides: Sequence[int], values: Values, cluster: str
) -> None:
    if values is None:
        raise Invalid(f"the values that the work reads of cluster {cluster} come to over {MAX_VALUE_BYTES} bytes")
    # A leader of 0.1.0 writes assignments without values.
    fill(manifests, dict(zip(_variables(template, overrides), values, strict=False)), cluster)


def _variables(template: Template, overrides: Sequence[int]) -> Sequence[str]:
    if not overrides:
        return template.variables
    return sorted(set(template.variables).union(*(template.scopes[number].variables for number in overrides)))


def _value(cluster: ClusterRecord, variable: str) -> str | None:
    match variable.split(".", 1):
        case ["labels", key]:
            return cluster.all_labels.get(key)
        case ["claims", name]:
            return cluster.claims.get(name)
        case ["id"]:
            return cluster.id
    return cluster.name
