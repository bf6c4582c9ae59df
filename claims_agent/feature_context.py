"""What the agent gives to an optional feature. `features.py` describes a feature's lifecycle."""

from collections.abc import Mapping
from importlib.resources.abc import Traversable
from typing import Any

import httpx

from claims_agent.kube.api import KubeApi
from claims_agent.kube.install import ensure_crd
from claims_agent.state import Member
from claims_agent.workers import StopSignal, Workers
from registry.client.agent import AgentSession
from registry.client.agent_connection import TIMEOUT_SECONDS
from registry.schema import jose
from registry.schema.base import Model


class FeatureContext:
    """A feature's access to the cluster and the registry. Every part is thread-safe."""

    def __init__(self, session: AgentSession, kube: KubeApi, namespace: str, stop: StopSignal) -> None:
        granted = session.granted
        self.member = Member(name=granted.name, id=granted.id, cluster_set=granted.cluster_set)
        self.kube = kube
        self.namespace = namespace
        """The agent's own namespace."""
        self.stop = stop
        """Set when this agent no longer acts for the member. `stop.sleep` waits, and raises `Stopped` on it."""
        self.workers = Workers(stop)
        """For `workers.repeat(name, step)`, which backs off on errors, and `Informer(...).start(workers)`."""
        self.run = str(session.run)
        self.epoch = granted.epoch
        """Constant for this context, because a new epoch restarts the feature."""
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

    def async_client(self) -> httpx.AsyncClient:
        """A client of the registry as this member. Take a new one after a failure: heartbeats renew token and trust."""
        return self._session.connection.async_client(self._session.granted.access_token)

    def sign(self, payload: Model, message_type: str) -> str:
        """Return a compact JWS signed with the member's key. Sign again on each retry, as the key may be rotated."""
        return jose.sign(payload, self._session.key, message_type)

    def ensure_crd(self, manifest: Traversable) -> bool:
        """Create the CRD in this YAML file, if missing and permitted. Returns whether its kind is served."""
        return ensure_crd(self.kube, manifest, self.stop)


class FeatureFailed(Exception):
    """Wraps any error from a feature, so that it restarts the feature and never ends the agent."""
