"""What the flags say, checked before anything is changed."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from claims_agent.errors import AgentError
from claims_agent.flags import read_token
from claims_agent.membership.state import State
from registry.schema.trust import JoinTokenText

DEFAULT_NAMESPACE = "cluster-registry"
DEFAULT_KEY_DAYS = 90.0


@dataclass(frozen=True)
class Settings:
    namespace: str = DEFAULT_NAMESPACE
    registry: str | None = None
    extra_ca: str | None = None

    def registry_url(self, state: State) -> str:
        url = self.registry or state.registry
        if url is None:
            raise AgentError("this cluster has no registry yet: give its URL in --registry")
        return url


@dataclass(frozen=True)
class RunSettings(Settings):
    join_token: JoinTokenText | None = field(default=None, repr=False)
    join_token_file: Path | None = None
    name: str | None = None
    features: tuple[str, ...] = ()
    key_days: float = DEFAULT_KEY_DAYS

    def token(self) -> JoinTokenText | None:
        """The file is read each time, and may be missing: a member needs no token, and may later be given one."""
        path = self.join_token_file
        try:
            return read_token(path) if path and not self.join_token and path.exists() else self.join_token
        except (ValueError, OSError) as error:
            raise AgentError(f"--join-token-file: {error}") from None

    def with_pipe_read(self) -> Self:
        """A pipe, such as standard input or a shell's `<(...)`, gives its token only once."""
        path = self.join_token_file
        return replace(self, join_token=self.token()) if path and not path.is_file() else self

    def without_token(self) -> Self:
        return replace(self, join_token=None, join_token_file=None)

    def unused_token(self, state: State) -> JoinTokenText | None:
        token = self.token()
        return None if token and token.id in state.used_tokens else token

    def missing_token(self, state: State) -> AgentError:
        if state.departure == "Left":
            return AgentError("this cluster left its registry: to join again, give a join token that it has not used")
        if self.token():
            return AgentError("this cluster has already used this join token: give a new one")
        if self.join_token_file:
            return AgentError(f"this cluster has not joined yet, and {self.join_token_file} is missing or empty")
        return AgentError(
            "this cluster has not joined yet: give --join-token-file or --join-token; "
            "if it has lost its Secret, ask for a rejoin token"
        )
