"""Nonces that were used, so that a signed request works once across all replicas."""

from sqlalchemy import Connection

from registry.store.database import Database
from registry.store.tables import SPENT_NONCES


def spend_nonce(database: Database, connection: Connection, nonce: str, at: float) -> bool:
    """False if it was spent before."""
    insert = database.insert(SPENT_NONCES).on_conflict_do_nothing().returning(SPENT_NONCES.c.nonce)
    return bool(connection.execute(insert, {"nonce": nonce, "at": at}).all())


def forget_nonces(connection: Connection, *, before: float) -> None:
    connection.execute(SPENT_NONCES.delete().where(SPENT_NONCES.c.at < before))
