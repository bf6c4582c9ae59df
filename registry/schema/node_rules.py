"""A pod's rules on nodes, in the shapes that a pod spec has them."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from registry.schema.base import Input, is_none, quote
from registry.schema.limits import MAX_SELECTOR_TERMS, MAX_SELECTOR_VALUES, MAX_TOLERATIONS
from registry.schema.names import DnsLabel, LabelKey, LabelValue
from registry.schema.quantities import ResourceList
from registry.schema.selectors import Operator, Requirement, Requirements, parse_int64
from registry.schema.taints import Toleration

MAX_NODE_SELECTOR_TERMS = 16
NODE_NAME = "metadata.name"
"""The only field that `matchFields` can name. Pools report their nodes' names as if it were a label."""

NodeLabels = Annotated[dict[LabelKey, LabelValue], Field(max_length=MAX_SELECTOR_TERMS)]
NodeTolerations = Annotated[list[Toleration], Field(max_length=MAX_TOLERATIONS)]


class NodeLabelRequirement(Input):
    key: LabelKey
    operator: Operator
    values: Annotated[list[LabelValue], Field(max_length=MAX_SELECTOR_VALUES)] | None = None

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        values = self.values or []
        if self.operator in ("Gt", "Lt"):
            if len(values) != 1 or parse_int64(values[0]) is None:
                raise ValueError(f"operator {self.operator} needs one whole number, not {quote(','.join(values))}")
        elif bool(values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"operator {self.operator} {'takes no' if values else 'needs'} values")
        return self


class NodeFieldRequirement(Input):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: list[Annotated[str, Field(pattern=r"^[a-z0-9.-]{1,253}$")]] = Field(min_length=1, max_length=1)


class NodeSelectorTerm(Input):
    """Matches a node that meets all of its requirements. An empty term matches no node."""

    match_expressions: Annotated[list[NodeLabelRequirement], Field(max_length=MAX_SELECTOR_TERMS)] | None = None
    match_fields: Annotated[list[NodeFieldRequirement], Field(max_length=MAX_SELECTOR_TERMS)] | None = None

    @property
    def requirements(self) -> Requirements:
        both: list[NodeLabelRequirement | NodeFieldRequirement] = [
            *(self.match_expressions or ()),
            *(self.match_fields or ()),
        ]
        return tuple(Requirement(each.key, each.operator, tuple(each.values or ())) for each in both)


NodeSelectorTerms = Annotated[list[NodeSelectorTerm], Field(min_length=1, max_length=MAX_NODE_SELECTOR_TERMS)]


class RequiredNodes(Input):
    node_selector_terms: NodeSelectorTerms
    """A node must match one of these."""


class NodeAffinity(Input):
    """A pod's `affinity.nodeAffinity`, or only what it has under `requiredDuringSchedulingIgnoredDuringExecution`."""

    required_during_scheduling_ignored_during_execution: RequiredNodes | None = Field(default=None, exclude_if=is_none)
    preferred_during_scheduling_ignored_during_execution: list[dict[str, Any]] | None = Field(
        default=None, exclude_if=is_none, max_length=MAX_SELECTOR_TERMS
    )
    """Accepted so that a pod's can be pasted. It rules out no node, so it does not change room."""
    node_selector_terms: NodeSelectorTerms | None = Field(default=None, exclude_if=is_none)
    """Short for `requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.node_selector_terms and self.required_during_scheduling_ignored_during_execution:
            raise ValueError("give nodeSelectorTerms or requiredDuringSchedulingIgnoredDuringExecution, not both")
        requirements = [each for term in self.terms or () for each in term.requirements]
        if (
            len(requirements) > MAX_SELECTOR_TERMS
            or sum(len(each.values) for each in requirements) > MAX_SELECTOR_VALUES
        ):
            raise ValueError(
                f"its terms may have at most {MAX_SELECTOR_TERMS} requirements and {MAX_SELECTOR_VALUES} values in all"
            )
        return self

    @property
    def terms(self) -> list[NodeSelectorTerm] | None:
        """None if nothing is required."""
        required = self.required_during_scheduling_ignored_during_execution
        return required.node_selector_terms if required else self.node_selector_terms


class PodRules(Input):
    """The fields of a query that say where its pods could run, apart from `requests`. Records store them this way."""

    node_selector: NodeLabels = Field(default_factory=dict)
    node_affinity: NodeAffinity | None = None
    node_tolerations: NodeTolerations = Field(default_factory=list)
    namespace: DnsLabel | None = None
    overhead: ResourceList = Field(default_factory=dict)


NO_POD_RULES = PodRules()


def node_rules_of_pod(spec: dict[str, Any]) -> PodRules | None:
    """None if a pod spec has none. As for the API server, a null is the same as a missing field."""
    affinity, tolerations = spec.get("affinity"), spec.get("tolerations")
    if isinstance(tolerations, list):
        tolerations = [_without_nulls(each) for each in tolerations]
    given = {
        "nodeSelector": spec.get("nodeSelector"),
        "nodeAffinity": affinity.get("nodeAffinity") if isinstance(affinity, dict) else None,
        "nodeTolerations": tolerations,
    }
    given = {field: value for field, value in given.items() if value}
    return PodRules.model_validate(given) if given else None


def _without_nulls(value: Any) -> Any:
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value
