"""Rotates the sealing key, straight in the database. Replicas may be serving meanwhile.

One SQL transaction seals everything again and starts a new history, so each replica reloads and takes up the new key.
No record gets a new revision, so no cluster is given anything new. The files are renamed only afterwards, and either
name is accepted, so a crash at any point leaves a registry that starts. Running the command again finishes the job.
"""

import base64
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from registry.delivery.job_pools.records import CLUSTER_JOBS, TEMPLATE, ClusterJobsRecord
from registry.delivery.records import CONTENT, work_of
from registry.delivery.sealing import seal_failure, template_context, unseal_failure, work_context
from registry.fleet.restores import rewrite_records
from registry.fleet.view import Kind
from registry.identity.api_tokens import TOKEN, rekeyed
from registry.identity.keyring import KEY, key_context
from registry.identity.sealing import Sealer, SealingKey, create_key_file, next_key_file, store_keys
from registry.schema.errors import Conflict, NotFound
from registry.server.data_dir import existing_registry, write_admin_token
from registry.server.settings import Storage
from registry.store.audit import AuditNote, append_notes
from registry.store.database import Database
from registry.store.files import replacing, sync_directory
from registry.store.log import start_new_history
from registry.store.schema_upgrade import upgrade_schema
from registry.store.snapshot import forget_changes

SEALED_FIELDS: tuple[tuple[Kind[Any], str, Callable[[str], str]], ...] = (
    (KEY, "sealed_private_key", key_context),
    (CONTENT, "sealed", lambda key: work_context(work_of(key))),
    (TEMPLATE, "sealed", template_context),
)
"""Each kind that has a field of ciphertext, with that field, and the context for a record's key."""


async def rotate_sealing_key(storage: Storage) -> Path | None:
    """Returns where the old key now is, or None if the files cannot be renamed, as when a Secret is mounted."""
    path, next_path = storage.sealing_key, next_key_file(storage.sealing_key)
    may_rename = os.access(path.parent, os.W_OK) and not path.is_symlink()
    async with existing_registry(storage, "cannot rotate the sealing key") as (database, sealer):
        # With SQLite no replica is on another machine, where a key that is made here would be missing.
        if not next_path.exists() and storage.uses_sqlite and may_rename:
            create_key_file(next_path)
        if not next_path.exists():
            raise NotFound(f"put the new key at {next_path} for every replica, and then run this again")
        old, new = SealingKey.read(path), SealingKey.read(next_path)
        if new.check in (old.check, *(key.check for key in sealer.keys[1:])):
            raise Conflict(f"{next_path} is a key that this registry has already used; put a new one there")
        await upgrade_schema(database)
        await database.write(partial(_rotate, database, sealer, new), seconds=None)
        await database.read(sealer.follow)
        await write_admin_token(storage, database, sealer)
    return _rename(path, old) if may_rename else None


def _rotate(database: Database, sealer: Sealer, new: SealingKey, connection: Connection) -> None:
    revision = start_new_history(database, connection, past=0)
    before = Sealer.open(sealer.path, connection)
    if before.key.check != new.check:
        reseal(connection, before, new)
        forget_changes(connection)  # The log holds the old ciphertexts.
        note = AuditNote(revision, database.time(connection), "registry", "rotate", "Registry", "", "sealing key")
        append_notes(connection, [note])


def reseal(connection: Connection, old: Sealer, new: SealingKey) -> None:
    """The caller has started a new history in this transaction."""

    def resealed(field: str, context_of: Callable[[str], str], key: str, record: Any) -> Any:
        if not (text := getattr(record, field)):
            return record
        plaintext = old.unseal(base64.b64decode(text), context_of(key))
        return record.replace(**{field: base64.b64encode(new.seal(plaintext, context_of(key))).decode()})

    def with_failure_resealed(_: str, jobs: ClusterJobsRecord) -> ClusterJobsRecord:
        failure = jobs.last_failure and unseal_failure(old, jobs.origin.uid, jobs.last_failure)
        return jobs.replace(last_failure=failure and seal_failure(Sealer(old.path, [new]), jobs.origin.uid, failure))

    rewrite_records(connection, CLUSTER_JOBS, with_failure_resealed)
    for kind, field, context_of in SEALED_FIELDS:
        rewrite_records(connection, kind, partial(resealed, field, context_of))
    rewrite_records(connection, TOKEN, lambda _, token: rekeyed(token, new))
    store_keys(connection, [new, *old.keys])


def old_key_file(path: Path, check: str) -> Path:
    return path.with_name(f"{path.name}.old-{check[:8]}")


def _rename(path: Path, old: SealingKey) -> Path:
    kept = old_key_file(path, old.check)
    with replacing(kept) as copy:
        copy.write(path.read_bytes())
    next_key_file(path).replace(path)
    sync_directory(path.parent)
    return kept
