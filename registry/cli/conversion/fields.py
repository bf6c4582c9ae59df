"""Reads another tool's object, and keeps track of the fields that were read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from registry.schema.errors import Invalid

T = TypeVar("T")
FieldPath = tuple[str | int, ...]

_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false", dict: "a mapping", list: "a list"}


@dataclass(eq=False)
class Original:
    """One object of the input."""

    body: dict[str, Any]
    namespace: str
    """Its own, or else the default one. It means nothing for a cluster-scoped kind."""
    file: str
    notes: dict[tuple[FieldPath, str], None] = field(default_factory=dict)
    """In order, and each once."""
    entered: set[FieldPath] = field(default_factory=set)
    consumed: set[FieldPath] = field(default_factory=set)

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def title(self) -> str:
        namespace = self.body["metadata"].get("namespace")
        return f"{self.kind} {namespace}/{self.name}" if namespace else f"{self.kind} {self.name}"

    @property
    def root(self) -> "Fields":
        return Fields(self, (), self.body)

    @property
    def spec(self) -> "Fields":
        return self.root.child("spec")

    def describe(self, path: FieldPath, message: str) -> str:
        dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]
        return ": ".join(filter(None, (self.title, dotted, message)))


@dataclass(frozen=True)
class Fields:
    """A mapping within an object. As in Kubernetes, a null is the same as an absent field."""

    original: Original
    path: FieldPath
    values: dict[str, Any]

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, expected: type[T]) -> T | None:
        """Consumes the whole value, so the caller must convert or report all of it."""
        self.skip(key)
        return self._checked((*self.path, key), self.values.get(key), expected)

    def text(self, key: str, default: str = "") -> str:
        return self.get(key, str) or default

    def flag(self, key: str) -> bool:
        return bool(self.get(key, bool))

    def number(self, key: str, default: int) -> int:
        value = self.get(key, int)
        return default if value is None else value

    def choice(self, key: str, *allowed: str) -> str:
        """The first is the default."""
        if (value := self.text(key, allowed[0])) not in allowed:
            raise self.error(key, f"must be one of {', '.join(filter(None, allowed))}")
        return value

    def texts(self, key: str) -> list[str]:
        values = enumerate(self.get(key, list) or ())
        return [self._checked((*self.path, key, number), value, str) or "" for number, value in values]

    def text_map(self, key: str) -> dict[str, str]:
        values = (self.get(key, dict) or {}).items()
        return {name: self._checked((*self.path, key, name), value, str) or "" for name, value in values}

    def child(self, key: str) -> "Fields":
        return self._enter((*self.path, key), self.values.get(key))

    def children(self, key: str) -> list["Fields"]:
        path = (*self.path, key)
        self.original.entered.add(path)
        items = self._checked(path, self.values.get(key), list) or ()
        return [self._enter((*path, number), item) for number, item in enumerate(items)]

    def skip(self, *keys: str) -> None:
        """Consumes fields that need no conversion."""
        self.original.consumed.update((*self.path, key) for key in keys)

    def note(self, key: str | None, message: str) -> None:
        """Reports a difference in meaning. The field may be absent, when it is the default that differs."""
        self.original.notes[self.path if key is None else (*self.path, key), message] = None

    def drop(self, key: str | None, reason: str) -> None:
        """Consumes and reports a field, or with no key this whole mapping."""
        self.original.consumed.add(self.path if key is None else (*self.path, key))
        self.note(key, f"left out: {reason}")

    def drop_unless(self, key: str, harmless: object, reason: str) -> None:
        self.skip(key)
        if self.values.get(key) not in (None, "", [], {}, harmless):
            self.drop(key, reason)

    def error(self, key: str | None, message: str) -> Invalid:
        return self._error(self.path if key is None else (*self.path, key), message)

    def unread(self) -> list[FieldPath]:
        """The outermost fields in here that nothing has read."""
        return list(self._unread(self.path, self.values))

    def _unread(self, path: FieldPath, value: Any) -> Iterator[FieldPath]:
        if path in self.original.consumed or value is None:
            return
        if path and path not in self.original.entered:
            yield path
            return
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from self._unread((*path, step), each)

    def _enter(self, path: FieldPath, value: Any) -> "Fields":
        self.original.entered.add(path)
        return Fields(self.original, path, self._checked(path, value, dict) or {})

    def _checked(self, path: FieldPath, value: Any, expected: type[T]) -> T | None:
        if value is None or type(value) is expected:
            return value
        raise self._error(path, f"must be {_TYPE_NAMES[expected]}")

    def _error(self, path: FieldPath, message: str) -> Invalid:
        return Invalid(f"{self.original.file}: {self.original.describe(path, message)}")
