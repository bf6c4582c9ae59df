"""The view: every stored object in memory at one revision, like a shared informer cache for all kinds.

SQL is the source of truth, but reads are answered from here. Each `Kind` of `Record` has a `Table`, and features add
their own indexes to a table. Records are immutable, so a reader may keep one for as long as it likes.

Only the event loop touches the view, and each update is applied with no `await` in between. Code that reads without
awaiting therefore sees one consistent revision, and needs no lock.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

from sortedcontainers import SortedList

from registry.schema.base import Model
from registry.schema.pydantic_internals import encode_dataclass, json_validator


class Record(Model):
    """A stored object. Later releases must read it: add fields with defaults, and never rename or retype one."""

    revision: int = 0

    def model_post_init(self, _: object, /) -> None:
        # Nothing asks a record which fields were given, and that set would be a third of its memory.
        self.model_fields_set.clear()

    def stored_at(self, revision: int, old: Self | None, now: float) -> Self:
        """The record as it is stored at this revision. Override it to maintain fields that depend on the old record."""
        return self.replace(revision=revision)

    @property
    def patch_number(self) -> int:
        """Which patch this version is since the record was last stored whole, or 0 (see `patches.py`)."""
        return 0

    @property
    def shared_bytes(self) -> int:
        """About how large a version is beyond its patch. Readers hold and send all of it, so their budgets count it."""
        return 0


@dataclass(frozen=True, slots=True, kw_only=True)
class CompactRecord:
    """A `Record` in a fifth of the memory, for kinds that run to millions. Subclass it as a pydantic dataclass."""

    revision: int = 0
    patch_number = 0
    shared_bytes = 0

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def stored_at(self, revision: int, old: Self | None, now: float) -> Self:
        return self.replace(revision=revision)

    def encode(self) -> bytes:
        return encode_dataclass(self)


class Storable(Protocol):
    """What `Record` and `CompactRecord` have in common."""

    @property
    def patch_number(self) -> int: ...

    @property
    def shared_bytes(self) -> int: ...

    @property
    def revision(self) -> int: ...

    def replace(self, **changes: Any) -> Self: ...

    def stored_at(self, revision: int, old: Self | None, now: float) -> Self: ...

    def encode(self) -> bytes: ...


RecordT = TypeVar("RecordT", bound=Storable)


class Patch(Protocol):
    """Turns one version of a record into a neighbouring one. It is a model whose first field is `since`."""

    @property
    def since(self) -> int:
        """The revision of the version that it applies to."""

    @classmethod
    def between(cls, source: Any, target: Any) -> Self: ...

    def apply(self, source: Any) -> Any: ...

    def encode(self) -> bytes: ...


@dataclass(frozen=True, eq=False)
class Kind(Generic[RecordT]):
    """A type of stored object. Its name is stored with each object, so it can never change."""

    name: str
    model: type[RecordT]
    patch: type[Patch] | None = None

    def decode(self, document: bytes) -> RecordT:
        return json_validator(self.model)(document)


@dataclass(slots=True, eq=False)
class Change(Generic[RecordT]):
    revision: int
    kind: Kind[RecordT]
    key: str
    old: RecordT | None
    new: RecordT | None
    size: int = 0
    """Bytes of `old` and `new` as JSON; zero until they are encoded."""
    patch: Patch | None = None
    """Stands for `new` in a change that was read from the log, until it is resolved."""

    def resolve(self, old: RecordT | None) -> None:
        assert self.patch
        new = self.patch.apply(old)
        self.old, self.new, self.patch = old, new, None
        self.size += new.shared_bytes


class Table(Generic[RecordT]):
    """The records of one kind, by key."""

    def __init__(self, kind: Kind[RecordT]) -> None:
        self.kind = kind
        self._records: dict[str, RecordT] = {}
        self._keys: SortedList[str] = SortedList()
        self._indexes: list[Callable[[str, RecordT | None, RecordT | None], None]] = []
        self._loaders: list[Callable[[Mapping[str, RecordT]], None]] = []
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
        """Iterate in key order. Finish or drop the iterator before the next await."""
        for key in self._keys.irange(max(prefix, after or "")):
            if not key.startswith(prefix):
                return
            if key != after:
                yield key, self._records[key]

    def index(
        self,
        update: Callable[[str, RecordT | None, RecordT | None], None],
        load: Callable[[Mapping[str, RecordT]], None] | None = None,
    ) -> None:
        """Keep a derived structure up to date, through `update(key, old, new)`.

        `update` also sees staged changes that are later reverted, so it must have no other side effects. To act on
        committed changes, use `Feed.subscribe`. `load` is a quicker way to take in all the records of the first load.
        """

        def load_each(records: Mapping[str, RecordT]) -> None:
            for key, record in records.items():
                update(key, None, record)

        self._indexes.append(update)
        self._loaders.append(load or load_each)
        self._loaders[-1](self._records)

    def load(self, records: Mapping[str, RecordT]) -> None:
        """Fill an empty table, and then each index."""
        self._records.update(records)
        self._keys.update(records)
        for load in self._loaders:
            load(records)

    def lookup_by(self, value_of: Callable[[RecordT], str]) -> dict[str, str]:
        """A live map from a value that is unique among the records to the key of the record that has it."""
        keys: dict[str, str] = {}

        def update(key: str, old: RecordT | None, new: RecordT | None) -> None:
            if old is not None and keys.get(value_of(old)) == key:
                del keys[value_of(old)]
            if new is not None:
                keys[value_of(new)] = key

        self.index(update, lambda records: keys.update(zip(map(value_of, records.values()), records, strict=True)))
        return keys

    def group_by(
        self,
        groups_of: Callable[[RecordT], Iterable[str]],
        changed_parts: Callable[[RecordT | None, RecordT | None], tuple[RecordT | None, RecordT | None]] | None = None,
    ) -> dict[str, set[str]]:
        """A live map from each group to the keys of the records in it. An empty group has no entry.

        `changed_parts` saves work on large records, by leaving out what two versions share.
        """
        members: dict[str, set[str]] = {}

        def update(key: str, old: RecordT | None, new: RecordT | None) -> None:
            if changed_parts:
                old, new = changed_parts(old, new)
            before = set() if old is None else set(groups_of(old))
            after = set() if new is None else set(groups_of(new))
            for group in before - after:
                members[group].remove(key)
                if not members[group]:
                    del members[group]
            for group in after - before:
                members.setdefault(group, set()).add(key)

        def load(records: Mapping[str, RecordT]) -> None:
            for key, record in records.items():
                for group in groups_of(record):
                    members.setdefault(group, set()).add(key)

        self.index(update, load)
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
        """The table of a kind. Only kinds that were asked for before the first load are loaded and followed."""
        if kind.name not in self.tables:
            if self.revision:
                raise RuntimeError(f"kind {kind.name} was first used after the view was loaded")
            self.tables[kind.name] = Table(kind)
        return self.tables[kind.name]

    def apply(self, changes: Iterable[Change[Any]]) -> None:
        """Apply changes, setting each one's `old` to the record that it replaced."""
        for change in changes:
            table = self.tables[change.kind.name]
            change.old = table.get(change.key)
            if change.patch:
                change.resolve(change.old)
            table._set(change.key, change.new)

    def revert(self, changes: list[Change[Any]]) -> None:
        for change in reversed(changes):
            self.tables[change.kind.name]._set(change.key, change.old)
