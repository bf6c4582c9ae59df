"""Verifies tokens from an external OpenID Connect issuer."""

from typing import Any

from joserfc import jwt
from joserfc.errors import ExpiredTokenError, JoseError

from registry.fleet.clock import Clock
from registry.identity.callers import User
from registry.identity.external_tokens import audiences_of, signed_claims, unsafe_peek
from registry.identity.oidc_provider import OidcProvider
from registry.identity.oidc_roles import user_of
from registry.schema.base import quote
from registry.schema.errors import Unauthenticated

_LEEWAY_SECONDS = 30


class OidcVerifier:
    def __init__(self, provider: OidcProvider, clock: Clock) -> None:
        self._provider = provider
        self._clock = clock

    async def authenticate(self, bearer: str) -> User:
        return user_of(await self.verify(bearer), self._provider.options)

    async def verify(self, token: str) -> dict[str, Any]:
        """The claims of a token that the issuer made for this registry, and that is valid now."""
        options = self._provider.options
        header, unchecked = unsafe_peek(token)
        if (issuer := unchecked.get("iss")) != options.issuer:
            raise Unauthenticated(f"the token is from {quote(str(issuer))}, not from the OIDC issuer {options.issuer}")
        claims = signed_claims(token, await self._provider.keys_with(header.get("kid")))
        if claims is None:
            raise Unauthenticated("the OIDC token is not signed by one of the issuer's keys")
        if options.audience not in audiences_of(claims):
            raise Unauthenticated(
                f"the OIDC token is for {quote(str(claims.get('aud')))}, not {options.audience}; "
                "send the ID token, not an access token"
            )
        rules = jwt.JWTClaimsRegistry(now=int(self._clock.now()), leeway=_LEEWAY_SECONDS, exp={"essential": True})
        try:
            rules.validate(claims)
        except ExpiredTokenError:
            raise Unauthenticated("the OIDC token has expired; sign in again") from None
        except (JoseError, TypeError) as error:
            raise Unauthenticated(f"the OIDC token was refused: {quote(str(error))}") from None
        return claims
