"""Brings a database to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, exc
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_random

from registry.schema.errors import Conflict
from registry.store.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


async def upgrade_schema(database: Database) -> None:
    def upgrade(connection: Connection) -> None:
        database.lock_schema(connection)
        try:
            command.upgrade(alembic_config(connection), "head")
        except CommandError as error:
            raise Conflict(f"the database was written by a newer release; run that one ({error})") from None

    if not database.is_postgres:
        await database.on_thread(lambda: _use_write_ahead_log(database))
    await database.write(upgrade, seconds=None)


# SQLite does not wait for a lock while it changes the journal mode, and processes may start together.
@retry(
    retry=retry_if_exception_type(exc.OperationalError),
    wait=wait_random(0.01, 0.1),
    stop=stop_after_delay(3),
    reraise=True,
)
def _use_write_ahead_log(database: Database) -> None:
    with database.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
