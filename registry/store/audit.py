"""The audit trail: who changed what, stored in the transaction that made the change."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, func, select

from registry.schema.access import AuditEntry
from registry.schema.base import timestamp
from registry.store.tables import AUDIT

_NOTES_AT_ONCE = 500
_DELETE_STEP = 10_000
_ROW_BYTES = 100


class AuditNote(NamedTuple):
    revision: int
    at: float
    actor: str
    action: str
    kind: str
    name: str
    detail: str

    @property
    def size(self) -> int:
        """About what it takes on disk, with its indexes."""
        return _ROW_BYTES + len(self.actor) + 2 * len(self.name) + len(self.detail)


def append_notes(connection: Connection, notes: Sequence[AuditNote]) -> None:
    for start in range(0, len(notes), _NOTES_AT_ONCE):
        connection.execute(AUDIT.insert(), [_row(note) for note in notes[start : start + _NOTES_AT_ONCE]])


def _row(note: AuditNote) -> dict[str, object]:
    return note._asdict() | {"actor": _storable(note.actor), "detail": _storable(note.detail)}


def _storable(text: str) -> str:
    """Neither database takes a lone surrogate. SQLite takes a NUL, but its backups must load into PostgreSQL too."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def read_trail(
    connection: Connection, equal: Mapping[str, str], *, before: int | None, limit: int, since: float | None = None
) -> list[AuditEntry]:
    """Entries whose columns have the values in `equal`, newest first."""
    query = select(AUDIT).where(*(AUDIT.c[column] == value for column, value in equal.items()))
    if before is not None:
        query = query.where(AUDIT.c.revision < before)
    if since is not None:
        query = query.where(*written_since(AUDIT.c.revision, since))
    rows = connection.execute(query.order_by(AUDIT.c.revision.desc()).limit(limit)).mappings()
    return [AuditEntry.model_validate({**row, "time": timestamp(row["at"])}) for row in rows]


def written_since(order: Column[int], since: float) -> tuple[ColumnElement[bool], ...]:
    """For a table that is read in this order and has an index on `at`. The second condition ends the scan early."""
    same = order.table.alias()
    # Adding 0 makes the database find the first such row through the index on `at`.
    first = select(func.min(same.c[order.name] + 0)).where(same.c.at >= since).scalar_subquery()
    return order.table.c.at >= since, order >= first


def forget_notes(connection: Connection, *, before: float) -> bool:
    """Delete one batch of old entries. Returns True if more may remain."""
    oldest = select(AUDIT.c.revision).where(AUDIT.c.at < before).limit(_DELETE_STEP)
    # An entry that follows one that is kept is not as old as it says: the clock was behind when it was written.
    kept = select(AUDIT.c.revision).where(AUDIT.c.at >= before).order_by(AUDIT.c.at, AUDIT.c.revision).limit(1)
    if (first_kept := connection.scalar(kept)) is not None:
        oldest = oldest.where(AUDIT.c.revision < first_kept)
    return connection.execute(AUDIT.delete().where(AUDIT.c.revision.in_(oldest))).rowcount == _DELETE_STEP
