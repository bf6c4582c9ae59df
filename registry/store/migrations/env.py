"""Alembic runs on the connection that `upgrade_schema` hands it, inside that one transaction."""

from alembic import context

from registry.store.tables import COUNTER

context.configure(connection=context.config.attributes["connection"], target_metadata=COUNTER.metadata)
context.run_migrations()
