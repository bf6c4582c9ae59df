"""Runs controllers and periodic tasks in the leader only, like controller-runtime's leader-elected runnables.

Two processes may overlap briefly when the leader changes, so a task must recheck its preconditions in each write.
"""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from registry.fleet.leadership import Leadership
from registry.fleet.write_queue import Flow, current_flow
from registry.store.database import DatabaseUnavailable

LeaderTask = Callable[[], Awaitable[None]]

_RESTART_SECONDS = 1

log = structlog.get_logger()


class LeaderTasks:
    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership
        self._tasks: list[tuple[Flow, LeaderTask]] = []

    def while_leading(self, name: str, task: LeaderTask, *, urgent: bool = False) -> None:
        """Register a task that never returns. It starts when this process becomes the leader, and restarts if it fails.

        It is cancelled when leadership is lost, so it must begin by reading the current state.
        """
        self._tasks.append((Flow(name, urgent), task))

    def every(self, seconds: float, name: str, step: LeaderTask, *, urgent: bool = False) -> None:
        async def repeat() -> None:
            while True:
                await step()
                await asyncio.sleep(seconds)

        self.while_leading(name, repeat, urgent=urgent)

    async def run(self) -> None:
        while True:
            await self._until(leading=True)
            log.info("became the leader")
            async with asyncio.TaskGroup() as group:
                running = [group.create_task(_keep_running(flow, task)) for flow, task in self._tasks]
                await self._until(leading=False)
                for each in running:
                    each.cancel()

    async def _until(self, *, leading: bool) -> None:
        while self._leadership.leading != leading:
            await asyncio.sleep(self._leadership.renew_seconds / 2)


async def _keep_running(flow: Flow, task: LeaderTask) -> None:
    current_flow.set(flow)
    while True:
        try:
            await task()
        except DatabaseUnavailable as error:
            log.warning("a leader-only task is waiting for the database", task=flow.name, cause=error.cause)
        except Exception:
            log.exception("a leader-only task failed", task=flow.name)
        await asyncio.sleep(_RESTART_SECONDS)
