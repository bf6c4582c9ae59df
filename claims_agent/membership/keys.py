"""The member's signing keys. Each is saved before it is sent to the registry, so no crash locks the cluster out."""

from collections.abc import Iterator
from contextlib import suppress

import structlog
from joserfc.jwk import ECKey

from claims_agent.errors import AgentError, KubeError
from claims_agent.state import State, StateStore
from registry.client.agent import AgentSession
from registry.client.agent_connection import AgentConnection
from registry.schema import jose

log = structlog.get_logger()


def new_key() -> str:
    return _pem(jose.generate_key())


def _pem(key: ECKey) -> str:
    return key.as_pem(private=True).decode()


class MemberKeys:
    def __init__(self, store: StateStore) -> None:
        self._store = store

    def open_session(self, connection: AgentConnection, run: str | None = None) -> AgentSession:
        return AgentSession(connection, self._candidates, run, self._adopt)

    def rotate(self, session: AgentSession) -> ECKey:
        """Rotate the key, or finish a rotation that was interrupted."""
        state = self._store.update(lambda state: state.replace(next_key=state.next_key or new_key()))
        pem = str(state.next_key)
        key = self.read(pem)
        if session.key.thumbprint() != key.thumbprint():
            session.rotate_key(key)
        self._store.update(lambda state: state.with_key(pem) if state.next_key == pem else state)
        log.info("rotated the key", thumbprint=key.thumbprint())
        return key

    def read(self, pem: str) -> ECKey:
        try:
            return ECKey.import_key(pem)
        except ValueError:
            remedy = "restore it, or delete it and join with a rejoin token"
            raise AgentError(f"a key in the {self._store.location} is damaged: {remedy}") from None

    def _candidates(self) -> Iterator[ECKey]:
        """Yield the keys to try. The cached ones come first, as they need no API server.

        The Secret is then read again, because `claims-agent rotate-key` may have changed it.
        """
        cached = self._store.current.keys()[:2]
        yield from map(self.read, cached)
        yield from (self.read(pem) for pem in self._store.load().keys() if pem not in cached)  # noqa: SIM118

    def _adopt(self, accepted: ECKey, refused: list[ECKey]) -> None:
        """Make the key that the registry accepted the current one, if it rejected the current one."""
        pem, refused_pems = _pem(accepted), [_pem(key) for key in refused]

        def adopt(state: State) -> State:
            if state.key not in refused_pems:
                return state
            # If the registry went back to a retired key, `key_since=0` has it rotated at once.
            return state.with_key(pem, key_since=None if pem == state.next_key else 0, joining_token=None)

        with suppress(KubeError):  # If this is not saved, the next session finds the same key again.
            self._store.update(adopt)
