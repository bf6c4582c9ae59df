"""Base classes and scalar types of the wire models."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, AwareDatetime, ConfigDict, Field, GetJsonSchemaHandler, ValidationError
from pydantic.alias_generators import to_camel

from registry.schema.field_docs import field_docs
from registry.schema.pydantic_internals import FailFastModel


class Model(FailFastModel):
    """An immutable camelCase document. Unknown fields are skipped, so an old client can read a newer registry."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        hide_input_in_errors=True,
    )

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @classmethod
    def field_descriptions(cls) -> dict[str, str]:
        """Each field's docstring, by its name on the wire."""
        docs = field_docs(cls)
        return {field.alias or name: docs[name] for name, field in cls.model_fields.items() if name in docs}

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, text in cls.field_descriptions().items():
            if name in properties:
                properties[name]["description"] = text
        return schema


class Input(Model):
    """A document that someone sends us. An unknown field is an error, never ignored."""

    model_config = ConfigDict(extra="forbid")


def is_none(value: object) -> bool:
    """For `Field(exclude_if=...)`: leave an absent value out of the JSON."""
    return value is None


def is_empty(value: object) -> bool:
    """Likewise for an empty, zero or false one."""
    return not value


def timestamp(seconds: float) -> datetime:
    """Seconds since the epoch as a wire time, which like Kubernetes' has whole seconds."""
    return datetime.fromtimestamp(int(seconds), UTC)


def time_text(moment: datetime) -> str:
    """A time in UTC, as Kubernetes writes it."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("must be between the years 1970 and 9998")
    return moment.astimezone(UTC)


Time = Annotated[AwareDatetime, AfterValidator(_in_utc)]
Count = Annotated[int, Field(strict=True, ge=0, le=2**31 - 1)]
PositiveCount = Annotated[int, Field(strict=True, ge=1, le=2**31 - 1)]
Flag = Annotated[bool, Field(strict=True)]

ItemT = TypeVar("ItemT")


class Page(Model, Generic[ItemT]):
    """One page of a list, sorted by name."""

    items: list[ItemT]
    revision: int
    """The revision that this page was read at. Watch from the first page's."""
    continue_: str | None = Field(default=None, alias="continue")
    """Pass as `continue` for the next page; null on the last."""


_ITEMS_SHOWN = 5
# Python calls these unprintable, but French, Japanese, Persian and the Indic scripts are written with them.
_IN_WRITING = "\u00a0\u202f\u3000\u200c\u200d"


def printable(text: str) -> str:
    """One line, with control and formatting characters (escapes, newlines, direction overrides) spelled out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in _IN_WRITING else ascii(each)[1:-1] for each in text)


def quote(text: str, limit: int = 80) -> str:
    """Someone else's text, shortened and escaped for a message."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def abbreviate(items: Sequence[str], separator: str = ", ") -> str:
    """The first few items for a message, and how many more there are."""
    more = f" and {len(items) - _ITEMS_SHOWN} more" if len(items) > _ITEMS_SHOWN else ""
    return separator.join(items[:_ITEMS_SHOWN]) + more


def and_more(total: int) -> str:
    """What follows a message that names only the first of `total` things."""
    return f" (and {total - 1} more)" if total > 1 else ""


def describe_invalid(error: ValidationError) -> str:
    """One line that names each offending field and the cause."""
    return describe_errors(error.errors(include_url=False))


def describe_errors(faults: Any, shown: int = 3) -> str:
    """The same for a list of validation errors, as `ValidationError.errors()` returns it."""
    described = [_describe_error(error) for error in faults[:shown]]
    if len(faults) > shown:
        described.append(f"and {len(faults) - shown} more")
    return "; ".join(described)


def _describe_error(error: Any) -> str:
    steps = [step for step in error["loc"] if step != "[key]"]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{quote(step)[1:-1]}" for step in steps).lstrip(".")
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        cause = "unknown field"
    elif error["type"] == "string_type" and isinstance(error["input"], bool | int | float):
        kind = "boolean" if isinstance(error["input"], bool) else "number"
        cause = f"must be a string, but was read as the {kind} {str(error['input']).lower()}; put it in quotes"
    return f"{path}: {cause}" if path else cause


describe_faults = describe_errors  # Its name in 0.1.0.
