"""Runs controllers and periodic tasks in the leader only, like controller-runtime's leader-elected runnables.

Two processes may overlap briefly when the leader changes, so a task must recheck its preconditions in each write.
"""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from registry.fleet.leadership import Leadership
from registry.store.database import DatabaseUnavailable

LeaderTask = Callable[[], Awaitable[None]]

_RESTART_SECONDS = 1

log = structlog.get_logger()


class LeaderTasks:
    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership
        self._tasks: dict[str, LeaderTask] = {}

    def while_leading(self, name: str, task: LeaderTask) -> None:
        """Register a task that never returns. It starts when this process becomes the leader, and restarts if it fails.

        It is cancelled when leadership is lost, so it must begin by reading the current state.
        """
        self._tasks[name] = task

    def every(self, seconds: float, name: str, step: LeaderTask) -> None:
        async def repeat() -> None:
            while True:
                await step()
                await asyncio.sleep(seconds)

        self.while_leading(name, repeat)

    async def run(self) -> None:
        while True:
            await self._until(leading=True)
            log.info("became the leader")
            async with asyncio.TaskGroup() as group:
                running = [group.create_task(_keep_running(name, task)) for name, task in self._tasks.items()]
                await self._until(leading=False)
                for each in running:
                    each.cancel()

    async def _until(self, *, leading: bool) -> None:
        while self._leadership.leading != leading:
            await asyncio.sleep(self._leadership.renew_seconds / 2)


async def _keep_running(name: str, task: LeaderTask) -> None:
    while True:
        try:
            await task()
        except DatabaseUnavailable as error:
            log.warning("a leader-only task is waiting for the database", task=name, cause=error.cause)
        except Exception:
            log.exception("a leader-only task failed", task=name)
        await asyncio.sleep(_RESTART_SECONDS)
