"""The sealing key's fingerprint in the database, by which a wrong key is detected."""

from sqlalchemy import Connection, select

from registry.store.tables import COUNTER


def read_sealing_check(connection: Connection) -> str | None:
    check: str | None = connection.scalar(select(COUNTER.c.sealing_check))
    return check


def set_sealing_check(connection: Connection, check: str) -> None:
    connection.execute(COUNTER.update().values(sealing_check=check))
