"""The query string of a list or a watch. As in Kubernetes, an unknown parameter is ignored."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from registry.schema.base import Model, quote
from registry.schema.limits import MAX_SELECTOR_TERMS
from registry.schema.multicluster import Object
from registry.schema.selectors import LabelSelectorText, Requirement, Requirements, matches, requirements_of

NAME, NAMESPACE = "metadata.name", "metadata.namespace"

_FIELD_TERM = re.compile(r"([^=!]*)(!=|==|=)([^=]*)")

WholeNumber = Annotated[int, Field(ge=0, lt=2**63)]


def parse_field_selector(text: str) -> Requirements:
    terms = [term for term in text.split(",") if term]
    if len(terms) > MAX_SELECTOR_TERMS:
        raise ValueError(f"a selector may have at most {MAX_SELECTOR_TERMS} terms")
    requirements = []
    for term in terms:
        if not (match := _FIELD_TERM.fullmatch(term)):
            raise ValueError(f"expected FIELD=VALUE or FIELD!=VALUE, found {quote(term)}")
        field, operator, value = match.groups()
        if field not in (NAME, NAMESPACE):
            raise ValueError(f"field {quote(field)} is not supported; use {NAME} or {NAMESPACE}")
        requirements.append(Requirement(field, "NotIn" if operator == "!=" else "In", (value,)))
    return tuple(requirements)


def _check_field_selector(text: str) -> str:
    parse_field_selector(text)
    return text


@dataclass(frozen=True)
class Selection:
    labels: Requirements
    fields: Requirements

    def admits(self, document: Object) -> bool:
        metadata = document["metadata"]
        fields = {NAME: metadata["name"], NAMESPACE: metadata.get("namespace", "")}
        return matches(self.fields, fields) and matches(self.labels, metadata["labels"])

    def could_admit(self, labels: dict[str, str]) -> bool:
        """Whether an object that has these labels, among others, may match."""
        return matches((each for each in self.labels if each.key in labels), labels)

    def only(self, field: str) -> str | None:
        """The one value that a field must have, if there is one."""
        return next((each.values[0] for each in self.fields if (each.key, each.operator) == (field, "In")), None)


class GetOptions(Model):
    # A restored 0.1.0 gave versions past 64 bits. An informer that has one lists again on a 410, but not on a 400.
    resource_version: Annotated[int, Field(ge=0)] | None = None
    """Answer from this version or a newer one. A watch sends what came after it, or with 0 or none, all there is."""
    include_object: Literal["None", "Metadata", "Object"] = "Metadata"
    """What each row of a Table carries."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value != ""} if isinstance(given, dict) else given


class ListOptions(GetOptions):
    label_selector: LabelSelectorText | None = None
    field_selector: Annotated[str, AfterValidator(_check_field_selector)] | None = None
    """Over `metadata.name` and `metadata.namespace`."""
    limit: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    """Default, or 0: everything."""
    continue_: Annotated[str, Field(max_length=1024)] | None = Field(default=None, alias="continue")
    resource_version_match: Literal["NotOlderThan", "Exact"] | None = None
    watch: bool = False
    allow_watch_bookmarks: bool = False
    send_initial_events: bool | None = None
    """Start a watch with what there is, then a bookmark annotated `k8s.io/initial-events-end`."""
    timeout_seconds: WholeNumber | None = None
    """End a watch after this long."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.send_initial_events is not None and not (self.watch and self.resource_version_match == "NotOlderThan"):
            raise ValueError("sendInitialEvents needs watch=true and resourceVersionMatch=NotOlderThan")
        if self.resource_version_match == "Exact" and (self.watch or not self.resource_version):
            raise ValueError("resourceVersionMatch=Exact is for a list with a resourceVersion other than 0")
        if self.resource_version_match and (self.send_initial_events if self.watch else self.resource_version) is None:
            raise ValueError("resourceVersionMatch needs resourceVersion in a list, and sendInitialEvents in a watch")
        if self.continue_ and (self.resource_version_match or (self.resource_version and not self.watch)):
            raise ValueError("continue holds its own version: give no resourceVersion or resourceVersionMatch with it")
        return self

    def selection(self, namespace: str | None) -> Selection:
        within = (Requirement(NAMESPACE, "In", (namespace,)),) if namespace else ()
        return Selection(requirements_of(self.label_selector), within + parse_field_selector(self.field_selector or ""))
