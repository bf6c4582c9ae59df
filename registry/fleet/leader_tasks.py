"""Background duties, which run in one process at a time.

Two processes may overlap briefly at a hand-over, so each write that a duty makes rechecks its premise.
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

    def while_leading(self, name: str, duty: LeaderTask) -> None:
        """Start a duty that never returns whenever this process takes the lead, and again if it fails.

        It is cancelled when the lead is lost, so it must begin by looking at the present state.
        """
        self._tasks[name] = duty

    def every(self, seconds: float, name: str, step: LeaderTask) -> None:
        async def repeat() -> None:
            while True:
                await step()
                await asyncio.sleep(seconds)

        self.while_leading(name, repeat)

    async def run(self) -> None:
        while True:
            await self._until(leading=True)
            log.info("took over the background duties")
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(_keep_running(name, duty)) for name, duty in self._tasks.items()]
                await self._until(leading=False)
                for task in tasks:
                    task.cancel()

    async def _until(self, *, leading: bool) -> None:
        while self._leadership.leading != leading:
            await asyncio.sleep(self._leadership.renew_seconds / 2)


async def _keep_running(name: str, duty: LeaderTask) -> None:
    while True:
        try:
            await duty()
        except DatabaseUnavailable as error:
            log.warning("a duty is waiting for the database", duty=name, cause=error.cause)
        except Exception:
            log.exception("a duty failed", duty=name)
        await asyncio.sleep(_RESTART_SECONDS)
