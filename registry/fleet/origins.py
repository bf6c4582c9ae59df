"""What syncs remember of an object. It is a record of its own, so that every kind can have one."""

from typing import Literal

from registry.fleet.transaction import Transaction
from registry.fleet.view import Kind, Record

Statement = Literal["Drain", "Report"]


class OriginRecord(Record):
    source: str | None = None
    """The source whose sync created or adopted the object, and may therefore prune it."""
    stated: tuple[Statement, ...] = ()
    """What a Cluster's document stated, among the things that a sync leaves alone if no document ever did."""


ORIGIN = Kind("Origin", OriginRecord)


def origin_key(kind: str, key: str) -> str:
    return f"{kind}/{key}"


def forget_origin(tx: Transaction, kind: str, key: str) -> None:
    """Call when an object is deleted, so that a later one of the same name is not pruned in its place."""
    tx.delete(ORIGIN, origin_key(kind, key))
