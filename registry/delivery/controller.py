"""The duty that keeps assignments and summaries in step with specs, placements, clusters and answers."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import structlog

from registry.core import Core
from registry.delivery.indexes import WorkIndexes
from registry.delivery.reconciler import reconcile, refresh_summary
from registry.delivery.records import ASSIGNMENT, PROGRESS, REMOVAL, WORK, AssignmentRecord, WorkRecord, work_of
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.view import Change
from registry.scheduling.records import PLACEMENT

_TICK_SECONDS = 0.1
_SUMMARY_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_WORKS_AT_ONCE = 50

log = structlog.get_logger()


class WorkController:
    def __init__(self, core: Core, indexes: WorkIndexes) -> None:
        self._fleet = core.fleet
        self._indexes = indexes
        self._waiting = self._indexes.works.group_by(lambda work: ["waiting"] if work.waiting else [])
        self._running = False
        self._due: dict[str, float] = {}
        """When to reconcile each work, by the registry's clock."""
        self._answered: set[str] = set()
        self._wake = asyncio.Event()
        core.fleet.feed.subscribe(self._notice)

    def _notice(self, changes: Sequence[Change[Any]]) -> None:
        if not self._running:
            return
        for change in changes:
            if change.kind is PROGRESS:
                self._on_answer(work_of(change.key))
            elif change.kind is ASSIGNMENT:
                self._on_assignment(work_of(change.key), change.new)
            elif change.kind is REMOVAL or (change.kind is WORK and _generation(change.old) != _generation(change.new)):
                self._advance_soon(change.key)
            elif change.kind is PLACEMENT:
                self._advance_soon(*self._indexes.works_by_placement.get(change.key, ()))
            elif change.kind is CLUSTER and _bearing(change.old) != _bearing(change.new):
                self._on_cluster(change.key)

    def _on_answer(self, key: str) -> None:
        """Only a work that waits for answers is planned again, so an answer costs the same in any fleet."""
        work = self._indexes.works.get(key)
        if work and (work.waiting or work.stable != work.generation):
            self._due[key] = 0
        else:
            self._answered.add(key)

    def _on_assignment(self, work: str, new: AssignmentRecord | None) -> None:
        if new is None:
            self._on_answer(work)
        elif (
            new.action != "Apply"
            and (cluster := self._indexes.clusters.get(new.cluster))
            and cluster.source == "Declared"
        ):
            self._advance_soon(work)

    def _on_cluster(self, name: str) -> None:
        """A work may also be waiting for a cluster that it has given no order yet."""
        self._advance_soon(*map(work_of, self._indexes.queue(name)), *self._waiting.get("waiting", ()))

    def _advance_soon(self, *works: str) -> None:
        self._due.update(dict.fromkeys(works, 0))
        if works:
            self._wake.set()

    async def run(self) -> None:
        tables = self._indexes
        known = {work_of(key) for table in (tables.assignments, tables.contents) for key, _ in table.items()}
        self._due = dict.fromkeys(known | {key for key, _ in tables.removals.items()}, 0)
        self._running, summarized_at = True, 0.0
        try:
            while True:
                self._wake.clear()
                await self._advance_due()
                if time.monotonic() - summarized_at >= _SUMMARY_SECONDS:
                    await self._summarize()
                    summarized_at = time.monotonic()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), _TICK_SECONDS)
        finally:
            self._running = False

    async def _advance_due(self) -> None:
        now = self._fleet.clock.now()
        due = [key for key, at in self._due.items() if at <= now]
        for start in range(0, len(due), _WORKS_AT_ONCE):
            await asyncio.gather(*map(self._advance, due[start : start + _WORKS_AT_ONCE]))

    async def _advance(self, key: str) -> None:
        del self._due[key]
        try:
            again = await self._fleet.write(partial(reconcile, tables=self._indexes, key=key))
        except Exception as error:  # One work must not hold up the rest.
            log.warning("a work could not be advanced", work=key, error=repr(error))
            again = self._fleet.clock.now() + _RETRY_SECONDS
        if again < math.inf:
            self._due[key] = min(again, self._due.get(key, again))
        if again <= self._fleet.clock.now():
            self._wake.set()

    async def _summarize(self) -> None:
        answered, self._answered = list(self._answered), set()
        for start in range(0, len(answered), _WORKS_AT_ONCE):
            steps = (
                partial(refresh_summary, tables=self._indexes, key=key) for key in answered[start:][:_WORKS_AT_ONCE]
            )
            await asyncio.gather(*map(self._fleet.write, steps))


def _generation(work: WorkRecord | None) -> int | None:
    return work.generation if work else None


def _bearing(cluster: ClusterRecord | None) -> object:
    """All of a cluster that bears on its works."""
    return cluster and (cluster.id, cluster.membership, cluster.cluster_set, cluster.health, cluster.all_labels)
