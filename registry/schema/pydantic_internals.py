"""The only module that reaches below pydantic's everyday API: core schemas, validators and serializers.

These can change in a minor release, so pyproject.toml has an upper bound on pydantic. Review this file to raise it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, GetCoreSchemaHandler
from pydantic_core import CoreSchema
from pydantic_core import PydanticSerializationError as PydanticSerializationError

ModelT = TypeVar("ModelT")

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
_INNER = ("schema", "items_schema", "values_schema", "choices", "lax_schema", "strict_schema")


def set_fail_fast(schema: Any) -> None:
    """Set `fail_fast` on every collection in a model's core schema, in place."""
    if isinstance(schema, list | tuple):
        for each in schema:
            set_fail_fast(each)
    elif isinstance(schema, dict):
        if schema["type"] in _COLLECTIONS:
            schema["fail_fast"] = True
        elif schema["type"] == "model-fields":
            set_fail_fast([*schema["fields"].values()])
        for name in _INNER:
            if name in schema:
                set_fail_fast(schema[name])


class FailFastModel(BaseModel):
    """Stops validating a list or map at its first invalid item.

    Pydantic would collect every error, each with a copy of the keys above it, so that 200 KiB could take a gigabyte.
    """

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        if not cls.__pydantic_complete__:
            set_fail_fast(handler.resolve_ref_schema(schema))
        return schema

    def encode(self) -> bytes:
        """The model as JSON, without the round trip through `str` that `model_dump_json` makes."""
        return self.__pydantic_serializer__.to_json(self)


def json_validator(model: type[ModelT]) -> Callable[[bytes | str], ModelT]:
    """`model.model_validate_json` without its Python wrapper, for hot loops. It also takes a pydantic dataclass."""
    return model.__pydantic_validator__.validate_json  # type: ignore[attr-defined, no-any-return]


def encode_dataclass(instance: Any) -> bytes:
    """A pydantic dataclass as JSON."""
    document: bytes = instance.__pydantic_serializer__.to_json(instance)
    return document


def override_default(model: BaseModel, field: str, value: object) -> None:
    """Set a field of a frozen model from its validator. The field still counts as unset."""
    model.__dict__[field] = value


stop_at_first_fault = set_fail_fast  # Its name in 0.1.0.
