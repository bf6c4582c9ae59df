"""The files that commands read and write. `-` is standard input."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from registry.schema.base import describe_invalid
from registry.schema.documents import load_json, load_yaml_documents
from registry.schema.errors import Invalid, Refusal, TooLarge
from registry.schema.limits import MIB

STDIN = Path("-")
MAX_FILE_BYTES = 256 * MIB

_STARTS_AS_JSON = re.compile(r'\s*[\[{][\s\[{]*"')


@contextmanager
def blame(source: Path | str) -> Iterator[None]:
    """Puts where the input came from in front of any complaint about it."""
    where = "standard input" if source == STDIN else source
    try:
        yield
    except ValidationError as error:
        raise Invalid(f"{where}: {describe_invalid(error)}") from None
    except (Refusal, ValueError) as error:
        raise Invalid(f"{where}: {error}") from None


def read_text(path: Path) -> str:
    with blame(path):
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise TooLarge(f"a file may hold at most {MAX_FILE_BYTES // MIB} MiB")
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise Invalid(f"line {line} is not {error.encoding.upper()} text; save the file as UTF-8") from None


def read_documents(path: Path) -> list[Any]:
    """The documents of a YAML or JSON file, less the empty ones."""
    text = read_text(path)
    with blame(path):
        return [load_json(text.encode())] if _STARTS_AS_JSON.match(text) else load_yaml_documents(text.encode())


def read_mapping(path: Path) -> dict[str, Any]:
    """A file that holds one document, of named fields."""
    documents = read_documents(path)
    with blame(path):
        if len(documents) != 1:
            raise Invalid(f"expected one document, found {len(documents)}")
        if not isinstance(documents[0], dict):
            raise Invalid("expected a mapping of fields")
    return documents[0]


@contextmanager
def secret_file(path: Path | None) -> Iterator[Callable[[str], object]]:
    """Makes a new private file before the secret is asked for, since that is shown once and must not be lost."""
    if path is None:
        yield lambda _: None
        return
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            yield lambda secret: file.write(secret + "\n")
        except BaseException:
            if not file.tell():
                path.unlink()
            raise
