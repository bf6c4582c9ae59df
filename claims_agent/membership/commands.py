"""The one-shot commands. Their sessions open no epoch, so they do not disturb a running agent."""

from typing import Any

from claims_agent import features
from claims_agent.errors import AgentError
from claims_agent.kube.api import KubeApi
from claims_agent.membership.identity import claimed_id, drop_membership_claims
from claims_agent.membership.keys import MemberKeys
from claims_agent.observe.claims import delete_claims, read_claims
from claims_agent.settings import Settings
from claims_agent.state import StateStore
from registry.client.agent import REVOKED, UNKNOWN_MEMBER, AgentSession
from registry.client.agent_connection import AgentConnection
from registry.client.errors import RegistryError
from registry.schema.base import time_text
from registry.schema.claims import ID_CLAIMS


def clear_membership(api: KubeApi) -> None:
    """Remove the claims that show membership, and whatever the features must clean up."""
    drop_membership_claims(api)
    features.clean_up(api)


class Commands:
    def __init__(self, settings: Settings, api: KubeApi) -> None:
        self._settings = settings
        self._api = api
        self._store = StateStore(api, settings.namespace)

    def leave(self) -> str:
        state = self._store.load()
        if state.departure == "Left":
            clear_membership(self._api)
            return "This cluster has already left its registry."
        try:
            self._tell_registry()
            message = "This cluster has left the registry."
        except RegistryError as error:
            if error.code not in (UNKNOWN_MEMBER, REVOKED):
                self._store.update(lambda state: state.replace(departure=None))
                remedy = "to forget the identity here alone, as on a clone, run `claims-agent leave --local`"
                raise AgentError(f"cannot leave: {error}; {remedy}") from None
            message = f"The registry no longer accepts this cluster ({error.code}); its key is now forgotten."
        self._store.update(lambda state: state.as_left())
        clear_membership(self._api)
        return message

    def forget(self) -> str:
        state = self._store.load()
        cluster_id = state.member.id if state.member else state.disowned_id or claimed_id(read_claims(self._api))
        if cluster_id is None:
            raise self._not_joined()
        self._store.update(lambda state: state.as_left(disowned_id=cluster_id))
        clear_membership(self._api)
        delete_claims(self._api, ID_CLAIMS)
        return f"Forgot the identity {cluster_id}. The registry was not told. The next join takes a new id."

    def rotate_key(self) -> str:
        key = MemberKeys(self._store).rotate(self._open())
        return f"The cluster's key is now {key.thumbprint()}."

    def credential(self, audience: str) -> dict[str, Any]:
        """The status of an ExecCredential."""
        identity = self._open().identity(audience)
        return {"token": identity.token, "expirationTimestamp": time_text(identity.expires_at)}

    def _tell_registry(self) -> None:
        session = self._open()
        # Recorded first, so that a running agent does not mistake this for a removal by an admin.
        self._store.update(lambda state: state.replace(departure="Leaving"))
        session.leave()

    def _open(self) -> AgentSession:
        state = self._store.load()
        if not (state.key and state.anchor):
            raise self._not_joined()
        connection = AgentConnection(self._settings.registry_url(state), state.anchor, self._settings.extra_ca)
        return MemberKeys(self._store).open_session(connection)

    def _not_joined(self) -> AgentError:
        return AgentError(
            f"this cluster has not joined a registry (no key in the {self._store.location}): "
            "check --kubeconfig and --namespace, or join with `claims-agent run`"
        )
