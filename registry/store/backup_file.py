"""The backup file: gzipped JSON lines, the same for every kind of database. Later releases must read it.

A header, then a line for each row as `[table, {column: value}]` with bytes in base64, then a trailer. The trailer holds
the SHA-256 of every line before it, keyed by the sealing key, so that the file cannot be cut short or edited unnoticed.
"""

import base64
import gzip
import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import IO, Any, Literal

import orjson
from pydantic import ValidationError

from registry.schema.base import Model
from registry.schema.errors import Invalid
from registry.schema.limits import KIB, MIB

VERSION = 1
MAX_LINE_BYTES = 256 * MIB
_BINARY_COLUMNS = {"objects": "document", "blobs": "data"}

Row = tuple[str, dict[str, Any]]
"""A table's name and the values of one of its rows."""
Tag = Callable[[str], str]
"""A digest that only holders of the sealing key can make."""


class _Signature(Model):
    """The part of the header that no version may change."""

    format: Literal["cluster-registry-backup"]
    version: int


class Header(_Signature):
    taken_at: datetime
    revision: int
    sealing_check: str
    registry: str | None = None
    """The id of its first root key, which a registry keeps for life. Backups by 0.1.0 have it only in their rows."""


def write_backup(output: IO[bytes], header: Header, rows: Iterable[Row], tag: Tag) -> None:
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=output) as lines:
        line = header.encode() + b"\n"
        digest = hashlib.sha256(line)
        lines.write(line)
        for row in rows:
            line = orjson.dumps(row, default=lambda data: base64.b64encode(data).decode()) + b"\n"
            digest.update(line)
            lines.write(line)
        lines.write(_trailer(digest.hexdigest(), tag))


class BackupReader:
    """Reads from the start of a file. Rows are to be trusted only once the last has been given without an error."""

    def __init__(self, source: IO[bytes], name: str) -> None:
        source.seek(0)
        self._name = name
        self._lines = gzip.GzipFile(fileobj=source, mode="rb")
        try:
            self._first_line = self._lines.readline(4 * KIB)
            version = _Signature.model_validate_json(self._first_line).version
            if version > VERSION:
                raise Invalid(f"{name} is a backup of version {version}, by a newer release; restore it with that one")
            self.header = Header.model_validate_json(self._first_line)
        except (gzip.BadGzipFile, ValidationError):
            raise Invalid(f"{name} is not a backup as 'cluster-registry backup' wrote it (do not unpack it)") from None
        except (EOFError, zlib.error):
            raise self._damaged() from None

    def rows(self, tag: Tag | None) -> Iterator[Row]:
        """Without a `tag`, the checksum is not checked."""
        digest = hashlib.sha256(self._first_line)
        try:
            while (line := self._lines.readline(MAX_LINE_BYTES)).startswith(b"["):
                digest.update(line)
                table, values = orjson.loads(line)
                if column := _BINARY_COLUMNS.get(table):
                    values[column] = base64.b64decode(values[column])
                yield table, values
            whole = tag is None or (line == _trailer(digest.hexdigest(), tag) and not self._lines.read(1))
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, TypeError, KeyError):
            whole = False
        if not whole:
            raise self._damaged()

    def _damaged(self) -> Invalid:
        return Invalid(f"{self._name} is cut short or damaged: it does not match its checksum")


def _trailer(sha256: str, tag: Tag) -> bytes:
    return orjson.dumps({"checksum": tag(sha256)}) + b"\n"
