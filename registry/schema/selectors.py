"""Label selectors with Kubernetes' meaning, in string and structured form. Both become a tuple of requirements."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, PlainValidator, field_validator, model_validator

from registry.schema.base import Input, quote
from registry.schema.claims import check_claim_name
from registry.schema.limits import MAX_SELECTOR_LENGTH, MAX_SELECTOR_TERMS, MAX_SELECTOR_VALUES
from registry.schema.names import check_label_key, check_label_value

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

_INTEGER = re.compile(r"[+-]?[0-9]{1,64}")
_TOKEN = re.compile(r"!=|==|[=!(),<>]|[^=!(),<> \t\r\n]+")
_SYMBOLS = frozenset(["!=", "==", "=", "!", "(", ")", ",", "<", ">", ""])
_SINGLE_VALUE_OPERATORS: dict[str, Operator] = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt"}
_SET_OPERATORS: dict[str, Operator] = {"in": "In", "notin": "NotIn"}


def parse_int64(text: str) -> int | None:
    """A label's value as `>` and `<` read it."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, value: str | None) -> bool:
        """Whether the key's value, or None for a missing key, meets this requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number = None if value is None else parse_int64(value)
        if number is None:
            return False
        return number > int(self.values[0]) if self.operator == "Gt" else number < int(self.values[0])

    def __str__(self) -> str:
        values = ",".join(self.values)
        single = len(self.values) == 1
        return {
            "In": f"{self.key}={values}" if single else f"{self.key} in ({values})",
            "NotIn": f"{self.key}!={values}" if single else f"{self.key} notin ({values})",
            "Exists": self.key,
            "DoesNotExist": f"!{self.key}",
            "Gt": f"{self.key}>{values}",
            "Lt": f"{self.key}<{values}",
        }[self.operator]


Requirements = tuple[Requirement, ...]


class SelectorExpression(Input):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[list[str], Field(max_length=MAX_SELECTOR_VALUES)] | None = None

    @field_validator("operator", mode="before")
    @classmethod
    def _point_to_string_form(cls, operator: object) -> object:
        if operator in ("Gt", "Lt"):
            raise ValueError("numbers are compared only in a selector's string form, such as 'cost<20' or 'cost>5'")
        return operator

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"operator {self.operator} {'takes no' if self.values else 'needs'} values")
        return self


class StructuredSelector(Input):
    match_labels: Annotated[dict[str, str], Field(max_length=MAX_SELECTOR_TERMS)] | None = None
    match_expressions: Annotated[list[SelectorExpression], Field(max_length=MAX_SELECTOR_TERMS)] | None = None


def requirements_of(selector: str | StructuredSelector | None) -> Requirements:
    """The requirements of a selector that was validated as a `LabelSelector` or `ClaimSelector`."""
    if selector is None:
        return ()
    if isinstance(selector, str):
        return _parse(selector)
    return (
        *(Requirement(key, "In", (value,)) for key, value in (selector.match_labels or {}).items()),
        *(Requirement(term.key, term.operator, tuple(term.values or ())) for term in selector.match_expressions or ()),
    )


def selectors_in(model: BaseModel) -> Iterator[str | StructuredSelector]:
    """Every selector in a model, at any depth. They are found by their fields' types, so a new one is never missed."""
    for name in fields_with_selectors(type(model)) & model.model_fields_set:
        value = getattr(model, name)
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str | StructuredSelector):
                yield each
            elif each is not None:
                yield from selectors_in(each)


@cache
def fields_with_selectors(model: type[BaseModel]) -> frozenset[str]:
    return frozenset(name for name, field in model.model_fields.items() if _holds_selectors(field.annotation))


def _holds_selectors(annotation: Any) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation is StructuredSelector or bool(fields_with_selectors(annotation))
    return any(map(_holds_selectors, get_args(annotation)))


def matches(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels.get(requirement.key)) for requirement in requirements)


@lru_cache(maxsize=256)
def _parse(text: str) -> Requirements:
    if len(text) > MAX_SELECTOR_LENGTH:
        raise ValueError(f"a selector may have at most {MAX_SELECTOR_LENGTH} characters")
    tokens = ["", *reversed(_TOKEN.findall(text))]  # A stack; the empty token marks the end.
    requirements: list[Requirement] = []
    while tokens[-1]:
        if requirements:
            _expect(tokens, ",")
        requirements.append(_parse_requirement(tokens))
    return tuple(requirements)


def _parse_requirement(tokens: list[str]) -> Requirement:
    negated = tokens[-1] == "!"
    if negated:
        tokens.pop()
    if tokens[-1] in _SYMBOLS:
        raise _unexpected(tokens[-1], "a key")
    key = tokens.pop()
    if negated or tokens[-1] in ("", ","):
        return Requirement(key, "DoesNotExist" if negated else "Exists")
    operator = tokens.pop()
    if operator in _SINGLE_VALUE_OPERATORS:
        return Requirement(key, _SINGLE_VALUE_OPERATORS[operator], (_optional_value(tokens),))
    if operator not in _SET_OPERATORS:
        raise _unexpected(operator, "one of =, ==, !=, in, notin, > or <")
    _expect(tokens, "(")
    values = [_optional_value(tokens)]
    while tokens[-1] == ",":
        tokens.pop()
        values.append(_optional_value(tokens))
    _expect(tokens, ")")
    return Requirement(key, _SET_OPERATORS[operator], tuple(dict.fromkeys(values)))


def _optional_value(tokens: list[str]) -> str:
    return "" if tokens[-1] in _SYMBOLS else tokens.pop()


def _expect(tokens: list[str], symbol: str) -> None:
    if tokens[-1] != symbol:
        raise _unexpected(tokens[-1], repr(symbol))
    tokens.pop()


def _unexpected(token: str, wanted: str) -> ValueError:
    return ValueError(f"expected {wanted} in the selector, found {quote(token) if token else 'its end'}")


def _check(requirements: Requirements, check_key: Callable[[str], str], check_value: Callable[[str], str]) -> None:
    if len(requirements) > MAX_SELECTOR_TERMS:
        raise ValueError(f"a selector may have at most {MAX_SELECTOR_TERMS} terms")
    if sum(len(requirement.values) for requirement in requirements) > MAX_SELECTOR_VALUES:
        raise ValueError(f"a selector may have at most {MAX_SELECTOR_VALUES} values")
    for requirement in requirements:
        check_key(requirement.key)
        for value in requirement.values:
            check_value(value)
        if requirement.operator in ("Gt", "Lt") and parse_int64(requirement.values[0]) is None:
            raise ValueError(f"> and < compare with a whole number, not {quote(requirement.values[0])}")


def parse_label_selector(selector: str | StructuredSelector | None) -> Requirements:
    """Raises ValueError with the cause."""
    requirements = requirements_of(selector)
    _check(requirements, check_label_key, check_label_value)
    return requirements


def parse_claim_selector(selector: str | StructuredSelector | None) -> Requirements:
    """As for labels, but keys are claim names and values are free text, as claims' are."""
    requirements = requirements_of(selector)
    _check(requirements, check_claim_name, str)
    return requirements


def _either_form(value: Any) -> str | StructuredSelector:
    # A plain union would report a validation error once for each form.
    if isinstance(value, str | StructuredSelector):
        return value
    if not isinstance(value, dict):
        raise ValueError("must be a string such as 'env=prod', or {matchLabels, matchExpressions}")
    return StructuredSelector.model_validate(value, by_name=False)


def _as_written(selector: str | StructuredSelector) -> str | dict[str, Any]:
    return selector if isinstance(selector, str) else selector.model_dump(exclude_none=True)


def _checked_by(parse: Callable[[Any], Requirements]) -> AfterValidator:
    parse_text = lru_cache(maxsize=256)(parse)

    def check(selector: str | StructuredSelector) -> str | StructuredSelector:
        (parse_text if isinstance(selector, str) else parse)(selector)
        return selector

    return AfterValidator(check)


_Selector = Annotated[
    str | StructuredSelector,
    PlainValidator(_either_form, json_schema_input_type=str | StructuredSelector),
    PlainSerializer(_as_written),
]
LabelSelector = Annotated[_Selector, _checked_by(parse_label_selector)]
ClaimSelector = Annotated[_Selector, _checked_by(parse_claim_selector)]
LabelSelectorText = Annotated[str, _checked_by(parse_label_selector)]
ClaimSelectorText = Annotated[str, _checked_by(parse_claim_selector)]
