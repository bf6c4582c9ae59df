"""The in-memory view: every stored object at one revision. Only the event loop touches it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from sortedcontainers import SortedList

from registry.schema.base import Model


class Record(Model):
    """A stored object. Later releases must read it: add fields with defaults, and never rename or retype one."""

    revision: int = 0

    def model_post_init(self, _: object, /) -> None:
        # Nothing asks a record which fields were given, and that set would be a third of its memory.
        self.__pydantic_fields_set__.clear()

    def stored_at(self, revision: int, old: Self | None, now: float) -> Self:
        """A kind overrides this to keep fields that follow from its history."""
        return self.replace(revision=revision)


RecordT = TypeVar("RecordT", bound=Record)


@dataclass(frozen=True, eq=False)
class Kind(Generic[RecordT]):
    name: str
    model: type[RecordT]

    def decode(self, document: bytes) -> RecordT:
        record: RecordT = self.model.__pydantic_validator__.validate_json(document)
        return record


@dataclass(slots=True, eq=False)
class Change(Generic[RecordT]):
    revision: int
    kind: Kind[RecordT]
    key: str
    old: RecordT | None
    new: RecordT | None
    size: int = 0
    """Of both sides as JSON, once known."""


class Table(Generic[RecordT]):
    """The records of one kind, by key."""

    def __init__(self, kind: Kind[RecordT]) -> None:
        self.kind = kind
        self._records: dict[str, RecordT] = {}
        self._keys: SortedList[str] = SortedList()
        self._indexes: list[Callable[[str, RecordT | None, RecordT | None], None]] = []
        self.get = self._records.get
        self.items = self._records.items
        self.values = self._records.values

    def __getitem__(self, key: str) -> RecordT:
        return self._records[key]

    def __contains__(self, key: object) -> bool:
        return key in self._records

    def __len__(self) -> int:
        return len(self._records)

    def scan(self, *, prefix: str = "", after: str | None = None) -> Iterator[tuple[str, RecordT]]:
        """In key order. Finish or drop the iterator before the next await."""
        for key in self._keys.irange(max(prefix, after or "")):
            if not key.startswith(prefix):
                return
            if key != after:
                yield key, self._records[key]

    def index(self, update: Callable[[str, RecordT | None, RecordT | None], None]) -> None:
        """Keep a derived structure in step, through `update(key, old, new)`.

        It also sees changes that a transaction tries and takes back, so it must do nothing but mirror them. To act on
        what was committed, use `Feed.subscribe`.
        """
        self._indexes.append(update)
        for key, record in self._records.items():
            update(key, None, record)

    def lookup_by(self, value_of: Callable[[RecordT], str]) -> dict[str, str]:
        """A live map from a value that is unique among the records to the key of the record that has it."""
        keys: dict[str, str] = {}

        def update(key: str, old: RecordT | None, new: RecordT | None) -> None:
            if old is not None and keys.get(value_of(old)) == key:
                del keys[value_of(old)]
            if new is not None:
                keys[value_of(new)] = key

        self.index(update)
        return keys

    def group_by(self, groups_of: Callable[[RecordT], Iterable[str]]) -> dict[str, set[str]]:
        """A live map from each group to the keys of the records in it. An empty group has no entry."""
        members: dict[str, set[str]] = {}

        def update(key: str, old: RecordT | None, new: RecordT | None) -> None:
            before = set() if old is None else set(groups_of(old))
            after = set() if new is None else set(groups_of(new))
            for group in before - after:
                members[group].remove(key)
                if not members[group]:
                    del members[group]
            for group in after - before:
                members.setdefault(group, set()).add(key)

        self.index(update)
        return members

    def _set(self, key: str, new: RecordT | None) -> None:
        old = self._records.get(key)
        if new is None:
            del self._records[key]
            self._keys.remove(key)
        else:
            self._records[key] = new
            if old is None:
                self._keys.add(key)
        for update in self._indexes:
            update(key, old, new)


class View:
    def __init__(self) -> None:
        self.revision = 0
        self.tables: dict[str, Table[Any]] = {}

    def table(self, kind: Kind[RecordT]) -> Table[RecordT]:
        """A kind is loaded and followed only if its table is asked for before the fleet opens."""
        if kind.name not in self.tables:
            if self.revision:
                raise RuntimeError(f"kind {kind.name} was first used after the view was loaded")
            self.tables[kind.name] = Table(kind)
        return self.tables[kind.name]

    def apply(self, changes: Iterable[Change[Any]]) -> None:
        """Each change's `old` becomes the record that it replaced here."""
        for change in changes:
            table = self.tables[change.kind.name]
            change.old = table.get(change.key)
            table._set(change.key, change.new)

    def revert(self, changes: list[Change[Any]]) -> None:
        for change in reversed(changes):
            self.tables[change.kind.name]._set(change.key, change.old)
