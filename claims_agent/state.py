"""The agent's persistent state, kept in one Secret in its cluster."""

import base64
from collections.abc import Callable
from typing import Any, Literal, Self

import tenacity
from pydantic import ConfigDict, Field, ValidationError

from claims_agent.errors import AgentError, KubeError
from claims_agent.kube.api import SECRETS, KubeApi, Object
from claims_agent.kube.informer import Informer
from registry.client.agent_connection import Anchor
from registry.schema.base import Model, describe_invalid

SECRET_NAME = "claims-agent-state"
_DATA_KEY = "state.json"
_MAX_PREVIOUS_KEYS = 4
_MAX_USED_TOKENS = 16


class Member(Model):
    name: str
    id: str
    cluster_set: str


class State(Model):
    """The Secret's content. Unknown fields from a later release are preserved; a new meaning needs a new `version`."""

    model_config = ConfigDict(extra="allow")

    version: Literal[1] = 1
    registry: str | None = None
    anchor: Anchor | None = None
    member: Member | None = None
    key: str | None = Field(default=None, repr=False)
    """PEM, as are the other keys."""
    key_since: float | None = None
    """When `key` came into use, by the registry's clock."""
    next_key: str | None = Field(default=None, repr=False)
    """The new key of an unfinished rotation. The registry may or may not have received it."""
    previous_keys: list[str] = Field(default_factory=list, repr=False)
    """Newest first. A registry that was restored from a backup may know only one of these."""
    joining_token: str | None = None
    """The id of the join token that `key` was generated for, until the join is known to have succeeded."""
    used_tokens: list[str] = Field(default_factory=list)
    departure: Literal["Leaving", "Left"] | None = None
    disowned_id: str | None = None
    """The id that `leave --local` gave up, which the next join must not adopt."""

    def keys(self) -> list[str]:
        return [key for key in (self.key, self.next_key, *self.previous_keys) if key]

    def with_key(self, key: str, **changes: Any) -> Self:
        previous = [other for other in self.keys() if other != key][:_MAX_PREVIOUS_KEYS]
        return self.replace(key=key, key_since=None, next_key=None, previous_keys=previous).replace(**changes)

    def as_member(self, member: Member) -> Self:
        used = [self.joining_token, *self.used_tokens] if self.joining_token else self.used_tokens
        return self.replace(member=member, joining_token=None, used_tokens=used[:_MAX_USED_TOKENS], disowned_id=None)

    def as_left(self, disowned_id: str | None = None) -> "State":
        used = self.as_member(self.member).used_tokens if self.member else self.used_tokens
        return State(departure="Left", used_tokens=used, disowned_id=disowned_id or self.disowned_id)


class StateStore:
    def __init__(self, api: KubeApi, namespace: str) -> None:
        self.current = State()
        """The state as last read or written, for use while the API server is unavailable."""
        self.location = f"Secret {namespace}/{SECRET_NAME}"
        self._api = api
        self._namespace = namespace

    def load(self) -> State:
        self.current = self._decode(self._api.get(SECRETS, SECRET_NAME, self._namespace))
        return self.current

    @tenacity.retry(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, KubeError) and error.status == 409),
        stop=tenacity.stop_after_attempt(5),
        reraise=True,
    )
    def update(self, change: Callable[[State], State]) -> State:
        """Apply `change` to the latest state. Retries on conflict, since a command may write at the same time."""
        secret = self._api.get(SECRETS, SECRET_NAME, self._namespace)
        old = self._decode(secret)
        new = change(old)
        if new != old:
            data = {_DATA_KEY: base64.b64encode(new.encode()).decode()}
            if secret:
                self._api.update(SECRETS, secret | {"data": data})
            else:
                self._api.create(SECRETS, SECRETS.new(SECRET_NAME, self._namespace, data=data))
        self.current = new
        return new

    def informer(self, on_change: Callable[[], object]) -> Informer[State]:
        selector = f"metadata.name={SECRET_NAME}"
        return Informer(self._api, SECRETS, self._decode, on_change, namespace=self._namespace, field_selector=selector)

    def _decode(self, secret: Object | None) -> State:
        if not secret or not secret.get("data"):
            return State()
        try:
            return State.model_validate_json(base64.b64decode(secret["data"].get(_DATA_KEY, "")))
        except ValidationError as error:
            raise AgentError(
                f"cannot read the {self.location} ({describe_invalid(error)}): if a later release wrote it, run that "
                "release; otherwise restore it, or delete it and join with a rejoin token"
            ) from None
