"""Backs a registry up and restores it, straight from and to its database. Replicas may be serving meanwhile."""

from collections import deque
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO

from sqlalchemy import Connection

from registry.delivery.restores import CORRECTIONS
from registry.fleet.restores import RestoreRecord, record_restore
from registry.identity.keyring import KEY
from registry.identity.sealing import Sealer, SealingKey, find_key, with_earlier_keys
from registry.schema.base import time_text, timestamp
from registry.schema.errors import Conflict, Invalid, NotFound
from registry.server.data_dir import (
    connect,
    database_name,
    existing_registry,
    require_key_file,
    with_database_cause,
    write_admin_token,
)
from registry.server.key_rotation import old_key_file, reseal
from registry.server.settings import Storage
from registry.store.audit import AuditNote, append_notes
from registry.store.backup_file import VERSION, BackupReader, Header, write_backup
from registry.store.database import Database
from registry.store.files import replacing
from registry.store.log import read_objects, read_position, start_new_history
from registry.store.schema_upgrade import upgrade_schema
from registry.store.sealing_check import read_sealing_check, set_sealing_check
from registry.store.snapshot import holds_data, read_snapshot, replace_with_snapshot

_PURPOSE = "backup"


async def back_up(storage: Storage, output: IO[bytes]) -> Header:
    """It does not migrate, so a newer release can back up before an upgrade."""
    async with existing_registry(storage, "cannot read the database") as (database, sealer):
        return await database.read(partial(write_snapshot, database, sealer.key, output), seconds=None)


def write_snapshot(database: Database, key: SealingKey, output: IO[bytes], connection: Connection) -> Header:
    position = read_position(connection)
    if position.sealing_check != key.check:
        raise Conflict("the sealing key has just been rotated; try again")
    header = Header(
        format="cluster-registry-backup",
        version=VERSION,
        taken_at=timestamp(database.time(connection)),
        revision=position.revision,
        sealing_check=key.check,
        registry=registry_in(connection),
    )
    write_backup(output, header, read_snapshot(connection), partial(key.tag, _PURPOSE))
    return header


async def restore(
    storage: Storage, source: IO[bytes], name: str, *, force: bool, backup_key_file: Path | None = None
) -> Header:
    """The whole file is checked before the database is touched, and then it is loaded in one transaction."""
    backup, path = BackupReader(source, name), storage.sealing_key
    require_key_file(storage)
    header = backup.header
    backup_key = _key_of(header, name, path, backup_key_file)
    tag = partial(backup_key.tag, _PURPOSE)
    deque(backup.rows(tag), maxlen=0)

    def refuse_to_overwrite(connection: Connection) -> None:
        if holds_data(connection) and not force:
            raise Conflict("the database already holds a registry; give --force to replace all of it with the backup")

    def load(connection: Connection) -> Sealer:
        revision = start_new_history(database, connection, past=header.revision)
        refuse_to_overwrite(connection)
        # A restore does not undo a rotation: the backup is sealed again with the key that replicas have now.
        key = (
            find_key(path, read_sealing_check(connection)) or find_key(path, backup_key.check) or SealingKey.read(path)
        )
        replace_with_snapshot(connection, BackupReader(source, name).rows(tag))
        set_sealing_check(connection, backup_key.check)
        if key.check != backup_key.check:
            reseal(connection, Sealer(path, with_earlier_keys(connection, backup_key)), key)
        detail = f"the backup taken at {header.taken_at.isoformat()}, revision {header.revision}"
        now, cause = database.time(connection), f"the registry was restored to {time_text(header.taken_at)}"
        restored = RestoreRecord(revision=revision, at=now, last_kept=header.revision, cause=cause)
        record_restore(connection, restored, CORRECTIONS)
        append_notes(connection, [AuditNote(revision, now, "registry", "restore", "Registry", "", detail)])
        return Sealer.open(path, connection)

    with closing(connect(storage)) as database, with_database_cause("cannot restore"):
        await database.read(refuse_to_overwrite)
        await upgrade_schema(database)
        await write_admin_token(storage, database, await database.write(load, seconds=None))
    return header


def _key_of(header: Header, name: str, path: Path, backup_key_file: Path | None) -> SealingKey:
    if key := find_key(backup_key_file or path, header.sealing_check):
        return key
    raise Conflict(
        f"{backup_key_file or path} is not the key that {name} was sealed with; pass it with --sealing-key-file or, if "
        f"the key was rotated since, with --backup-key-file (the rotation named it "
        f"{old_key_file(path, header.sealing_check).name})"
    )


async def back_up_to_file(storage: Storage, path: Path) -> Header:
    """Write the file atomically. It replaces nothing but an earlier backup of the same registry."""
    if not path.parent.is_dir():
        raise NotFound(f"there is no directory {path.parent}")
    occupied = path.exists() and not (path.is_file() and path.stat().st_size == 0)
    earlier = registry_of(path) if occupied else None
    if occupied and earlier is None:
        raise Conflict(f"{path} exists and is not a backup; give another name")
    with replacing(path.resolve()) as output:
        header = await back_up(storage, output)
        if earlier not in (None, header.registry):
            raise Conflict(f"{path} is a backup of another registry than {database_name(storage)}; give another name")
    return header


def registry_in(connection: Connection) -> str | None:
    return _identity([document for _, document in read_objects(connection, KEY.name)])


def registry_of(path: Path) -> str | None:
    """Which registry a file is a backup of, if it is one."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as source:
            backup = BackupReader(source, path.name)
            keys = (
                row["document"] for table, row in backup.rows(None) if (table, row["kind"]) == ("objects", KEY.name)
            )
            return backup.header.registry or _identity(keys)
    except Invalid:
        return None


def _identity(keys: Iterable[bytes]) -> str | None:
    return next((key.id for key in map(KEY.decode, keys) if (key.purpose, key.generation) == ("root", 1)), None)
