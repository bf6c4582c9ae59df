"""A write that is decided as usual, and then rolled back."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from registry.fleet.fleet import Fleet
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change

T = TypeVar("T")


class _RollBack(Exception):
    def __init__(self, result: object, changes: list[Change[Any]]) -> None:
        self.result = result
        self.changes = changes


class DryRun:
    """Stands in for `Fleet.write`. The same callback meets the same view, so it is refused for the same reasons."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.changes: list[Change[Any]] = []
        """What the write would have stored."""

    async def write(self, decide: Callable[[Transaction], T]) -> T:
        def decide_and_roll_back(tx: Transaction) -> T:
            raise _RollBack(decide(tx), tx.changes)

        try:
            return await self._fleet.write(decide_and_roll_back)
        except _RollBack as rolled_back:
            self.changes = rolled_back.changes
            return cast(T, rolled_back.result)
