"""Files that a reader finds whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """What is written takes this name once it is whole and on disk, and is private until then."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        draft = Path(scratch, path.name)
        with draft.open("wb") as output:
            yield output
            output.flush()
            os.fchmod(output.fileno(), mode)
            os.fsync(output.fileno())
        draft.replace(path)
    sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    """A new name outlasts a power cut only after this."""
    with open_directory(path) as directory:
        os.fsync(directory)


@contextmanager
def open_directory(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
