"""Optional features. `--enable NAME` calls `claims_agent.NAME.run(context)` while this agent acts for a member.

`run` gets a thread of its own and should return soon after `context.stop` is set. If it raises or returns early, all
that it started is stopped, and it is called again, with a new context, after a back-off.
A feature may also have `clean_up(api)`, which is called when the cluster leaves or is revoked.
"""

import importlib
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.resources.abc import Traversable
from types import ModuleType
from typing import Any

import httpx
import structlog

from claims_agent.errors import Stopped
from claims_agent.flags import FEATURES
from claims_agent.kube.api import KubeApi
from claims_agent.kube.install import ensure_crd
from claims_agent.membership.state import Member
from claims_agent.workers import StopSignal, Workers
from registry.client.agent import AgentSession
from registry.client.agent_connection import TIMEOUT_SECONDS
from registry.schema import jose
from registry.schema.base import Model

_MAX_BACKOFF_SECONDS = 30.0
_STEADY_SECONDS = 60.0

log = structlog.get_logger()


class FeatureContext:
    """All that a feature needs of the agent. Every part is safe to use from any thread."""

    def __init__(self, session: AgentSession, kube: KubeApi, namespace: str, stop: StopSignal) -> None:
        granted = session.granted
        self.member = Member(name=granted.name, id=granted.id, cluster_set=granted.cluster_set)
        self.kube = kube
        self.namespace = namespace
        """The agent's own."""
        self.stop = stop
        """Set when this agent no longer acts for the member. `stop.sleep` waits, and raises `Stopped` on it."""
        self.workers = Workers(stop)
        """For `workers.repeat(name, step)`, which backs off on errors, and `Mirror(...).start(workers)`."""
        self.run = str(session.run)
        self.epoch = granted.epoch
        """Fixed for this context: a new epoch restarts the feature."""
        self.heartbeat_seconds = granted.heartbeat_seconds
        self._session = session

    def call(
        self,
        method: str,
        path: str,
        body: Model | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        wait_seconds: float = 0,
    ) -> httpx.Response:
        """Call the registry as this member. For a long poll, `wait_seconds` is how long the registry may hold it.

        Raises `RegistryError` unless the reply is a success, and `Stopped` if the feature was stopped meanwhile.
        """
        self.stop.check()
        response = self._session.call(method, path, body, params=params, timeout=wait_seconds + TIMEOUT_SECONDS)
        self.stop.check()
        return response

    def sign(self, payload: Model, message_type: str) -> str:
        """A compact JWS by the member's key. Sign again for each try, as the key may be rotated."""
        return jose.sign(payload, self._session.key, message_type)

    def ensure_crd(self, manifest: Traversable) -> bool:
        """Create the CRD in this YAML file if it is missing and that is permitted. Says whether its kind is served."""
        return ensure_crd(self.kube, manifest, self.stop)


def clean_up(api: KubeApi) -> None:
    """Let each feature, enabled or not, remove what must not outlast membership. It may be called more than once."""
    for name in FEATURES:
        if hook := getattr(_module(name), "clean_up", None):
            hook(api)


def _module(name: str) -> ModuleType:
    """Imported on first use, so that a feature that is off takes no memory."""
    return importlib.import_module(f"claims_agent.{name}")


class FeatureFailed(Exception):
    """Wraps whatever a feature raised, so that none of it counts as final for the agent."""


class Features:
    def __init__(
        self, names: tuple[str, ...], new_context: Callable[[StopSignal], FeatureContext], stop: StopSignal
    ) -> None:
        self._names = names
        self._new_context = new_context
        self._stop = stop
        self._epoch: int | None = None
        self._running = StopSignal(stop)

    def run_in(self, epoch: int | None) -> None:
        """Have the features run in this epoch or, with None, not at all. It does not block."""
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
            if time.monotonic() - started < _STEADY_SECONDS:
                raise FeatureFailed(f"{name} failed: {error}") from error
            log.exception("feature failed", feature=name)  # Returning starts the back-off afresh.
        finally:
            context.stop.set()
