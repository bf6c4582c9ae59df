"""`cluster-registry backup` and `restore`."""

import asyncio
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Annotated

import typer

from registry.cli.server_options import with_server_flags
from registry.cli.terminal import note, progress
from registry.server.settings import Storage

_PIPE = "-"


def register(app: typer.Typer) -> None:
    app.command()(backup)
    app.command()(restore)


@with_server_flags
def backup(
    storage: Storage,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Where to write it; - for standard output.")],
) -> None:
    """Write all that the registry stores to one file. The registry may be running."""
    from registry.server import backups
    from registry.server.data_dir import database_name

    if file == _PIPE and sys.stdout.isatty():
        raise typer.BadParameter("a backup is binary; redirect standard output or name a file")
    with progress("Backing up"):
        if file == _PIPE:
            header = asyncio.run(backups.back_up(storage, sys.stdout.buffer))
            sys.stdout.buffer.flush()
        else:
            header = asyncio.run(backups.back_up_to_file(storage, Path(file)))
    note(
        f"backed up {database_name(storage)} at revision {header.revision}; "
        f"a restore also needs {storage.sealing_key}, which is not in the file"
    )


@with_server_flags
def restore(
    storage: Storage,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A backup; - for standard input.")],
    force: Annotated[bool, typer.Option("--force", help="Replace a registry that the database already holds.")] = False,
    backup_key_file: Annotated[
        Path | None, typer.Option("--backup-key-file", help="The backup's sealing key, if that was rotated since.")
    ] = None,
) -> None:
    """Load a backup into SQLite or PostgreSQL. Running replicas reload, and agents resume by themselves."""
    from registry.server import backups
    from registry.server.data_dir import database_name

    with ExitStack() as stack:
        source: IO[bytes] = sys.stdin.buffer if file == _PIPE else stack.enter_context(Path(file).open("rb"))
        if not source.seekable():  # It is read twice: to check it, then to load it.
            pipe, source = source, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, source)
        with progress("Restoring"):
            name = "the input" if file == _PIPE else file
            header = asyncio.run(backups.restore(storage, source, name, force=force, backup_key_file=backup_key_file))
    target = database_name(storage)
    note(
        f"restored the backup of {header.taken_at.isoformat()} into {target}; repeat any revocation made since then, "
        "resume the job pools that may go on, and see `cluster-registry works strays`"
    )
