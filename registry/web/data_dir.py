"""Opens what a registry stores, and keeps the files that it leaves for its admin."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy

from registry.fleet.clock import Clock
from registry.fleet.fleet import Fleet
from registry.identity.api_tokens import ApiTokens
from registry.identity.sealing import Sealer, open_sealer
from registry.schema.errors import NotFound
from registry.store.database import Database, DatabaseUnavailable
from registry.store.schema_upgrade import upgrade_schema
from registry.web.settings import Storage

ADMIN_TOKEN = "admin.token"
CA_CERTIFICATES = "ca.crt"
URL = "url"


def in_own_file(storage: Storage) -> bool:
    return not (storage.database_url or storage.database_url_file)


def connect(storage: Storage) -> Database:
    if not in_own_file(storage):
        return Database(storage.database)
    storage.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not storage.sqlite_file.exists():
        storage.sqlite_file.touch(mode=0o600)
    # Not as text, in which a ? or % in the path would mean something else.
    return Database(sqlalchemy.URL.create("sqlite", database=str(storage.sqlite_file)))


@contextmanager
def naming_the_cause(failure: str) -> Iterator[None]:
    """Whoever runs a command on the registry's data may know what callers of the API may not."""
    try:
        yield
    except DatabaseUnavailable as error:
        raise OSError(f"{failure}: {error.cause}") from None


async def open_storage(storage: Storage) -> tuple[Database, Sealer]:
    """A migrated database and the key that it is sealed with."""
    storage.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = connect(storage)
    try:
        with naming_the_cause("cannot open the database"):
            await upgrade_schema(database)
            return database, await open_sealer(database, storage.sealing_key)
    except BaseException:
        database.close()
        raise


async def replace_admin_token(storage: Storage) -> Path:
    if not storage.sealing_key.exists():
        raise NotFound(f"there is no registry here: {storage.sealing_key} does not exist")
    database, sealer = await open_storage(storage)
    try:
        fleet = Fleet(database, Clock())
        tokens = ApiTokens(fleet, sealer)
        await fleet.follower.catch_up()
        await tokens.ensure_bootstrap_token(replace=True)
        publish_admin_token(storage, tokens)
    finally:
        database.close()
    return storage.data_dir / ADMIN_TOKEN


def publish_admin_token(storage: Storage, tokens: ApiTokens) -> None:
    if token := tokens.bootstrap_token():
        publish_file(storage.data_dir / ADMIN_TOKEN, token + "\n", 0o600)


def publish_file(path: Path, content: str, mode: int) -> None:
    """Replace a file whole, so that a reader never sees half. One that is already right is left alone."""
    if path.exists() and path.read_bytes() == content.encode() and path.stat().st_mode & 0o777 == mode:
        return
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.write_text(content)
        draft.chmod(mode)
        draft.replace(path)
