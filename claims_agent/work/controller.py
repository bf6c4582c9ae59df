"""Decides when each work is reconciled, and reports its status when that changes.

A work is queued at once when its desired state changes, shortly after one of its objects changes, with back-off after a
failure, and periodically as a resync. One thread runs every reconcile, so two works never race for an object.
"""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from claims_agent import metrics
from claims_agent.feature_context import FeatureContext
from claims_agent.work.applied_work import AppliedWorkStore
from claims_agent.work.apply import ApplyCache
from claims_agent.work.conditions import is_pending
from claims_agent.work.discovery import Discovery
from claims_agent.work.drift import DriftWatcher
from claims_agent.work.reconciler import WorkReconciler
from claims_agent.workqueue import WorkQueue
from registry.schema.work_protocol import Order, Orders, Outcome

# Object changes trigger a reconcile at most once in a gap. The gap is short for this long after new desired state, so
# that a rollout's progress is reported promptly, and long afterwards.
_EAGER_SECONDS = 30.0
_SHORT_GAP_SECONDS = 0.2
_LONG_GAP_SECONDS = 3.0
_FIRST_RETRY_SECONDS = 0.5
_LAST_RETRY_SECONDS = 15.0
_WAITING_SECONDS = 3.0
_RESYNC_SECONDS = 120.0


@dataclass
class _Work:
    desired: Order
    received_at: float
    reconciled_at: float = 0
    retry_seconds: float = _FIRST_RETRY_SECONDS
    reported: Outcome | None = None
    cache: ApplyCache = field(default_factory=ApplyCache)

    @property
    def state(self) -> str:
        """One of `metrics.WORK_STATES`."""
        status = self.reported
        if status and status.degraded.holds:
            return "degraded" if status.applied.status != "False" else "failed"
        if self.desired.action != "Apply":
            return "removing"
        return "available" if status and status.available.holds else "progressing"


class WorkController:
    def __init__(self, context: FeatureContext, report: Callable[[Outcome], None]) -> None:
        self._context = context
        self._report = report
        self._wake = threading.Event()
        self._lock = threading.Lock()
        self._works: dict[str, _Work] = {}
        self._queue = WorkQueue(self._wake)
        self._discovery = Discovery(context.kube)
        self._applied_works = AppliedWorkStore(context)
        self._drift = DriftWatcher(context, self._wake.set)
        for state in metrics.WORK_STATES:
            metrics.WORKS.labels(state).set_function(partial(self._count, state))

    def _count(self, state: str) -> int:
        with self._lock:
            return 0 if self._context.stop.is_set() else sum(work.state == state for work in self._works.values())

    def update(self, changes: Orders) -> None:
        """Take new desired state from the registry. Called on the polling thread."""
        with self._lock:
            if changes.from_start:
                for key in list(self._works):
                    self._forget(key)
            for desired in changes.items:
                self._works[desired.key] = _Work(desired, time.monotonic())
                self._queue.add(desired.key)
        self._wake.set()

    def step(self) -> None:
        """Reconcile the next work that is due, or wait for one."""
        if work := self._next():
            self._reconcile(work)
        else:
            self._queue.wait(self._context.stop)

    def _next(self) -> _Work | None:
        changed, now = self._drift.changed(), time.monotonic()
        with self._lock:
            for key in changed & self._works.keys():
                work = self._works[key]
                gap = _SHORT_GAP_SECONDS if now - work.received_at < _EAGER_SECONDS else _LONG_GAP_SECONDS
                self._queue.add(key, work.reconciled_at + gap)
            if not (ready := self._queue.ready()):
                return None
            work = self._works[ready[0]]
            # Back off before reconciling, so that a work whose reconcile raises does not block the others.
            self._queue.requeue_after(ready[0], work.retry_seconds)
            work.retry_seconds = min(2 * work.retry_seconds, _LAST_RETRY_SECONDS)
            return work

    def _reconcile(self, work: _Work) -> None:
        key = work.desired.key
        reconciler = WorkReconciler(self._context, self._discovery, self._applied_works, work.desired, work.cache)
        with metrics.RECONCILE_SECONDS.time():
            status = reconciler.reconcile()
        self._drift.track(key, reconciler.resources)
        work.reconciled_at = time.monotonic()
        with self._lock:
            if self._works.get(key) is not work:  # Newer desired state arrived meanwhile, so this status is stale.
                return
            if reconciler.waiting:
                work.retry_seconds = min(work.retry_seconds, _WAITING_SECONDS)
                self._queue.requeue_after(key, work.retry_seconds)
            elif (status.applied.holds or is_pending(status)) and work.desired.action == "Apply":
                work.retry_seconds = _FIRST_RETRY_SECONDS
                resync_seconds = _RESYNC_SECONDS * random.uniform(0.5, 1)
                self._queue.requeue_after(key, min(resync_seconds, work.cache.health.recheck_seconds()))
            elif status.applied.holds:
                self._forget(key)
        if status != work.reported:
            work.reported = status
            self._report(status)

    def _forget(self, key: str) -> None:
        del self._works[key]
        self._queue.remove(key)
