"""What is stored when the database goes back in time, by a restore or by a failover to a standby that was behind.

Members went on meanwhile, so some stored facts are no longer true. Features correct them in the same SQL transaction,
so that no controller or agent ever acts on the uncorrected state.
"""

from collections.abc import Callable, Iterable

from sqlalchemy import Connection

from registry.fleet.view import Kind, Record, RecordT
from registry.store.snapshot import rewrite_objects, write_object


class RestoreRecord(Record):
    """The last restore. Its revision is the first of the new history."""

    at: float
    last_kept: int
    """The changes between this revision and the restore were lost."""
    cause: str


RESTORE = Kind("Restore", RestoreRecord)
LAST = "last"

Correction = Callable[[Connection, RestoreRecord], None]


def record_restore(connection: Connection, restore: RestoreRecord, corrections: Iterable[Correction]) -> None:
    write_object(connection, RESTORE.name, LAST, restore.encode())
    for correct in corrections:
        correct(connection, restore)


def rewrite_records(connection: Connection, kind: Kind[RecordT], change: Callable[[str, RecordT], RecordT]) -> None:
    """Bypasses the log, so it is only for a transaction that starts a new history, which makes every replica reload."""
    rewrite_objects(connection, kind.name, lambda key, document: change(key, kind.decode(document)).encode())
