"""The order in which waiting writes are decided: round robin among flows, as in API Priority and Fairness.

A flow is one caller's writes, or one controller's. So a write waits for one turn of each other flow, however many
writes those have waiting. The guard and the leader's tasks name the flow, and the code that writes need not know of it.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

TURN_SECONDS = 0.005
SLOW_SECONDS = 0.05
_MAX_SLOW_FLOWS = 1024


@dataclass(slots=True)
class Flow:
    name: str
    urgent: bool = False
    """Its writes go ahead of all that wait: revocations, and changes of health."""

    def admit(self) -> None:
        """Called when a write's turn has come. Refuses it by raising."""

    def charge(self, log_bytes: int, audit_bytes: int) -> None:
        """Called once a write is committed."""


_UNNAMED = Flow("")
current_flow: ContextVar[Flow] = ContextVar("current_flow", default=_UNNAMED)


@dataclass(slots=True)
class _FlowQueue(Generic[T]):
    items: deque[T] = field(default_factory=deque)
    spent: float = 0
    """Seconds, in its present turn."""


class WriteQueue(Generic[T]):
    def __init__(self) -> None:
        self._queues: OrderedDict[tuple[str, bool], _FlowQueue[T]] = OrderedDict()
        self._length = 0
        self._slow: set[tuple[str, bool]] = set()
        """The flows whose last write was slow. They are remembered, since a controller writes one at a time."""
        self._last: tuple[str, bool] | None = None

    def __len__(self) -> int:
        return self._length

    def add(self, flow: Flow, item: T) -> None:
        key = flow.name, flow.urgent
        if key not in self._queues:
            self._queues[key] = _FlowQueue()
            # Only for its first turn, so that a flood of urgent writes cannot starve the rest.
            self._queues.move_to_end(key, last=not flow.urgent)
        self._queues[key].items.append(item)
        self._length += 1

    def put_back(self, taken: Iterable[tuple[Flow, T]]) -> None:
        """Make these the next of their flows again, in the same order."""
        for flow, item in reversed(list(taken)):
            key = flow.name, flow.urgent
            self._queues.setdefault(key, _FlowQueue()).items.appendleft(item)
            self._queues.move_to_end(key, last=False)
            self._length += 1

    @property
    def next_is_slow(self) -> bool:
        return next(iter(self._queues)) in self._slow

    @property
    def last_was_slow(self) -> bool:
        return self._last in self._slow

    def pop(self) -> T:
        key, queue = next(iter(self._queues.items()))
        if len(queue.items) == 1:
            del self._queues[key]
        self._length -= 1
        return queue.items.popleft()

    def count(self, flow: Flow, seconds: float) -> None:
        """Count the time that a write took. A flow that has used up its turn goes to the back."""
        self._last = key = flow.name, flow.urgent
        if len(self._slow) > _MAX_SLOW_FLOWS:
            self._slow.clear()
        (self._slow.add if seconds > SLOW_SECONDS else self._slow.discard)(key)
        if queue := self._queues.get(key):
            queue.spent += seconds
            if queue.spent > TURN_SECONDS:
                queue.spent = 0
                self._queues.move_to_end(key)

    def begin_group(self) -> None:
        """The flows that arrived during a slow write go ahead of that flow's next."""
        if self._last and self.last_was_slow and self._last in self._queues:
            self._queues.move_to_end(self._last)
