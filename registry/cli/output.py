"""Results as tables for people, or as the API's own documents for scripts. Both forms are safe on a terminal."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, TypeVar

import typer
from pydantic import BaseModel

from registry.cli.terminal import escape_unprintable, note, say
from registry.schema.base import Page, printable, time_text

T = TypeVar("T")
Columns = Mapping[str, Callable[[T], object]]
"""Each heading, and how to get its cell from an item."""


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[Format, typer.Option("--output", "-o", envvar="CLUSTER_REGISTRY_OUTPUT", help="How to print.")]


def show(document: BaseModel, output: Format, for_people: Callable[[], None]) -> None:
    if output is Format.TABLE:
        for_people()
    else:
        dump(document.model_dump(mode="json"), output)


def show_done(document: BaseModel, output: Format, line: str, *, in_stream: bool = False) -> None:
    """For a write: one line for people, and its result for scripts."""
    if output is Format.TABLE:
        say(line)
    else:
        dump(document.model_dump(mode="json"), output, in_stream=in_stream)


def show_list(page: Page[T], output: Format, columns: Columns[T], plural: str) -> None:
    show(page, output, lambda: Table(columns).print(page.items) if page.items else note(f"No {plural} found."))


def dump(data: Any, output: Format, *, in_stream: bool = False) -> None:
    """Text in any script stays as it is, and control characters are escaped. A stream is JSON lines, or documents."""
    if output is Format.JSON:
        text = json.dumps(data, indent=None if in_stream else 2, ensure_ascii=False)
        typer.echo(escape_unprintable(text, lambda character: json.dumps(character)[1:-1]))
    else:
        from registry.cli.yaml_output import to_yaml

        typer.echo(to_yaml(data, in_stream=in_stream), nl=False)


def dump_documents(documents: Iterable[BaseModel], output: Format = Format.YAML) -> None:
    for document in documents:
        dump(document.model_dump(mode="json"), output, in_stream=True)


class Table(Generic[T]):
    """Aligned as kubectl's are, and never cut or wrapped, so that it can be piped. Later prints continue it."""

    def __init__(self, columns: Columns[T], indent: str = "") -> None:
        self._columns = columns
        self._indent = indent
        self._widths: list[int] = []

    def print(self, items: Iterable[T]) -> None:
        rows = [[cell(value_of(item)) for value_of in self._columns.values()] for item in items]
        if not self._widths:
            rows.insert(0, list(self._columns))
            self._widths = [0] * len(self._columns)
        self._widths = [max([width, *(len(row[n]) for row in rows)]) for n, width in enumerate(self._widths)]
        lines = (self._indent + "   ".join(map(str.ljust, row, self._widths)).rstrip() + "\n" for row in rows)
        typer.echo("".join(lines), nl=False)


def print_section(title: str, columns: Columns[T], items: Sequence[T]) -> None:
    if items:
        say(f"{title}:")
        Table(columns, indent="  ").print(items)


def print_fields(fields: Mapping[str, object]) -> None:
    """`Name: value` lines; a mapping or list takes a line for each entry."""
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        entries = _entries(value) if isinstance(value, Mapping | list) and value else [value]
        for number, entry in enumerate(entries):
            say(f"{'' if number else name + ':':<{width}}{cell(entry)}")


def cell(value: object) -> str:
    if isinstance(value, Mapping | list):
        value = ",".join(_entries(value))
    elif isinstance(value, datetime):
        value = time_text(value.astimezone(UTC))
    elif isinstance(value, bool):
        value = "yes" if value else "no"
    return "-" if value is None or value == "" else printable(str(value))


def _entries(values: Mapping[Any, Any] | Sequence[Any]) -> list[str]:
    if isinstance(values, Mapping):
        return [f"{key}={value}" for key, value in sorted(values.items())]
    return [str(value) for value in values]


def first_few(words: list[str], count: int) -> list[str]:
    """For one cell: at most `count` of them, and then how many more there are."""
    return words[:count] + ([f"+{len(words) - count}"] if len(words) > count else [])


def age(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    seconds = max(int((datetime.now(UTC) - moment).total_seconds()), 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
