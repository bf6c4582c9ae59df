"""The transaction that `Fleet.write` passes to its callback."""

from collections.abc import Iterable
from typing import Any

from registry.fleet.view import Change, Kind, RecordT, View
from registry.store.audit import AuditNote
from registry.store.events import EventNote
from registry.store.log import Address

_MAX_AUDIT_DETAIL = 2000


class Transaction:
    """Stages changes against a current view: no other writer on any replica can commit until this one ends."""

    def __init__(self, view: View, revision: int, now: float, *, upgrading: bool) -> None:
        self._view = view
        self.revision = revision
        """The revision of the last change staged, or the view's if there is none."""
        self.now = now
        self.upgrading = upgrading
        """Whether a replica of 0.1.0 still serves, and will read what is stored (see `upgrades.py`)."""
        self.changes: list[Change[Any]] = []
        self.blobs: dict[Address, bytes | None] = {}
        self.notes: list[AuditNote] = []
        self.events: list[tuple[int, EventNote]] = []
        """Each with the revision of its change."""
        self._staged: dict[Address, Any] = {}
        self._applied = 0

    def get(self, kind: Kind[RecordT], key: str) -> RecordT | None:
        record: RecordT | None = self._staged.get((kind.name, key), self._view.table(kind).get(key))
        return record

    def put(self, kind: Kind[RecordT], key: str, record: RecordT) -> RecordT:
        """Stage a record and return it with its new revision. A record equal to the current one changes nothing."""
        old = self.get(kind, key)
        if old is not None and record.replace(revision=old.revision) == old:
            return old
        record = record.stored_at(self.revision + 1, old, self.now)
        self._stage(kind, key, old, record)
        return record

    def delete(self, kind: Kind[RecordT], key: str) -> None:
        old = self.get(kind, key)
        if old is not None:
            self._stage(kind, key, old, None)

    def put_blob(self, kind: str, key: str, data: bytes | None) -> None:
        """Stage bulky data that stays out of the view and the log. None deletes it."""
        self.blobs[kind, key] = data

    def audit(self, actor: str, action: str, detail: str = "") -> None:
        """Add an audit entry for the last change staged, if there is one. The detail must hold no secret."""
        if self.changes and not (self.notes and self.notes[-1].revision == self.revision):
            change = self.changes[-1]
            self.notes.append(
                AuditNote(
                    self.revision, self.now, actor, action, change.kind.name, change.key, detail[:_MAX_AUDIT_DETAIL]
                )
            )

    def note_events(self, events: Iterable[EventNote]) -> None:
        """Add events to the last change staged, which the caller has just made."""
        self.events += [(self.revision, event) for event in events]

    def apply_staged(self) -> None:
        """Make the staged changes visible in tables and indexes, for later reads in this transaction.

        This is not a commit. The writer reverts them before the event loop runs again, so no other reader sees them.
        """
        for change in self.changes[self._applied :]:
            self._applied += 1  # First, so that a change whose index fails is reverted too.
            self._view.apply([change])

    def revert_staged(self) -> None:
        self._view.revert(self.changes[: self._applied])
        self._applied = 0

    def _stage(self, kind: Kind[RecordT], key: str, old: RecordT | None, new: RecordT | None) -> None:
        self.revision += 1
        self.changes.append(Change(self.revision, kind, key, old, new))
        self._staged[kind.name, key] = new
