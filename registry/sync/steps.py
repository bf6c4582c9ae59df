"""The steps of a sync, and the transactions that take them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar, cast

from registry.fleet.dry_run import DryRun
from registry.fleet.fleet import Fleet
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change
from registry.schema.errors import Invalid, Refusal, TooManyRequests
from registry.schema.fleet_documents import ObjectChange

T = TypeVar("T")
Decide = Callable[[Transaction], object]
Write = Callable[[DryRun], Awaitable[object]]

_BUDGET_WAIT_SECONDS = 0.5
_MAX_BUDGET_WAITS = 600


class Collector(DryRun):
    """Stands in for `Fleet.write`, and only keeps the callbacks, so that those of many writes share a transaction."""

    def __init__(self) -> None:
        self.callbacks: list[Decide] = []

    async def write(self, decide: Callable[[Transaction], T]) -> T:
        self.callbacks.append(decide)
        return cast(T, None)


@dataclass
class Step:
    change: ObjectChange
    write: Write | None
    """The kind's ordinary write."""
    callbacks: list[Decide] = field(default_factory=list)
    needs: Sequence[str] = ()
    """The titles of the objects that it refers to. Their steps, if they have any, come first."""
    placement: str | None = None
    """The key of the one that it follows, if it writes a work or a job pool."""

    @property
    def title(self) -> str:
        return f"{self.change.kind} {self.change.key}"

    async def prepare(self, write: Write) -> None:
        with naming(self.title):
            await write(collector := Collector())
        self.callbacks += collector.callbacks

    def take(self, tx: Transaction) -> None:
        with naming(self.title):
            for decide in self.callbacks:
                decide(tx)
        tx.apply_staged()


@contextmanager
def naming(what: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise type(refusal)(f"{what}: {refusal.detail}", code=refusal.code) from None


def in_order(steps: Sequence[Step]) -> list[Step]:
    """The steps of one kind, each after those that it needs."""
    by_title = {step.title: step for step in steps}
    graph = {step.title: [title for title in step.needs if title in by_title] for step in steps}
    try:
        return [by_title[title] for title in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        raise Invalid(f"these refer to each other in a circle: {', '.join(error.args[1][1:21])}") from None


class Turns:
    """Takes as many steps in one transaction as fit in a turn. Other callers are served between two turns."""

    def __init__(self, fleet: Fleet, steps: Sequence[Step], turn_seconds: float) -> None:
        self._fleet = fleet
        self._steps = steps
        self._turn_seconds = turn_seconds
        self._numbers = {step.title: number for number, step in enumerate(steps)}

    async def rehearse(self, note: Callable[[list[Change[Any]]], None] = lambda changes: None) -> None:
        """Take every step and store nothing. `note` is given what each turn would store."""
        done = 0
        while done < len(self._steps):
            dry_run = DryRun(self._fleet)
            done = await dry_run.write(partial(self._turn, done, repeat_needs=True))
            note(dry_run.changes)

    async def write(self) -> None:
        done = waits = 0
        while done < len(self._steps):
            with naming(f"{done} of {len(self._steps)} changes were made, and repeating is safe" if done else "sync"):
                try:
                    done = await self._fleet.write(partial(self._turn, done, repeat_needs=False))
                except TooManyRequests:
                    if not done or (waits := waits + 1) > _MAX_BUDGET_WAITS:
                        raise
                    await asyncio.sleep(_BUDGET_WAIT_SECONDS)  # The earlier turns have used up the caller's budget.

    def _turn(self, start: int, tx: Transaction, *, repeat_needs: bool) -> int:
        """Returns where the next turn starts. In a rehearsal, what earlier turns did has been rolled back."""
        deadline, repeated = time.thread_time() + self._turn_seconds, set[int]()
        for number in range(start, len(self._steps)):
            step = self._steps[number]
            for needed in self._earlier_needs(step, start, repeated) if repeat_needs and start else ():
                self._steps[needed].take(tx)
            step.take(tx)
            if time.thread_time() > deadline:
                return number + 1
        return len(self._steps)

    def _earlier_needs(self, step: Step, start: int, repeated: set[int]) -> list[int]:
        """Sets are all that a needed step cannot do without in turn, so the search goes no deeper."""
        direct = [self._numbers[title] for title in step.needs if title in self._numbers]
        sets = [title for number in direct for title in self._steps[number].needs if title.startswith("ClusterSet ")]
        numbers = {*direct, *(self._numbers[title] for title in sets if title in self._numbers)} - repeated
        earlier = sorted(number for number in numbers if number < start)
        repeated.update(earlier)
        return earlier
