"""The sealing key's fingerprint in the database, by which a wrong key is detected."""

from sqlalchemy import Connection, select

from registry.store.tables import COUNTER


def read_sealing_check(connection: Connection) -> str | None:
    check: str | None = connection.scalar(select(COUNTER.c.sealing_check))
    return check


def claim_sealing_check(connection: Connection, check: str) -> str | None:
    """Store the fingerprint unless there is one already. Returns the one that is stored."""
    connection.execute(COUNTER.update().where(COUNTER.c.sealing_check.is_(None)).values(sealing_check=check))
    return read_sealing_check(connection)


def set_sealing_check(connection: Connection, check: str) -> None:
    connection.execute(COUNTER.update().values(sealing_check=check))
