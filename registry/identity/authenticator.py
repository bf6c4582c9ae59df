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
        self._by_prefix: dict[str, Callable[[str], Caller]] = {
            agent_tokens.PREFIX: agents.authenticate,
            api_tokens.PREFIX: users.authenticate,
            gateway_tokens.PREFIX: gateways.authenticate,
        }
        self._oidc = oidc
        self._failures = TokenBuckets(per_second=5, burst=100)

    async def identify(self, bearer: str) -> Caller:
        if caller := self._identify_own(bearer):
            return caller
        if self._oidc and bearer.count(".") == 2:
            return await self._oidc.authenticate(bearer)
        raise Unauthenticated("the token is not an access token; join tokens and identity tokens are not accepted here")

    def require_unrevoked(self, bearer: str) -> None:
        """Check again a credential that passed before. An OIDC token cannot be revoked here."""
        self._identify_own(bearer)

    def _identify_own(self, bearer: str) -> Caller | None:
        """None for a token of a kind that the registry does not issue."""
        return next((check(bearer) for prefix, check in self._by_prefix.items() if bearer.startswith(prefix)), None)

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
