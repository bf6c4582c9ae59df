"""Rules that choose clusters, in the forms that the tools share.

A rule that cannot be converted is replaced by one that admits fewer clusters, never by one that admits more.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from registry.cli.conversion.drafts import Spec, compact
from registry.cli.conversion.fields import Fields
from registry.schema.base import describe_invalid
from registry.schema.selectors import StructuredSelector, matches, requirements_of
from registry.schema.taints import Toleration


@dataclass(frozen=True)
class Term:
    """Matches a cluster when all its parts do."""

    labels: Spec
    claims: Spec
    expressions: Sequence[str] = ()


def read_selector(parent: Fields, key: str = "labelSelector") -> Spec:
    fields = parent.child(key)
    expressions = [read_expression(each) for each in fields.children("matchExpressions")]
    selector = compact(matchLabels=fields.text_map("matchLabels"), matchExpressions=expressions)
    try:
        StructuredSelector.model_validate(selector)
    except ValidationError as error:
        raise parent.error(key, describe_invalid(error)) from None
    return selector


def read_expression(fields: Fields) -> Spec:
    return compact(key=fields.text("key"), operator=fields.text("operator"), values=fields.texts("values"))


def selects(selector: Spec, labels: Mapping[str, str]) -> bool:
    return matches(requirements_of(StructuredSelector.model_validate(selector)), labels)


def both(first: Spec, second: Spec) -> Spec:
    """A selector that matches what both do."""
    if not (first and second):
        return first or second
    labels = [{"key": key, "operator": "In", "values": [value]} for key, value in second.get("matchLabels", {}).items()]
    expressions = [*first.get("matchExpressions", ()), *labels, *second.get("matchExpressions", ())]
    return first | {"matchExpressions": expressions}


def any_of(terms: Sequence[Term]) -> Spec:
    """The fields of a placement that admit a cluster if any term does."""
    if not terms:
        return {"clusters": []}
    selectors = [compact(labelSelector=term.labels, claimSelector=term.claims) for term in terms]
    if len(terms) == 1:
        return selectors[0] | compact(expression=_all(terms[0].expressions))
    if not any(term.expressions for term in terms):
        return {"anyOf": selectors}
    # An entry of anyOf holds no expression, so the selectors become part of one.
    parts = ([*_as_cel("labels", term.labels), *_as_cel("claims", term.claims), *term.expressions] for term in terms)
    return {"expression": " || ".join(f"({_all(each) or 'true'})" for each in parts)}


def up_to(fields: Fields, key: str) -> Spec:
    """That many clusters, or all that match if those are fewer."""
    if not (count := fields.number(key, 0)):
        return {"clusters": []}
    note_other_choice(fields, key)
    # With a minimum, a placement that falls short of it would keep clusters that no longer match.
    fields.note(key, "it became maxClusters, so having fewer does not show as unmet")
    return {"minClusters": 0, "maxClusters": count}


def note_other_choice(fields: Fields, key: str) -> None:
    fields.note(key, "the registry may choose other clusters than those in use; set `clusters` to keep them")


def close_if_unread(fields: Fields, spec: Spec) -> None:
    """An unknown field among the rules may have kept clusters out."""
    for path in fields.unread():
        fields.original.consumed.add(path)
        message = "left out: it is unknown and may keep clusters out, so the placement has `clusters: []`"
        fields.original.notes[path, message] = None
        spec["clusters"] = []


def read_toleration(fields: Fields, effect: str) -> Spec:
    return compact(key=fields.text("key"), operator=fields.text("operator"), value=fields.text("value"), effect=effect)


def add_toleration(spec: Spec, fields: Fields, toleration: Spec) -> None:
    try:
        Toleration.model_validate(toleration)
    except ValidationError as error:
        fields.drop(None, describe_invalid(error))
    else:
        spec.setdefault("tolerations", []).append(toleration)


def _all(expressions: Sequence[str]) -> str:
    return expressions[0] if len(expressions) == 1 else " && ".join(f"({each})" for each in expressions)


def _as_cel(attribute: str, selector: Spec) -> list[str]:
    parts = []
    for each in requirements_of(StructuredSelector.model_validate(selector)):
        key = json.dumps(each.key)
        test = f"{key} in cluster.{attribute}"
        if each.values:
            test += f" && cluster.{attribute}[{key}] in {json.dumps(each.values, ensure_ascii=False)}"
        parts.append(test if each.operator in ("In", "Exists") else f"!({test})")
    return parts
