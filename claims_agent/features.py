"""Starts, restarts and stops the optional features.

`--enable NAME` calls `claims_agent.NAME.run(context)` while this agent is the leader of an approved member. `run` gets
a thread of its own, and should return soon after `context.stop` is set. If it raises or returns early, everything that
it started is stopped, and after a back-off it is called again with a new context.

A feature may also define `clean_up(api)`, which is called when the cluster leaves or is revoked.
"""

import importlib
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

import structlog

from claims_agent.errors import Stopped
from claims_agent.feature_context import FeatureContext, FeatureFailed
from claims_agent.kube.api import KubeApi
from claims_agent.settings import FEATURES, WORKLOAD_IDENTITY
from claims_agent.workers import StopSignal, Workers

_MAX_BACKOFF_SECONDS = 30.0
_BACKOFF_RESET_SECONDS = 60.0

log = structlog.get_logger()


def clean_up(api: KubeApi) -> None:
    """Call the `clean_up` of every feature, enabled or not. Safe to repeat."""
    for name in FEATURES:
        if hook := getattr(_module(name), "clean_up", None):
            hook(api)


def _module(name: str) -> ModuleType:
    """Import a feature on first use, so that a disabled one takes no memory."""
    return importlib.import_module(f"claims_agent.{name}")


class FeatureRunner:
    def __init__(
        self, names: tuple[str, ...], new_context: Callable[[StopSignal], FeatureContext], stop: StopSignal
    ) -> None:
        self._names = [name for name in names if name != WORKLOAD_IDENTITY]
        self._new_context = new_context
        self._stop = stop
        self._epoch: int | None = None
        self._running = StopSignal(stop)

    def set_epoch(self, epoch: int | None) -> None:
        """Restart the features if the epoch has changed, or stop them if it is None. Does not block."""
        if epoch == self._epoch:
            return
        self._running.set()
        self._epoch, self._running = epoch, StopSignal(self._stop)
        for name in self._names if epoch else ():
            self._start(name, Workers(self._running))

    def _start(self, name: str, workers: Workers) -> None:
        workers.repeat(f"feature {name}", lambda: self._run_once(name, workers.stop), _MAX_BACKOFF_SECONDS)

    def _run_once(self, name: str, stop: StopSignal) -> None:
        context, started = self._new_context(StopSignal(stop)), time.monotonic()
        try:
            with suppress(Stopped):
                _module(name).run(context)
            context.stop.set()
            context.workers.wait()
            stop.check()
            raise FeatureFailed("it returned before it was stopped")
        except Exception as error:
            stop.check()
            if time.monotonic() - started < _BACKOFF_RESET_SECONDS:
                raise FeatureFailed(f"{name} failed: {error}") from error
            log.exception("feature failed", feature=name)  # Returning normally resets the back-off.
        finally:
            context.stop.set()
