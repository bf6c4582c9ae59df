"""Resolves a bearer token to a caller, and rate-limits failed attempts by address."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from registry.fleet.fleet import Fleet
from registry.fleet.rate_limits import TokenBuckets
from registry.identity import agent_tokens, api_tokens, gateway_tokens
from registry.identity.callers import Caller
from registry.identity.oidc import OidcVerifier
from registry.schema.errors import Unauthenticated

T = TypeVar("T")


class Authenticator:
    def __init__(
        self,
        fleet: Fleet,
        users: api_tokens.ApiTokens,
        agents: agent_tokens.AgentTokens,
        gateways: gateway_tokens.GatewayTokens,
        oidc: OidcVerifier | None,
    ) -> None:
        self._fleet = fleet
        self._users = users
        self._agents = agents
        self._gateways = gateways
        self._oidc = oidc
        self._failures = TokenBuckets(per_second=5, burst=100)

    async def identify(self, bearer: str) -> Caller:
        if bearer.startswith(agent_tokens.PREFIX):
            return self._agents.authenticate(bearer)
        if bearer.startswith(api_tokens.PREFIX):
            return self._users.authenticate(bearer)
        if bearer.startswith(gateway_tokens.PREFIX):
            return self._gateways.authenticate(bearer)
        if self._oidc and bearer.count(".") == 2:
            return await self._oidc.authenticate(bearer)
        raise Unauthenticated("the token is not an access token; join tokens and identity tokens are not accepted here")

    def require_unrevoked(self, bearer: str) -> None:
        """Check again a credential that passed before. An OIDC token cannot be revoked here."""
        if bearer.startswith(agent_tokens.PREFIX):
            self._agents.authenticate(bearer)
        elif bearer.startswith(api_tokens.PREFIX):
            self._users.authenticate(bearer)
        elif bearer.startswith(gateway_tokens.PREFIX):
            self._gateways.authenticate(bearer)

    async def attempt(self, address: str, check: Callable[[], Awaitable[T]]) -> T:
        """Run a credential check. Only failures are limited, so guesses from a shared address lock nobody out."""
        try:
            return await check()
        except agent_tokens.StaleCredential:
            pass  # Not a guess, so not limited: the agent needs the 401 to open a new session or try its next key.
        except Unauthenticated:
            self._failures.spend(address, "failed attempts from this address")
        # Another replica may have just created the credential.
        await self._fleet.follower.catch_up()
        return await check()
