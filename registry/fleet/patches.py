"""How changes are encoded for SQL and decoded again: as whole documents or, for a kind that has them, as patches.

A patch is written to the log in both directions: `after` leads to the new version, and `before` back to the old one.
The objects table keeps the last whole document, and a row for each patch since. The record says when it is to be stored
whole again (`patch_number`), which deletes those rows.

So a replica that follows the log applies a patch to the version in its view, and a load applies the rows to their
document. A watch that resumes needs old versions, whose whole document may be long compacted. They are found by going
back from the next whole version in the log, or else from the present one.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Connection

from registry.fleet.view import Change, Kind, View
from registry.schema.pydantic_internals import json_validator
from registry.store.log import Address, Documents, LogEntry, read_objects, read_way_back
from registry.store.snapshot import read_object

_PATCH_START = b'{"since":'
"""A record's first field is `revision`."""
_KEPT_VERSIONS = 8
_KEPT_SECONDS = 30

Encoded = tuple[LogEntry, Documents]
"""A change's log entry, and what it does to the objects table."""


def encode_change(change: Change[Any], patching: bool) -> Encoded:
    return _as_patch(change) if patching and change.new and change.new.patch_number else _whole(change)


def _whole(change: Change[Any]) -> Encoded:
    before, after = (side.encode() if side else None for side in (change.old, change.new))
    change.size = len(before or b"") + len(after or b"")
    documents: Documents = {(change.kind.name, change.key): after}
    for number in range(change.old.patch_number if change.old else 0):
        documents[_address(change, number + 1)] = None
    return LogEntry(change.revision, change.kind.name, change.key, before, after), documents


def _as_patch(change: Change[Any]) -> Encoded:
    patch, old, new = change.kind.patch, change.old, change.new
    assert patch
    assert new
    before, after = patch.between(new, old).encode(), patch.between(old, new).encode()
    change.size = len(before) + len(after) + new.shared_bytes
    entry = LogEntry(change.revision, change.kind.name, change.key, before, after)
    return entry, {_address(change, new.patch_number): after}


def _address(change: Change[Any], number: int) -> Address:
    return _patch_rows(change.kind), f"{change.key}@{number}"


def _patch_rows(kind: Kind[Any]) -> str:
    return f"{kind.name}/patch"


def _is_patch(document: bytes | None) -> bool:
    return document is not None and document.startswith(_PATCH_START)


def _decode_patch(kind: Kind[Any], document: bytes | None) -> Any:
    assert kind.patch
    assert document
    return json_validator(kind.patch)(document)


def load_records(connection: Connection, kind: Kind[Any]) -> dict[str, Any]:
    """Every record of a kind, by key."""
    records = {key: kind.decode(document) for key, document in read_objects(connection, kind.name)}
    if kind.patch:
        _apply_patch_rows(kind, records, read_objects(connection, _patch_rows(kind)))
    return records


def _apply_patch_rows(kind: Kind[Any], records: dict[str, Any], rows: Iterable[tuple[str, bytes]]) -> None:
    patches = [(key.rpartition("@")[0], _decode_patch(kind, document)) for key, document in rows]
    for key, patch in sorted(patches, key=lambda each: each[1].since):
        # An older release that restored a backup rewrites records, and leaves their patches behind.
        if key in records and records[key].revision == patch.since:
            records[key] = patch.apply(records[key])


def decode_entries(view: View, entries: Iterable[LogEntry]) -> list[Change[Any]]:
    """Changes for the view to apply, which fills in `old`. Kinds that only a newer release knows are skipped."""
    changes = []
    for revision, kind_name, key, before, after in entries:
        if (table := view.tables.get(kind_name)) is not None:
            kind, size = table.kind, len(before or b"") + len(after or b"")
            if _is_patch(after):
                changes.append(Change(revision, kind, key, None, None, size, _decode_patch(kind, after)))
            else:
                changes.append(Change(revision, kind, key, None, kind.decode(after) if after else None, size))
    return changes


class History:
    """Decodes old entries for watches, on any thread.

    A watch reads a few entries at a time. The versions last reached are kept, so that each is rebuilt only once.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._reached: dict[tuple[str, str, int], Any] = {}
        self._used_at = 0.0
        self._lock = threading.Lock()

    def decode(self, connection: Connection, entries: Iterable[LogEntry]) -> Iterator[Change[Any]]:
        """Changes with both of their versions whole."""
        for entry in entries:
            for change in decode_entries(self._view, [entry]):
                if change.patch is None:
                    change.old = change.kind.decode(entry.before) if entry.before else None
                else:
                    with self._lock:
                        old = self._reached.pop((entry.kind, entry.key, change.patch.since), None)
                    change.resolve(old or _version_before(connection, change))
                    self._keep(change)
                yield change

    def forget_if_unused(self) -> None:
        if self._reached and time.monotonic() - self._used_at > _KEPT_SECONDS:
            with self._lock:
                self._reached.clear()

    def _keep(self, change: Change[Any]) -> None:
        with self._lock:
            self._reached[change.kind.name, change.key, change.revision] = change.new
            self._used_at = time.monotonic()
            if len(self._reached) > _KEPT_VERSIONS:
                del self._reached[next(iter(self._reached))]


def _version_before(connection: Connection, change: Change[Any]) -> Any:
    kind, key = change.kind, change.key
    way_back = read_way_back(connection, (kind.name, key), change.revision, _PATCH_START)
    if _is_patch(way_back[0]):
        whole = read_object(connection, kind.name, key)
        assert whole, "an object whose last change is a patch still exists"
        records = {key: kind.decode(whole)}
        _apply_patch_rows(kind, records, read_objects(connection, _patch_rows(kind), prefix=f"{key}@"))
        record = records[key]
    else:
        record = kind.decode(way_back.pop(0))
    for document in way_back:
        record = _decode_patch(kind, document).apply(record)
    return record
