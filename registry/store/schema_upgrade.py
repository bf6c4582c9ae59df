"""Brings a database to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from registry.schema.errors import Conflict
from registry.store.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def read_schema(connection: Connection) -> str | None:
    """The last migration that was applied, if any. Refuses one that this release does not know."""
    schema = MigrationContext.configure(connection).get_current_revision()
    known = {script.revision for script in ScriptDirectory(MIGRATIONS).walk_revisions()}
    if schema and schema not in known:
        raise Conflict(f"the database was written by a newer release (schema {schema}); run that one")
    return schema


async def upgrade_schema(database: Database) -> None:
    def upgrade(connection: Connection) -> None:
        database.lock_schema(connection)
        read_schema(connection)
        command.upgrade(alembic_config(connection), "head")

    await database.prepare()
    await database.write(upgrade, seconds=None)
