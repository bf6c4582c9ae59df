"""Values that a work asks to have read from its objects, by JSONPath."""

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool

from registry.schema.base import Input, Model, is_none, quote

if TYPE_CHECKING:
    from jsonpath import CompoundJSONPath, JSONPath

MAX_FEEDBACK_RULES = 16
MAX_FEEDBACK_LENGTH = 1024

FeedbackName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")]
FeedbackType = Literal["Integer", "Number", "Boolean", "String", "Json"]


@lru_cache(maxsize=256)
def compile_path(text: str) -> "JSONPath | CompoundJSONPath":
    """RFC 9535, also as kubectl writes it, less the parts whose cost has no useful bound."""
    import jsonpath  # Most commands never need it.

    path = text.removeprefix("{").removesuffix("}").removeprefix("$")
    if ".." in path or "$" in path or path.count("?") > 1 or path.count(",") > 1:
        raise ValueError(f"{quote(text)} may have no '..', no second '$', and at most one filter and one comma")
    environment = jsonpath.JSONPathEnvironment(strict=True)
    environment.function_extensions.clear()
    try:
        return environment.compile(f"${path}")
    except jsonpath.JSONPathError as error:
        raise ValueError(f"{quote(text)} is not a JSONPath such as .status.phase: {error.message}") from None


def _check_path(text: str) -> str:
    compile_path(text)
    return text


_JsonPath = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_check_path)]
_Scalar = (
    StrictBool
    | Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)]
    | Annotated[float, Field(strict=True, allow_inf_nan=False)]
    | Annotated[str, Field(max_length=MAX_FEEDBACK_LENGTH)]
)


class ReadyWhen(Input):
    json_path: _JsonPath
    equals: _Scalar


class FeedbackRule(Input):
    name: FeedbackName
    json_path: _JsonPath
    type: FeedbackType | None = None
    """What the value must be. Default: whatever it is."""


class FeedbackValue(Model):
    name: FeedbackName
    type: FeedbackType | None = Field(default=None, exclude_if=is_none)
    value: _Scalar | None = None
    """An object, an array or several matches come as JSON text."""
    problem: Literal["NotFound", "WrongType", "TooLarge"] | None = Field(default=None, exclude_if=is_none)
    """Why there is no value."""
