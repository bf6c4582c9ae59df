"""Keeps each merged service in line with its exports, in the same transaction that changes them.

A transaction blocks other requests, so callers split large changes into batches by the cost estimates here.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from registry.fleet.transaction import Transaction
from registry.services.indexes import ServiceIndexes
from registry.services.merging import merge
from registry.services.records import EXPORT, SERVICE, SLICE, parent_key

ITEM_COST = 100
"""The cost of storing one record. One unit is about the work that one port or endpoint takes."""
_EXPORTER_COST = 8
_BATCH_COST = 8_000

ItemT = TypeVar("ItemT")


def take_batch(items: Iterable[ItemT], cost_of: Callable[[ItemT], int]) -> list[ItemT]:
    """The first items, as many as one transaction should handle. At least one, if there are any."""
    taken, cost = [], 0
    for item in items:
        taken.append(item)
        if (cost := cost + cost_of(item)) >= _BATCH_COST:
            break
    return taken


class ServiceReconciler:
    def __init__(self, indexes: ServiceIndexes) -> None:
        self._indexes = indexes

    def cost_of_merge(self, export_key: str) -> int:
        service = self._indexes.services.get(parent_key(export_key))
        return 2 * ITEM_COST + (len(service.exports) * (_EXPORTER_COST + len(service.ports)) if service else 0)

    def cost_of_withdrawal(self, export_key: str) -> int:
        slices = self._indexes.slices.scan(prefix=f"{export_key}/")
        return self.cost_of_merge(export_key) + sum(ITEM_COST + len(each.slice.endpoints) for _, each in slices)

    def withdraw(self, tx: Transaction, export_key: str) -> None:
        """Delete an export and its slices. Call `reconcile` afterwards."""
        if export_key in self._indexes.exports:
            for key, _ in self._indexes.slices.scan(prefix=f"{export_key}/"):
                tx.delete(SLICE, key)
            tx.delete(EXPORT, export_key)

    def reconcile(self, tx: Transaction, export_keys: Iterable[str]) -> None:
        """Merge the services of these exports again, and delete any that has no export left."""
        tx.apply_staged()
        for key in map(parent_key, export_keys):
            if exports := [each for _, each in self._indexes.exports.scan(prefix=f"{key}/")]:
                tx.put(SERVICE, key, merge(key, exports))
            else:
                tx.delete(SERVICE, key)
