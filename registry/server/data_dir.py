"""Opens the database and the sealing key, and writes the data directory's files: admin.token, ca.crt and url."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from registry.fleet.clock import Clock
from registry.fleet.fleet import Fleet
from registry.identity.api_tokens import ApiTokens
from registry.identity.sealing import Sealer, SealingKey, create_key_file
from registry.schema.errors import Conflict, NotFound
from registry.server.settings import Storage
from registry.store.database import Database, DatabaseUnavailable
from registry.store.files import replacing
from registry.store.log import read_position
from registry.store.schema_upgrade import upgrade_schema
from registry.store.sealing_check import set_sealing_check
from registry.store.snapshot import holds_data

ADMIN_TOKEN = "admin.token"
CA_CERTIFICATES = "ca.crt"
URL = "url"


def database_name(storage: Storage) -> str:
    """Names the database in messages, so that a forgotten --database-url is noticed. The URL may hold a password."""
    return str(storage.sqlite_file) if storage.uses_sqlite else "PostgreSQL"


def connect(storage: Storage) -> Database:
    if not storage.uses_sqlite:
        return Database(lambda: storage.database)
    storage.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not storage.sqlite_file.exists():
        storage.sqlite_file.touch(mode=0o600)
    return Database(storage.sqlite_file)


@contextmanager
def with_database_cause(failure: str) -> Iterator[None]:
    """Report a database failure with its cause, which an operator may see although API callers may not."""
    try:
        yield
    except DatabaseUnavailable as error:
        raise OSError(f"{failure}: {error.cause}") from None


async def open_storage(storage: Storage) -> tuple[Database, Sealer]:
    """A migrated database and the key that it is sealed with."""
    storage.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = connect(storage)
    try:
        with with_database_cause("cannot open the database"):
            await upgrade_schema(database)
            return database, await database.write(partial(_open_sealer, storage))
    except BaseException:
        database.close()
        raise


def _open_sealer(storage: Storage, connection: Connection) -> Sealer:
    """Holds the write lock, so that of processes that start together only one finds the database empty."""
    path, check = storage.sealing_key, read_position(connection, lock=True).sealing_check
    if check is None:
        _refuse_to_replace_a_registry(storage)
        if not path.exists():
            create_key_file(path)
        set_sealing_check(connection, SealingKey.read(path).check)
    elif not path.exists():
        raise Conflict(f"the database is sealed, but its sealing key is not at {path}; pass --sealing-key-file")
    return Sealer.open(path, connection)


def _refuse_to_replace_a_registry(storage: Storage) -> None:
    """A key given by flag may be meant for a new registry. The other files show that one was here."""
    files = [storage.data_dir / ADMIN_TOKEN, *([] if storage.sealing_key_file else [storage.sealing_key])]
    if found := " and ".join(str(path) for path in files if path.exists()):
        raise Conflict(
            f"{database_name(storage)} is empty, but a registry left {found}. If its database is elsewhere, give that "
            "URL; if it was lost, run 'cluster-registry restore'; to start a new registry, move what it left away"
        )


@asynccontextmanager
async def existing_registry(storage: Storage, failure: str) -> AsyncIterator[tuple[Database, Sealer]]:
    """Open a registry without creating or migrating anything, so that a mistyped flag does no harm."""
    if storage.uses_sqlite and not storage.sqlite_file.exists():
        raise NotFound(f"there is no registry here: {storage.sqlite_file} does not exist; for PostgreSQL, give its URL")
    require_key_file(storage)

    def check(connection: Connection) -> Sealer:
        if not holds_data(connection):
            raise NotFound("the database holds no registry")
        return Sealer.open(storage.sealing_key, connection)

    with closing(connect(storage)) as database, with_database_cause(failure):
        yield database, await database.read(check)


def require_key_file(storage: Storage) -> None:
    if not storage.sealing_key.exists():
        raise NotFound(f"the registry's sealing key is not at {storage.sealing_key}; pass it with --sealing-key-file")


async def replace_admin_token(storage: Storage) -> Path:
    async with existing_registry(storage, "cannot reset the admin token") as (database, sealer):
        await upgrade_schema(database)
        await write_admin_token(storage, database, sealer, replace=True)
    return storage.data_dir / ADMIN_TOKEN


async def write_admin_token(storage: Storage, database: Database, sealer: Sealer, *, replace: bool = False) -> None:
    """Write a valid admin token to the data directory, whether or not the registry is running."""
    storage.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    tokens = ApiTokens(Fleet(database, Clock()), sealer)
    await tokens.ensure_bootstrap_token(replace=replace)
    publish_admin_token(storage, tokens)


def publish_admin_token(storage: Storage, tokens: ApiTokens) -> None:
    if token := tokens.bootstrap_token():
        publish_file(storage.data_dir / ADMIN_TOKEN, token + "\n", 0o600)


def publish_file(path: Path, content: str, mode: int) -> None:
    """Replace a file atomically, unless it already has this content and mode."""
    if path.exists() and path.read_bytes() == content.encode() and path.stat().st_mode & 0o777 == mode:
        return
    with replacing(path, mode) as output:
        output.write(content.encode())
