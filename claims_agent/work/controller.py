"""When each work is looked at: at once for a new order, soon after any of its objects changes, and now and then anyway.

One thread does all the applying, so two works can never race for one object.
"""

import math
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from claims_agent.features import FeatureContext
from claims_agent.work.applied_work import AppliedWorkStore
from claims_agent.work.apply import ApplyCache
from claims_agent.work.discovery import Discovery
from claims_agent.work.drift import DriftWatcher
from claims_agent.work.reconciler import WorkReconciler
from registry.schema.work_protocol import Order, Orders, Outcome

# For this long after an order, changes are reported at the short gap; afterwards they are gathered for the long one.
_EAGER_SECONDS = 30.0
_SHORT_GAP_SECONDS = 0.2
_LONG_GAP_SECONDS = 3.0
_FIRST_RETRY_SECONDS = 0.5
_LAST_RETRY_SECONDS = 15.0
_RESYNC_SECONDS = 120.0


@dataclass
class _Held:
    order: Order
    taken_at: float
    due_at: float = 0
    visited_at: float = 0
    retry_seconds: float = _FIRST_RETRY_SECONDS
    reported: Outcome | None = None
    memory: ApplyCache = field(default_factory=ApplyCache)


class WorkController:
    def __init__(self, context: FeatureContext, report: Callable[[Outcome], None]) -> None:
        self._context = context
        self._report = report
        self._wake = threading.Event()
        self._lock = threading.Lock()
        self._held: dict[str, _Held] = {}
        self._discovery = Discovery(context.kube)
        self._inventories = AppliedWorkStore(context)
        self._sentries = DriftWatcher(context, self._wake.set)

    def take(self, orders: Orders) -> None:
        with self._lock:
            if orders.from_start:
                self._held.clear()
            for order in orders.items:
                self._held[order.key] = _Held(order, time.monotonic())
        self._wake.set()

    def step(self) -> None:
        stirred, now = self._sentries.stirred(), time.monotonic()
        with self._lock:
            for key in stirred & self._held.keys():
                held = self._held[key]
                gap = _SHORT_GAP_SECONDS if now - held.taken_at < _EAGER_SECONDS else _LONG_GAP_SECONDS
                held.due_at = min(held.due_at, held.visited_at + gap)
            first = min(self._held.values(), key=lambda each: each.due_at, default=None)
        if first and first.due_at <= now:
            self._visit(first)
        else:
            self._context.stop.sleep(first.due_at - now if first else None, self._wake)

    def _visit(self, held: _Held) -> None:
        # Set first, so that a work which raises goes to the back of the line.
        held.due_at = time.monotonic() + held.retry_seconds
        held.retry_seconds = min(2 * held.retry_seconds, _LAST_RETRY_SECONDS)
        visit = WorkReconciler(self._context, self._discovery, self._inventories, held.order, held.memory)
        outcome = visit.carry_out()
        self._sentries.post(held.order.key, visit.resources)
        held.visited_at = time.monotonic()
        if outcome.applied.holds:
            held.retry_seconds = _FIRST_RETRY_SECONDS
            rest = _RESYNC_SECONDS * random.uniform(0.5, 1) if held.order.action == "Apply" else math.inf
            held.due_at = held.visited_at + rest
        with self._lock:
            if self._held.get(held.order.key) is not held:
                return
            if held.due_at == math.inf:
                del self._held[held.order.key]
        if outcome != held.reported:
            held.reported = outcome
            self._report(outcome)
