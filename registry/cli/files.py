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
from registry.schema.errors import ApiError, Invalid, TooLarge
from registry.schema.limits import MIB

STDIN = Path("-")
MAX_FILE_BYTES = 256 * MIB

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----", re.ASCII)


def name_of(source: Path | str) -> str:
    return "standard input" if source == STDIN else str(source)


@contextmanager
def prefix_errors(source: Path | str) -> Iterator[None]:
    """Prefix any validation error with the source of the input, such as a file name or a flag."""
    where = name_of(source)
    try:
        yield
    except ValidationError as error:
        raise Invalid(f"{where}: {describe_invalid(error)}") from None
    except (ApiError, ValueError) as error:
        raise Invalid(f"{where}: {error}") from None


def read_text(path: Path, hint: str = "save the file as UTF-8") -> str:
    with prefix_errors(path):
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise TooLarge(f"a file may hold at most {MAX_FILE_BYTES // MIB} MiB")
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise Invalid(f"line {line} is not {error.encoding.upper()} text; {hint}") from None


def read_token(path: Path) -> str:
    words = read_text(path).split()
    with prefix_errors(path):
        if len(words) != 1:
            raise Invalid(f"expected a token and nothing else, found {len(words)} words")
    return words[0]


def read_certificates(path: Path) -> str:
    """Only the certificates of a PEM file, so that a private key in the same file is never sent or printed."""
    bodies = _CERTIFICATE.findall(read_text(path, "certificates must be PEM, not DER"))
    with prefix_errors(path):
        if not bodies:
            raise Invalid("holds no PEM certificate")
    lines = (("-----BEGIN CERTIFICATE-----", *body.split(), "-----END CERTIFICATE-----") for body in bodies)
    return "".join(f"{line}\n" for certificate in lines for line in certificate)


def read_documents(path: Path) -> list[Any]:
    """The documents of a YAML or JSON file, less the empty ones."""
    from registry.schema.documents import load_documents  # With PyYAML, which most commands never need.

    text = read_text(path)
    with prefix_errors(path):
        return load_documents(text)


def read_mapping(path: Path, *, may_be_empty: bool = False) -> dict[str, Any]:
    """A file that holds one document of named fields, by itself or in a Kubernetes list."""
    documents = read_documents(path)
    with prefix_errors(path):
        documents = [each for document in documents for each in unlist(document)]
        return {} if may_be_empty and not documents else only_mapping(documents)


def only_mapping(documents: list[Any]) -> dict[str, Any]:
    if len(documents) != 1:
        raise Invalid(f"expected one document, found {len(documents)}")
    if not isinstance(documents[0], dict):
        raise Invalid("expected a mapping of fields")
    return documents[0]


def is_list(document: Any) -> bool:
    return isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document


def unlist(document: Any) -> list[Any]:
    """The items of a Kubernetes list, or else the document itself."""
    if not is_list(document):
        return [document]
    if not isinstance(items := document["items"] or [], list):
        raise Invalid("items: must be a list")
    kind = document["kind"].removesuffix("List")  # An API server names the items' kind only here.
    common = {"apiVersion": document.get("apiVersion"), "kind": kind} if kind else {}
    return [common | item if isinstance(item, dict) else item for item in items]


@contextmanager
def secret_file(path: Path | None) -> Iterator[Callable[[str], object]]:
    """Create a private file before requesting the secret, which is returned only once and must not be lost."""
    if path is None:
        yield lambda _: None
        return
    if path == STDIN:
        raise Invalid("--save-to needs a file; leave it out to print the token")
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            yield lambda secret: file.write(secret + "\n")
        except BaseException:
            if not file.tell():
                path.unlink()
            raise
