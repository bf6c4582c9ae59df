"""Opens a session with the registry: with the stored key if the registry knows it, else by joining with a new token.

Before sending a credential, the agent verifies the registry against the stored trust anchor or, on a first join, the
pin in the join token. The new key is saved in the Secret before the join request, so a join that is interrupted can be
repeated with the same key.
"""

import structlog

from claims_agent import features
from claims_agent.errors import AgentError
from claims_agent.kube.api import KubeApi
from claims_agent.membership import identity
from claims_agent.membership.keys import MemberKeys, new_key
from claims_agent.observe.claims import delete_claims, describe_mismatch, read_claims
from claims_agent.settings import RunSettings
from claims_agent.state import Member, State, StateStore
from registry.client import agent as protocol
from registry.client.agent import AgentSession
from registry.client.agent_connection import AgentConnection, Anchor, UntrustedRegistry
from registry.client.errors import RegistryError
from registry.schema.claims import ID_CLAIMS
from registry.schema.trust import JoinTokenText

_NEW_TOKEN = "ask an admin of the registry for a new join token"
_REMEDIES = {
    "JoinTokenInvalid": _NEW_TOKEN,
    "JoinTokenExpired": _NEW_TOKEN,
    "JoinTokenSpent": _NEW_TOKEN,
    "IdTaken": "if it is a clone, run `claims-agent leave --local` first",
    "KeyTaken": "run `claims-agent leave --local`, then join again",
    "RejoinMismatch": "use the token in the cluster that it was made for, with that member's name and id claim",
    protocol.REVOKED: "ask an admin of the registry for a rejoin token",
    protocol.UNKNOWN_MEMBER: (
        "the cluster was removed, or restored to before its last key rotation, or another agent rejoined as it, "
        "or the registry was restored to before it joined; "
        f"{_NEW_TOKEN}, or for a rejoin token if the cluster is still listed"
    ),
}

log = structlog.get_logger()


def explain(error: RegistryError) -> AgentError:
    """Turn the registry's rejection into a final error, with a remedy where one is known."""
    remedy = _REMEDIES.get(error.code)
    return AgentError(f"the registry refused this cluster: {error}" + (f"; {remedy}" if remedy else ""))


class Registration:
    def __init__(self, settings: RunSettings, api: KubeApi, store: StateStore) -> None:
        self._settings = settings
        self._api = api
        self._store = store
        self._keys = MemberKeys(store)
        self._lacks_our_root = False

    def register(self, run: str) -> AgentSession:
        """Resume or join. Safe to repeat after any failure. Raises `AgentError` if the rejection is final."""
        state = self._store.load()
        token = self._settings.unused_token(state)
        connection = self._connect(state, token)
        try:
            session = self._resume(state, connection, token, run)
            if session and token and token.id not in self._store.current.used_tokens:
                log.warning("the join token is not used: the key is still good; leave, or have it revoked, first")
            return session or self._join(state, connection, token, run)
        except BaseException:
            connection.close()
            raise

    def _connect(self, state: State, token: JoinTokenText | None) -> AgentConnection:
        url = self._settings.registry_url(state)
        if url.startswith("http://"):
            log.warning("the registry's URL is plain HTTP: tokens travel unprotected", url=url)
        if state.anchor and state.key:
            try:
                return self._verified(url, state.anchor)
            except UntrustedRegistry as error:
                if error.code == "BadBundle":
                    raise
                if not token or error.code == "StaleBundle":
                    # A registry that was restored has an older bundle, and may have an older root.
                    self._lacks_our_root = error.code == "PinMismatch"
                    log.warning("keeping the stored trust bundle", error=str(error))
                    return AgentConnection(url, state.anchor, self._settings.extra_ca)
                if state.member and url != state.registry:
                    remedy = "run `claims-agent leave` before joining another"
                    raise AgentError(f"this cluster is a member of the registry {state.registry}: {remedy}") from None
        if token is None:
            raise self._settings.missing_token(state)
        try:
            return self._verified(url, Anchor(pin=token.pin))
        except UntrustedRegistry as error:
            raise AgentError(f"{url} is not the registry that made this join token: {error}; check both") from None

    def _verified(self, url: str, anchor: Anchor) -> AgentConnection:
        connection = AgentConnection(url, anchor, self._settings.extra_ca)
        connection.refresh_trust()
        return connection

    def _resume(
        self, state: State, connection: AgentConnection, token: JoinTokenText | None, run: str
    ) -> AgentSession | None:
        if not state.key:
            return None
        try:
            return self._open(connection, run)
        except RegistryError as error:
            # Over plain HTTP or with a public CA, TLS does not detect the wrong registry. It shows only when the key is
            # rejected.
            if error.code == "PinMismatch" or (self._lacks_our_root and error.code == protocol.UNKNOWN_MEMBER):
                remedy = f"check --registry or, if the registry was set up anew, {_NEW_TOKEN}"
                raise AgentError(f"{connection.url} is not the registry that this cluster joined: {remedy}") from None
            if not protocol.is_membership_lost(error):
                raise
            if state.member:
                identity.drop_membership_claims(self._api)
            # No clean-up for an unknown key: the registry may just have been restored.
            if error.code == protocol.REVOKED:
                features.clean_up(self._api)
            if token is None:
                raise explain(error) if state.member else self._settings.missing_token(state) from None
            return None

    def _join(self, state: State, connection: AgentConnection, token: JoinTokenText | None, run: str) -> AgentSession:
        assert token, "a cluster with no good key and no token was refused before now"
        cluster_id = self._ensure_cluster_id(state)

        def prepare(state: State) -> State:
            if state.joining_token != token.id:
                state = state.with_key(new_key(), joining_token=token.id)
            return state.replace(registry=connection.url, anchor=connection.anchor, member=None, departure=None)

        key = self._keys.read(str(self._store.update(prepare).key))
        try:
            joined = protocol.join(connection, token, key, cluster_id, self._settings.name)
        except RegistryError as error:
            if error.transient or error.code == "UnexpectedReply":
                raise
            raise explain(error) from None
        log.info("joined", name=joined.name, id=joined.id, thumbprint=key.thumbprint(), membership=joined.membership)
        if joined.membership == "Member":  # Written now, so that the first report has the cluster set's claim.
            identity.write_identity(self._api, read_claims(self._api), cluster_id, joined.cluster_set)
        return self._open(connection, run)

    def _ensure_cluster_id(self, state: State) -> str:
        by_kind = read_claims(self._api)
        if not by_kind:
            raise AgentError(
                "the agent can read neither ClusterProperty nor ClusterClaim: install one of the CRDs, "
                "and grant the permissions that docs/agent.md lists"
            )
        cluster_id = identity.claimed_id(by_kind, state.disowned_id)
        cluster_id = cluster_id or identity.default_id(self._api, state.disowned_id)
        if describe_mismatch(by_kind, cluster_id):
            delete_claims(self._api, ID_CLAIMS)  # Only the disowned id can be left here.
            by_kind = {resource: {} for resource in by_kind}
        identity.write_identity(self._api, by_kind, cluster_id)
        return cluster_id

    def _open(self, connection: AgentConnection, run: str) -> AgentSession:
        session = self._keys.open_session(connection, run)
        granted = session.granted
        member = Member(name=granted.name, id=granted.id, cluster_set=granted.cluster_set)
        self._store.update(
            lambda state: (
                state.as_member(member).replace(registry=connection.url, anchor=connection.anchor)
                if state.key
                else state
            )
        )
        if self._settings.name not in (None, member.name):
            log.warning("--name is not used: a name is fixed during membership", name=member.name)
        return session
