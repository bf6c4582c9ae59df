"""The audit trail: who changed what, stored in the transaction that made the change."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from registry.schema.access import AuditEntry
from registry.schema.base import timestamp
from registry.store.dated_rows import delete_oldest, written_since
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


def forget_notes(connection: Connection, *, before: float) -> bool:
    """Delete one batch of old entries. Returns True if more may remain."""
    return delete_oldest(connection, AUDIT.c.revision, before=before, at_once=_DELETE_STEP)
