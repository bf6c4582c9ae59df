"""Opens what a registry stores, and keeps the files that it leaves for its admin."""

import tempfile
from pathlib import Path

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


async def open_storage(storage: Storage) -> tuple[Database, Sealer]:
    """A migrated database and the key that it is sealed with."""
    storage.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (storage.database_url or storage.database_url_file or storage.sqlite_file.exists()):
        storage.sqlite_file.touch(mode=0o600)
    database = Database(storage.database)
    try:
        await upgrade_schema(database)
        return database, await open_sealer(database, storage.sealing_key)
    except BaseException as error:
        database.close()
        if isinstance(error, DatabaseUnavailable):
            raise OSError(f"cannot open the database: {error.cause}") from None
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
