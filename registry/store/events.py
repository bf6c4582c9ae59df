"""Events in SQL. Each is stored in the transaction of the change that it tells of, so it is never lost or doubled.

An event's id comes from that change's revision, so ids follow commit order. A repeat has the same fingerprint as the
row before it, and updates that row: the count goes up, and the row gets the repeat's id and time.
"""

from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, func, select

from registry.schema.base import printable
from registry.schema.history import MAX_MESSAGE
from registry.store.database import Database
from registry.store.dated_rows import delete_oldest, written_since
from registry.store.log import read_position
from registry.store.tables import EVENTS

IDS_PER_REVISION = 64
_MAX_SETS = 256
_ROWS_AT_ONCE = 500
_STEP = 2000

Sets = Collection[str] | None
"""Cluster sets. None is every set."""
Group = Mapping[str, str]
"""The events whose columns have these values."""


class Detail(NamedTuple):
    """A fuller message, for callers who reach the cluster sets and the namespace of all that it names."""

    message: str
    cluster_sets: Sets = ()
    namespace: str = ""


class EventNote(NamedTuple):
    kind: str
    namespace: str
    name: str
    reason: str
    message: str
    cluster: str = ""
    cluster_set: str = ""
    """That of `cluster`, which a caller must reach to see the event."""
    cluster_sets: Sets = ()
    """Further sets that the caller must reach."""
    detail: Detail | None = None
    topic: str | None = None
    """What a repeat must share, besides the object, cluster and reason. Default: the message."""


class EventTable:
    def __init__(self, database: Database) -> None:
        insert = database.insert(EVENTS)
        latest = {name: insert.excluded[name] for name in ("id", "at", "message", "detail")}
        self._fold = insert.on_conflict_do_update(
            index_elements=[EVENTS.c.fingerprint], set_=latest | {"repeats": EVENTS.c.repeats + 1}
        )

    def append(self, connection: Connection, notes: Iterable[tuple[int, float, EventNote]]) -> None:
        """Each note comes with its id and time."""
        remaining = iter(notes)
        while batch := [_row(*each) for each in islice(remaining, _ROWS_AT_ONCE)]:
            connection.execute(self._fold, batch)


def _row(id_: int, at: float, note: EventNote) -> dict[str, Any]:
    detail = note.detail and [_cut(note.detail.message), _bounded(note.detail.cluster_sets), note.detail.namespace]
    sets, topic = _bounded(note.cluster_sets), (note.message, detail) if note.topic is None else note.topic
    identity = (note.kind, note.namespace, note.name, note.reason, note.cluster, note.cluster_set, sets, topic)
    return {
        "id": id_,
        "at": at,
        "first_at": at,
        "repeats": 0,
        "fingerprint": blake2b(repr(identity).encode(), digest_size=12).hexdigest(),
        "kind": note.kind,
        "namespace": note.namespace,
        "name": note.name,
        "reason": note.reason,
        "message": _cut(note.message),
        "cluster": note.cluster,
        "cluster_set": note.cluster_set,
        "cluster_sets": sets,
        "detail": detail,
    }


def _cut(message: str) -> str:
    """It may quote a member, so it is made one printable line."""
    text = printable(message[: MAX_MESSAGE + 1])
    return text if len(text) <= MAX_MESSAGE else text[: MAX_MESSAGE - 3] + "..."


def _bounded(sets: Sets) -> list[str] | None:
    return None if sets is None or len(sets) > _MAX_SETS else sorted(sets)


def _in(group: Group) -> list[ColumnElement[bool]]:
    return [EVENTS.c[column] == value for column, value in group.items()]


def read_events(
    connection: Connection,
    group: Group,
    *,
    ids: range,
    since: float | None,
    namespaces: Collection[str] | None,
    cluster_sets: Sets,
    limit: int,
) -> list[Row[Any]]:
    """Newest first. An event with no namespace, or no cluster, passes the limit on those."""
    query = select(EVENTS).where(*_in(group), _among(ids))
    if since is not None:
        query = query.where(*written_since(EVENTS.c.id, since))
    for column, allowed in ((EVENTS.c.namespace, namespaces), (EVENTS.c.cluster_set, cluster_sets)):
        if allowed is not None:
            query = query.where(column.in_(["", *allowed]))
    return list(connection.execute(query.order_by(EVENTS.c.id.desc()).limit(limit)))


def next_ids(connection: Connection, *, start: int) -> range:
    """The ids of one batch of events, from `start` on. It is empty if there are none."""
    batch = select(EVENTS.c.id).where(EVENTS.c.id >= start).order_by(EVENTS.c.id).limit(_STEP).subquery()
    last = connection.scalar(select(func.max(batch.c.id)))
    return range(start, start if last is None else last + 1)


def _among(ids: range) -> ColumnElement[bool]:
    return EVENTS.c.id.between(ids.start, ids.stop - 1)


def groups_over(connection: Connection, columns: Collection[str], most: int, *, ids: range) -> list[Group]:
    """The groups, by these columns, that have more than `most` events, some of them among these ids."""
    recent = select(*(EVENTS.c[name] for name in columns)).where(_among(ids)).distinct().subquery()
    size = select(func.count()).select_from(EVENTS).where(*(EVENTS.c[name] == recent.c[name] for name in columns))
    rows = connection.execute(select(recent).where(size.scalar_subquery() > most))
    return [dict(zip(columns, row, strict=True)) for row in rows]


def cluster_sets_over(connection: Connection, most: int) -> list[Group]:
    """The cluster sets whose clusters have more than `most` events of their own."""
    sets = select(EVENTS.c.cluster_set).where(EVENTS.c.namespace == "").group_by(EVENTS.c.cluster_set)
    return [{"namespace": "", "cluster_set": name} for name in connection.scalars(sets.having(func.count() > most))]


def trim_group(connection: Connection, *, group: Group, most: int) -> bool:
    """Delete one batch of the events past a group's newest. Returns True if more may remain."""
    _take_write_lock(connection)
    excess = select(EVENTS.c.id).where(*_in(group)).order_by(EVENTS.c.id.desc()).offset(most).limit(_STEP)
    return connection.execute(EVENTS.delete().where(EVENTS.c.id.in_(excess))).rowcount == _STEP


def forget_events(connection: Connection, *, before: float) -> bool:
    """Delete one batch of old events. Returns True if more may remain."""
    _take_write_lock(connection)
    return delete_oldest(connection, EVENTS.c.id, before=before, at_once=_STEP)


def end_folding(connection: Connection, *, after: float, before: float) -> bool:
    """For one batch of the events last seen between these times, a repeat is a new event. True if more may remain."""
    _take_write_lock(connection)
    quiet = select(EVENTS.c.id).where(EVENTS.c.at.between(after, before), EVENTS.c.fingerprint.is_not(None))
    update = EVENTS.update().where(EVENTS.c.id.in_(quiet.limit(_STEP))).values(fingerprint=None)
    return connection.execute(update).rowcount == _STEP


def _take_write_lock(connection: Connection) -> None:
    """Writers update events too. Taking their lock first rules out a deadlock over rows."""
    read_position(connection, lock=True)
