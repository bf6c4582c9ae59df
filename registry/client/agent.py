"""The agent's side of the protocol: pure functions that build its signed messages, and a session that sends them."""

import secrets
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import httpx
from joserfc.jwk import ECKey

from registry.client.agent_connection import TIMEOUT_SECONDS, AgentConnection, read_reply
from registry.client.errors import RegistryError
from registry.schema import agent, jose
from registry.schema.base import Model
from registry.schema.identity import DEFAULT_IDENTITY_SECONDS, IdentityToken
from registry.schema.trust import JoinTokenText

UNKNOWN_MEMBER = "UnknownMember"
REVOKED = "Revoked"


def new_run() -> str:
    return secrets.token_hex(16)


def join_request(token: JoinTokenText, key: ECKey, cluster_id: str, name: str | None = None) -> agent.JoinRequest:
    statement = agent.JoinStatement(name=name, id=cluster_id, token_id=token.id)
    proof = jose.sign(statement, key, agent.JOIN_TYPE)
    return agent.JoinRequest(token=token.reveal(), public_key=jose.public_jwk(key), proof=proof)


def session_request(key: ECKey, nonce: str, run: str | None = None, epoch: int | None = None) -> agent.SessionRequest:
    statement = agent.SessionStatement(nonce=nonce, run=run, epoch=epoch)
    return agent.SessionRequest(proof=jose.sign(statement, key, agent.SESSION_TYPE))


def report_request(key: ECKey, report: agent.Report) -> agent.ReportRequest:
    return agent.ReportRequest(report=jose.sign(report, key, agent.REPORT_TYPE))


def rotation_request(old_key: ECKey, new_key: ECKey) -> agent.KeyRotationRequest:
    statement = agent.RotationStatement(old_thumbprint=old_key.thumbprint(), new_thumbprint=new_key.thumbprint())
    return agent.KeyRotationRequest(
        public_key=jose.public_jwk(new_key),
        old_key_proof=jose.sign(statement, old_key, agent.ROTATION_TYPE),
        new_key_proof=jose.sign(statement, new_key, agent.ROTATION_TYPE),
    )


def join(
    connection: AgentConnection, token: JoinTokenText, key: ECKey, cluster_id: str, name: str | None = None
) -> agent.Admission:
    """Safe to repeat with the same key, so save the key first."""
    request = join_request(token, key, cluster_id, name)
    return read_reply(connection.request("POST", "/v1/agent/join", request), agent.Admission)


def is_membership_lost(error: BaseException) -> bool:
    return isinstance(error, RegistryError) and error.code in (UNKNOWN_MEMBER, REVOKED)


class AgentSession:
    """Calls as a member, from any thread. It opens on creation, and again whenever its access token is refused.

    `keys` gives the keys to try, likeliest first. With no `run` the session leaves the current epoch alone.
    """

    key: ECKey
    """The key that the registry accepted."""
    granted: agent.Session

    def __init__(
        self,
        connection: AgentConnection,
        keys: Callable[[], Iterable[ECKey]],
        run: str | None = None,
        on_other_key: Callable[[ECKey, list[ECKey]], None] = lambda accepted, refused: None,
    ) -> None:
        self.connection = connection
        self.run = run
        self._keys = keys
        self._on_other_key = on_other_key
        self._lock = threading.Lock()
        self._open(epoch=None)

    def open_next_epoch(self) -> None:
        with self._lock:
            self._open(epoch=None)

    def renew(self) -> None:
        """Open a new session in the same epoch."""
        with self._lock:
            self._open(self.granted.epoch or None)

    def call(
        self,
        method: str,
        path: str,
        body: Model | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> httpx.Response:
        """A successful reply. Raises `RegistryError` otherwise."""
        granted = self.granted
        try:
            return self.connection.request(
                method, path, body, params=params, token=granted.access_token, timeout=timeout
            )
        except RegistryError as error:
            if error.status != httpx.codes.UNAUTHORIZED:
                raise
        with self._lock:
            if self.granted is granted:
                self._open(granted.epoch or None)
        return self.connection.request(
            method, path, body, params=params, token=self.granted.access_token, timeout=timeout
        )

    def heartbeat(self, timeout: float = TIMEOUT_SECONDS) -> agent.HeartbeatReply:
        return read_reply(self.call("POST", "/v1/agent/heartbeat", timeout=timeout), agent.HeartbeatReply)

    def report(self, epoch: int, sequence: int, state: agent.ClusterState) -> agent.ReportReceipt:
        assert self.run, "only a session with a run can report"
        report = agent.Report(id=self.granted.id, run=self.run, epoch=epoch, sequence=sequence, state=state)
        return read_reply(self.call("POST", "/v1/agent/report", report_request(self.key, report)), agent.ReportReceipt)

    def identity(self, audience: str, ttl_seconds: int = DEFAULT_IDENTITY_SECONDS) -> IdentityToken:
        params = {"audience": audience, "ttlSeconds": ttl_seconds}
        return read_reply(self.call("GET", f"/v1/clusters/{self.granted.name}/identity", params=params), IdentityToken)

    def rotate_key(self, new_key: ECKey) -> None:
        """Save the new key first: it may be the only good one even if this raises."""
        self.call("POST", "/v1/agent/key", rotation_request(self.key, new_key))

    def leave(self) -> None:
        self.call("POST", "/v1/agent/leave")

    def _open(self, epoch: int | None) -> None:
        refused: list[ECKey] = []
        for key in self._keys():
            try:
                self.key, self.granted = key, self._prove(key, epoch)
            except RegistryError as error:
                if error.code != UNKNOWN_MEMBER:
                    raise
                refused.append(key)
            else:
                if refused:
                    self._on_other_key(key, refused)
                return
        raise RegistryError(httpx.codes.UNAUTHORIZED, UNKNOWN_MEMBER, "the registry has no member with this key")

    def _prove(self, key: ECKey, epoch: int | None) -> agent.Session:
        challenge = read_reply(self.connection.request("GET", "/v1/agent/challenge"), agent.Challenge)
        request = session_request(key, challenge.nonce, self.run, epoch)
        return read_reply(self.connection.request("POST", "/v1/agent/session", request), agent.Session)
