"""Backs a registry up and restores it, straight from and to its database. Replicas may be serving meanwhile."""

import os
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from sqlalchemy import Connection

from registry.identity.sealing import Sealer, read_sealer
from registry.schema.base import timestamp
from registry.schema.errors import Conflict, Invalid, NotFound
from registry.store.audit import AuditNote, append_notes
from registry.store.backup_file import VERSION, BackupReader, Header, write_backup
from registry.store.contents import holds_data, read_contents, replace_contents
from registry.store.log import read_position, start_new_history
from registry.store.schema_upgrade import upgrade_schema
from registry.store.sealing_check import read_sealing_check, set_sealing_check
from registry.web.data_dir import connect, in_own_file, naming_the_cause
from registry.web.settings import Storage

_PURPOSE = "backup"


async def back_up(storage: Storage, output: IO[bytes]) -> Header:
    """From one snapshot. It does not migrate, so a newer release can back up before an upgrade."""
    if in_own_file(storage) and not storage.sqlite_file.exists():
        raise NotFound(f"there is no registry here: {storage.sqlite_file} does not exist; for PostgreSQL, give its URL")
    sealer = _sealer(storage)

    def copy(connection: Connection) -> Header:
        if not holds_data(connection):
            raise NotFound("the database holds no registry")
        if read_sealing_check(connection) != sealer.check:
            raise _wrong_key(storage, "this database")
        header = Header(
            format="cluster-registry-backup",
            version=VERSION,
            taken_at=timestamp(database.time(connection)),
            revision=read_position(connection).revision,
            sealing_check=sealer.check,
        )
        write_backup(output, header, read_contents(connection), partial(sealer.tag, _PURPOSE))
        return header

    database = connect(storage)
    try:
        with naming_the_cause("cannot read the database"):
            return await database.read(copy, seconds=None)
    finally:
        database.close()


async def restore(storage: Storage, source: IO[bytes], name: str, *, force: bool) -> Header:
    """The whole file is checked before the database is touched, and then it is loaded in one transaction."""
    backup = BackupReader(source, name)
    header, sealer = backup.header, _sealer(storage)
    if header.sealing_check != sealer.check:
        raise _wrong_key(storage, name)
    tag = partial(sealer.tag, _PURPOSE)
    deque(backup.rows(tag), maxlen=0)

    def check_room(connection: Connection) -> None:
        if holds_data(connection) and not force:
            raise Conflict("the database already holds a registry; give --force to replace all of it with the backup")

    def load(connection: Connection) -> None:
        revision = start_new_history(database, connection, past=header.revision)
        check_room(connection)
        replace_contents(connection, BackupReader(source, name).rows(tag))
        set_sealing_check(connection, sealer.check)
        detail = f"the backup taken at {header.taken_at.isoformat()}, revision {header.revision}"
        note = AuditNote(revision, database.time(connection), "registry", "restore", "Registry", "", detail)
        append_notes(connection, [note])

    database = connect(storage)
    try:
        with naming_the_cause("cannot restore"):
            await database.read(check_room)
            await upgrade_schema(database)
            await database.write(load, seconds=None)
    finally:
        database.close()
    return header


@contextmanager
def replacing_backup(path: Path) -> Iterator[IO[bytes]]:
    """A private file that takes this name only once it is whole and on disk. Only a backup is ever replaced."""
    if not path.parent.is_dir():
        raise NotFound(f"there is no directory {path.parent}")
    if path.exists() and not _replaceable(path):
        raise Conflict(f"{path} exists and is not a backup; give another name")
    path = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as output:
            yield output
            output.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as source:
            BackupReader(source, path.name)
    except Invalid:
        return path.stat().st_size == 0
    return True


def _sealer(storage: Storage) -> Sealer:
    if not storage.sealing_key.exists():
        raise NotFound(f"the registry's sealing key is not at {storage.sealing_key}; pass it with --sealing-key-file")
    return read_sealer(storage.sealing_key)


def _wrong_key(storage: Storage, sealed: str) -> Conflict:
    return Conflict(
        f"{storage.sealing_key} is not the key that {sealed} was sealed with; pass it with --sealing-key-file"
    )
