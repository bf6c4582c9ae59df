"""Runs a `PlacementController` for as long as this process leads, and exports the scheduling metrics."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from prometheus_client import Counter, Gauge

from registry.core import Core
from registry.fleet.view import Change
from registry.scheduling.controller import PlacementController
from registry.scheduling.failover import FailoverPolicy
from registry.scheduling.placements import Placements
from registry.scheduling.reconciler import PlacementReconciler
from registry.scheduling.reservations import Reservations


class Scheduler:
    def __init__(
        self,
        core: Core,
        placements: Placements,
        reconciler: PlacementReconciler,
        reservations: Reservations,
        failover: FailoverPolicy,
    ) -> None:
        self._new_controller = partial(PlacementController, core, placements, reconciler, reservations, failover)
        self._controller: PlacementController | None = None
        table = placements.table
        waiting = table.group_by(lambda record: [] if record.status.satisfied else ["unsatisfied"])
        self._reconciles = Counter(
            "cluster_registry_placements_recomputed", "Standing placements recomputed.", registry=core.metrics
        )

        def queued() -> int:
            return len(self._controller.queue) if self._controller else 0

        for name, meaning, read in (
            ("placements", "Standing placements.", table.__len__),
            ("placements_unsatisfied", "Those that are not met.", lambda: len(waiting.get("unsatisfied", ()))),
            ("placements_queued", "Those about to be recomputed.", queued),
            ("failover_paused", "1 while most of the fleet is silent.", failover.paused),
        ):
            Gauge(f"cluster_registry_{name}", meaning, registry=core.metrics).set_function(read)
        core.fleet.feed.subscribe(self._on_changes)
        core.fleet.feed.on_reload(self._on_reload)

    @property
    def idle(self) -> bool:
        """Whether this process leads and has acted on all that it knows of."""
        return self._controller is not None and self._controller.idle()

    def _on_changes(self, changes: Sequence[Change[Any]]) -> None:
        if self._controller is not None:
            self._controller.on_changes(changes)

    def _on_reload(self) -> None:
        """A restored database may hold a cluster's change, and not yet the decisions that followed from it."""
        if self._controller is not None:
            self._controller.enqueue_all()

    async def run(self) -> None:
        controller = self._controller = self._new_controller(self._reconciles)
        try:
            async with asyncio.TaskGroup() as tasks:
                for run in (controller.process_queue, controller.process_cluster_changes, controller.process_timers):
                    tasks.create_task(run())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._controller = None
