"""Long polls that wake only for their own cluster, so that a change costs nothing for the other agents."""

import asyncio
import sys

from registry.fleet.feed import Feed

MAX_WAITERS_PER_CLUSTER = 4
_SHUTDOWN_WATCH_SECONDS = 60


class ClusterNotifier:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._waiters: dict[str, list[asyncio.Future[None]]] = {}
        self._watching: asyncio.Task[None] | None = None

    def notify(self, cluster: str) -> None:
        for waiter in self._waiters.get(cluster, ()):
            _wake(waiter)

    def notify_all(self) -> None:
        for cluster in self._waiters:
            self.notify(cluster)

    async def wait(self, cluster: str, seconds: float) -> None:
        """Wait until this cluster is notified, the time is up, or the registry shuts down.

        Notifications are not remembered: check for changes first, with no `await` between that check and this call.
        """
        if self._feed.closed or seconds <= 0:
            return
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        waiters = self._waiters.setdefault(cluster, [])
        waiters.append(waiter)
        for surplus in waiters[:-MAX_WAITERS_PER_CLUSTER]:
            _wake(surplus)
        if self._watching is None or self._watching.done():
            self._watching = loop.create_task(self._notify_all_at_shutdown())
        timer = loop.call_later(seconds, _wake, waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[cluster]

    async def _notify_all_at_shutdown(self) -> None:
        while self._waiters and not self._feed.closed:
            await self._feed.wait_past(sys.maxsize, _SHUTDOWN_WATCH_SECONDS)
        self.notify_all()


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
