"""Parses a request's query string and body into validated models, within size limits."""

import asyncio
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, get_origin
from urllib.parse import parse_qsl, urlencode

from pydantic import BaseModel, ValidationError

from registry.schema.base import describe_invalid, quote
from registry.schema.documents import SMALL_BYTES, check_breadth, load_json, load_yaml
from registry.schema.errors import Invalid, TooLarge
from registry.schema.limits import MAX_JSON_VALUES, MAX_YAML_BODY_BYTES, MAX_YAML_NODES
from registry.schema.placement import PlacementRules
from registry.schema.previews import DRY_RUN
from registry.web.context import RequestContext

ModelT = TypeVar("ModelT", bound=BaseModel)

MIN_REVISION = "minRevision"


class ParsedQuery(NamedTuple):
    model: BaseModel | None
    min_revision: int
    remainder: bytes
    """The query string less `minRevision` and empty values, for FastAPI to read."""


@lru_cache(maxsize=256)
def parse_query(model: type[BaseModel] | None, query_string: bytes) -> ParsedQuery:
    fields = model.model_fields.values() if model else ()
    repeatable = {field.alias for field in fields if get_origin(field.annotation) is list}
    values = _read_query(query_string, {field.alias for field in fields}, repeatable)
    min_revision = parse_revision(MIN_REVISION, values.pop(MIN_REVISION, "0"))
    return ParsedQuery(validate(model, values) if model else None, min_revision, urlencode(values, doseq=True).encode())


def _read_query(query_string: bytes, known: Collection[object], repeatable: Collection[object]) -> dict[str, Any]:
    """Refuse unknown parameters, since ignoring a mistyped filter selects the whole fleet. Drop empty ones."""
    values: dict[str, Any] = {}
    for name, value in parse_qsl(query_string.decode("latin-1"), keep_blank_values=True):
        if name not in known and name != MIN_REVISION:
            raise Invalid(f"{quote(name)[1:-1]}: unknown query parameter")
        if name in repeatable:
            values.setdefault(name, []).append(value)
        elif name in values:
            raise Invalid(f"{name}: given twice")
        elif value:
            values[name] = value
        elif name == DRY_RUN:
            # As from a variable that was never set. Dropping it would carry out the write.
            raise Invalid(f"{DRY_RUN}: give true or false")
    return values


def parse_revision(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise Invalid(f"{name}: {quote(text)} is not a revision")
    return int(text)


def validate(model: type[ModelT], document: Any) -> ModelT:
    try:
        return model.model_validate(document, by_name=False)
    except ValidationError as error:
        raise Invalid(describe_invalid(error)) from None


def body_size(context: RequestContext, limit: int) -> int:
    """The most that will be read, by the headers. A body that is past the limit is never read."""
    size = limit if context.header(b"transfer-encoding") else context.content_length
    return size if size <= limit else 0


def is_heavy(context: RequestContext, size: int) -> bool:
    """Whether the body may take much memory or time."""
    return size > SMALL_BYTES or _is_yaml(context.header(b"content-type"))


def _is_yaml(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower().endswith("yaml")


async def read_body(context: RequestContext, limit: int) -> bytes:
    receive, declared_size = context.request.receive, context.content_length
    chunks, size, more = [], 0, True
    while more and max(size, declared_size) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Invalid("the body did not arrive whole", code="Malformed")
        chunks.append(message.get("body", b""))
        size, more = size + len(chunks[-1]), message.get("more_body", False)
    if max(size, declared_size) > limit:
        raise TooLarge(f"the body is larger than this route's limit of {limit} bytes")
    return b"".join(chunks)


async def parse_body(model: type[ModelT], body: bytes, content_type: str) -> ModelT:
    is_yaml, is_large = _is_yaml(content_type), len(body) > SMALL_BYTES
    if is_yaml and len(body) > MAX_YAML_BODY_BYTES:
        raise TooLarge(f"a YAML body may have at most {MAX_YAML_BODY_BYTES} bytes; send it as JSON")

    if not body and issubclass(model, PlacementRules):
        # Most often a file that is missing or a program that failed, and with no rules every cluster is chosen.
        raise Invalid("the body is empty; to select every cluster, send {}", code="Malformed")

    def parse() -> ModelT:
        # A value of three bytes takes thirty times that once parsed, and hundreds of times as YAML.
        if len(body) > MAX_JSON_VALUES and sum(map(body.count, (b",", b"{", b"["))) > MAX_JSON_VALUES:
            raise Invalid(f"the body has more than {MAX_JSON_VALUES} commas and opening brackets; send it in parts")
        document = (load_yaml(body, MAX_YAML_NODES) if is_yaml else load_json(body)) if body else {}
        if not isinstance(document, dict):
            raise Invalid("the body must be an object")
        if is_large:
            check_breadth(document)
        return validate(model, document)

    def parse_or_refusal() -> ModelT | Invalid:
        try:
            return parse()
        except Invalid as refusal:
            # Raised through a future, its traceback would keep the document alive until a full garbage collection.
            return Invalid(refusal.detail, code=refusal.code)

    if not (is_yaml or is_large):
        return parse()
    parsed = await asyncio.to_thread(parse_or_refusal)  # So that heartbeats are answered meanwhile.
    if isinstance(parsed, Invalid):
        raise Invalid(parsed.detail, code=parsed.code)
    return parsed
