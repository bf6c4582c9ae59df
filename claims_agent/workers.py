"""Threads, stop signals, and the agent's one retry policy.

A controller has a `step` method that does one pass and then waits. `Workers.repeat` runs it in a loop, with back-off on
errors. Stop signals form a tree, like Go contexts: setting one stops everything that was started under it.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import structlog
import tenacity

from claims_agent.errors import AgentError, KubeError, Stopped
from registry.client.agent import is_membership_lost
from registry.client.errors import RegistryError

MAX_BACKOFF_SECONDS = 5.0
_MAX_RETRY_AFTER_SECONDS = 60.0

log = structlog.get_logger()
ResultT = TypeVar("ResultT")


class StopSignal(threading.Event):
    """A cancellation signal. It is set when its parent is, and can interrupt blocking calls through `on_stop`."""

    def __init__(self, parent: "StopSignal | None" = None) -> None:
        super().__init__()
        self._parent = parent
        self._callbacks: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        if parent:
            parent._add(self.set)

    def set(self) -> None:
        with self._lock:
            super().set()
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()
        if self._parent:
            self._parent._remove(self.set)

    def set_on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            # Set it on another thread, because the interrupted thread may hold the lock.
            signal.signal(number, lambda *_: threading.Thread(target=self.set).start())

    @contextmanager
    def on_stop(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback` if the signal is set before the block ends."""
        self._add(callback)
        try:
            yield
        finally:
            self._remove(callback)

    def sleep(self, seconds: float | None, wake: threading.Event | None = None) -> None:
        """Wait for the time to pass or for `wake`, which is then cleared. Raises `Stopped` on the signal."""
        wake = wake or threading.Event()
        with self.on_stop(wake.set):
            wake.wait(seconds)
        wake.clear()
        self.check()

    def check(self) -> None:
        if self.is_set():
            raise Stopped

    def _add(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self.is_set():
                self._callbacks.append(callback)
                return
        callback()

    def _remove(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if callback in self._callbacks:
                self._callbacks.remove(callback)


def retry(
    task: str, step: Callable[[], ResultT], stop: StopSignal, max_backoff: float = MAX_BACKOFF_SECONDS
) -> ResultT:
    """Call `step` with jittered back-off until it succeeds, fails with a final error, or is stopped."""
    backoff = tenacity.wait_random_exponential(multiplier=0.2, max=max_backoff, min=min(0.05, max_backoff))

    def delay(attempt: tenacity.RetryCallState) -> float:
        stop.check()
        error = attempt.outcome.exception() if attempt.outcome else None
        expected = isinstance(error, KubeError | RegistryError)
        log.warning("retrying", task=task, error=str(error), exc_info=None if expected else error)
        return backoff(attempt) + min(getattr(error, "retry_after", None) or 0, _MAX_RETRY_AFTER_SECONDS)

    stop.check()
    return tenacity.Retrying(retry=tenacity.retry_if_exception(_is_retryable), wait=delay, sleep=stop.sleep)(step)


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, Exception) and not (isinstance(error, AgentError | Stopped) or is_membership_lost(error))


class Workers:
    """A group of threads that share a stop signal. The first final error stops them all."""

    def __init__(self, stop: StopSignal) -> None:
        self.stop = stop
        self._failure: Exception | None = None

    def start(self, name: str, work: Callable[[], object]) -> None:
        """Run `work` once on a new thread. Any error that it raises is final."""
        threading.Thread(target=self._run, args=(work,), name=name, daemon=True).start()

    def repeat(self, name: str, step: Callable[[], object], max_backoff: float = MAX_BACKOFF_SECONDS) -> None:
        """Run `step` in a loop on a new thread, backing off while it fails. `step` must block when it is idle."""

        def loop() -> None:
            while True:
                retry(name, step, self.stop, max_backoff)

        self.start(name, loop)

    def wait(self) -> None:
        """Return on the stop signal, or raise the failure that set it."""
        self.stop.wait()
        if self._failure:
            raise self._failure

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Stopped:
            pass
        except Exception as error:
            if not self.stop.is_set():
                self._failure = error
                self.stop.set()
