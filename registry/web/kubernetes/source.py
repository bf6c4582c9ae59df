"""The interface that each served kind implements. Gets, lists, watches and tables are written against it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic
from uuid import UUID, uuid5

from registry.core import Core
from registry.fleet.view import Kind, RecordT
from registry.identity.callers import User
from registry.schema.multicluster import API_VERSION, CATEGORY, Object
from registry.web.kubernetes.options import Selection
from registry.web.kubernetes.versions import Phase, version_at

Address = tuple[str, str]
"""An object's namespace, which is empty if it has none, and its name."""

_UID_NAMESPACE = UUID("5b0f6a0e-3c1d-4a57-9d0c-6f2f4b8e7a11")


@dataclass(frozen=True)
class Column:
    name: str
    description: str
    cell: Callable[[Object], str]
    wide_only: bool = False


class Source(ABC, Generic[RecordT]):
    """Shows each stored record as objects. They depend on the record alone, so old ones can be shown from the log."""

    api_version: str = API_VERSION
    """A route sets the one that was asked for."""
    kind: ClassVar[str]
    plural: ClassVar[str]
    short_names: ClassVar[Sequence[str]] = ()
    categories: ClassVar[Sequence[str]] = (CATEGORY,)
    namespaced: ClassVar[bool] = True
    columns: ClassVar[Sequence[Column]]
    """Those between Name and Age."""
    stored: Kind[RecordT]

    @abstractmethod
    def __init__(self, core: Core) -> None: ...

    @abstractmethod
    def require_namespace(self, user: User, namespace: str) -> None: ...

    @abstractmethod
    def visible(self, record: RecordT, user: User) -> bool: ...

    @abstractmethod
    def changed_at(self, record: RecordT) -> int:
        """The revision of the last change that counts for the objects."""

    @abstractmethod
    def identity(self, record: RecordT) -> str:
        """The seed of the uid: constant for the record's life, and different for a later one of the same name."""

    @abstractmethod
    def render(self, record: RecordT) -> list[Object]:
        """The record as Kubernetes objects, without apiVersion, kind, uid or resourceVersion."""

    @abstractmethod
    def find(self, address: Address) -> RecordT | None:
        """The record that would hold this object."""

    @abstractmethod
    def scan(self, user: User, selection: Selection, after: Address | None, limit: int | None) -> Iterator[RecordT]:
        """The visible records after the one that held this object, in order. Finish before the next await.

        It may give some that `selection` will reject. The caller takes at most `limit`.
        """

    def within(self, record: RecordT, sets: frozenset[str] | None) -> RecordT:
        """The part of a visible record that a caller with these cluster sets is shown. `scan` gives such parts."""
        return record

    def bridge(self, before: list[Object], after: list[Object]) -> list[Object]:
        """Temporary objects that keep every entry visible while a watcher sees `before` turn into `after`."""
        return []

    def objects(self, record: RecordT) -> list[Object]:
        revision, rendered = self.changed_at(record), enumerate(self.render(record))
        return [self.stamp(record, each, version_at(revision, Phase.WRITING, step)) for step, each in rendered]

    def stamp(self, record: RecordT, rendered: Object, version: int) -> Object:
        uid = uuid5(_UID_NAMESPACE, "/".join((self.kind, *address_of(rendered), self.identity(record))))
        metadata = rendered["metadata"] | {"uid": str(uid), "resourceVersion": str(version)}
        return {"apiVersion": self.api_version, "kind": self.kind, **rendered, "metadata": metadata}


def address_of(document: Object) -> Address:
    return document["metadata"].get("namespace", ""), document["metadata"]["name"]
