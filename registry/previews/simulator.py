"""Runs simulations on the event loop in short turns, so that heartbeats and queries are served in between."""

import asyncio
import time
from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

from registry.core import Core
from registry.identity.callers import User
from registry.previews.simulation import Simulation
from registry.scheduling.placements import Placements
from registry.scheduling.reconciler import PlacementReconciler
from registry.scheduling.reservations import Reservations

T = TypeVar("T")

_TURN_SECONDS = 0.005
_PAUSE_SECONDS = 0.001
"""A request needs several iterations of the loop. With a pause they can follow each other, without a turn between."""


class Simulator:
    def __init__(
        self, core: Core, placements: Placements, reservations: Reservations, reconciler: PlacementReconciler
    ) -> None:
        self._fair_queue = core.fair_queue
        self._new_simulation = partial(Simulation, core, placements, reservations, reconciler)
        self._turn = asyncio.Lock()
        """First come, first served. Callers alternate, and many of them delay a heartbeat no more than one does."""

    async def run(self, user: User, script: Callable[[Simulation], Generator[None, None, T]]) -> T:
        """Run `script` on a new simulation, and return its result. Each caller has one at a time."""
        return await self._fair_queue.run_serially(f"previews of {user.actor}", lambda: self._take_turns(script))

    async def _take_turns(self, script: Callable[[Simulation], Generator[None, None, T]]) -> T:
        simulation = self._new_simulation()
        steps = script(simulation)
        while True:
            async with self._turn:
                await asyncio.sleep(_PAUSE_SECONDS)
                was_behind = simulation.catch_up()
                deadline = time.monotonic() + _TURN_SECONDS
                try:
                    next(steps)
                    if was_behind:
                        # That step also brought the overlay up to date, which in a busy fleet could use up every turn.
                        deadline = time.monotonic() + _TURN_SECONDS
                    while time.monotonic() < deadline:
                        next(steps)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
