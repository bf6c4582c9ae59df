"""The duty that keeps standing placements true, and what it tells Prometheus."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from prometheus_client import Counter, Gauge

from registry.core import Core
from registry.fleet.view import Change
from registry.scheduling.controller import PlacementController
from registry.scheduling.failover import FailoverGate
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
        gate: FailoverGate,
    ) -> None:
        self._new_controller = partial(PlacementController, core, placements, reconciler, reservations, gate)
        self._term: PlacementController | None = None
        table = placements.table
        waiting = table.group_by(lambda record: [] if record.status.satisfied else ["unsatisfied"])
        self._looks = Counter(
            "cluster_registry_placements_recomputed", "Standing placements recomputed.", registry=core.metrics
        )
        for name, meaning, read in (
            ("placements", "Standing placements.", table.__len__),
            ("placements_unsatisfied", "Those that are not met.", lambda: len(waiting.get("unsatisfied", ()))),
            ("placements_queued", "Those about to be recomputed.", lambda: len(self._term.agenda) if self._term else 0),
            ("failover_paused", "1 while most of the fleet is silent.", gate.paused),
        ):
            Gauge(f"cluster_registry_{name}", meaning, registry=core.metrics).set_function(read)
        core.fleet.feed.subscribe(self._notice)

    @property
    def idle(self) -> bool:
        """Whether this process leads and has acted on all that it knows of."""
        return self._term is not None and self._term.idle()

    def _notice(self, changes: Sequence[Change[Any]]) -> None:
        if self._term is not None:
            self._term.notice(changes)

    async def run(self) -> None:
        term = self._term = self._new_controller(self._looks)
        try:
            async with asyncio.TaskGroup() as tasks:
                for run in (term.recompute, term.follow_clusters, term.keep_time):
                    tasks.create_task(run())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._term = None
