"""Sign-in with tokens from an outside OpenID Connect issuer, whose groups map to roles."""

import asyncio
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import httpx
import orjson
import structlog
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from pydantic import Field

from registry.fleet.clock import Clock
from registry.identity.callers import User, limit_to
from registry.schema.access import Grant
from registry.schema.base import Input
from registry.schema.errors import Forbidden, Unauthenticated, Unavailable

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_KEYS_SECONDS = 600
_REFETCH_SECONDS = 5
_LEEWAY_SECONDS = 30

log = structlog.get_logger()


class GroupRole(Grant):
    group: str = Field(min_length=1)


class RoleMap(Input):
    """The first entry whose group a person is in decides. Merging several could grant what none of them does."""

    roles: list[GroupRole]


@dataclass(frozen=True)
class OidcOptions:
    issuer: str
    audience: str
    roles: Sequence[GroupRole]
    username_claim: str = "sub"
    groups_claim: str = "groups"
    certificates: str | None = None
    """PEM of the CAs to trust the issuer by; by default the system's."""


class OutsideIssuer:
    def __init__(self, options: OidcOptions, clock: Clock) -> None:
        self._options = options
        self._clock = clock
        self._tls = ssl.create_default_context(cadata=options.certificates)
        self._keys: KeySet | None = None
        self._tried_at = float("-inf")
        self._fetching = asyncio.Lock()
        # Issuers put members of their own in the header, such as Entra's x5t and nonce.
        self._rules = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        self._rules.max_header_length = 8192

    async def authenticate(self, bearer: str) -> User:
        header, unchecked = self._peek(bearer)
        if unchecked.get("iss") != self._options.issuer:
            raise Unauthenticated("the token is not from the configured OIDC issuer")
        keys = await self._keys_with(header.get("kid"))
        required: dict[str, Any] = {
            "aud": {"essential": True, "value": self._options.audience},
            "exp": {"essential": True},
            self._options.username_claim: {"essential": True},
        }
        try:
            claims = jwt.decode(bearer, keys, registry=self._rules).claims
            jwt.JWTClaimsRegistry(now=int(self._clock.now()), leeway=_LEEWAY_SECONDS, **required).validate(claims)
        except (JoseError, ValueError, TypeError) as error:
            raise Unauthenticated(f"the OIDC token was refused: {getattr(error, 'error', 'malformed')}") from None
        return self._user(claims)

    def _peek(self, bearer: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The header and claims, unchecked, by the issuer's rules and not those of our own messages."""
        try:
            parsed = jws.extract_compact(bearer.encode(), registry=self._rules)
            return dict(parsed.headers()), dict(orjson.loads(parsed.payload))
        except (JoseError, ValueError, TypeError, RecursionError):
            raise Unauthenticated("the token is not a JWT") from None

    def _user(self, claims: dict[str, Any]) -> User:
        name, groups = str(claims[self._options.username_claim]), claims.get(self._options.groups_claim)
        if not name.isprintable():
            raise Unauthenticated("the OIDC token's user name holds control characters")
        if self._options.username_claim == "email" and claims.get("email_verified", True) is not True:
            raise Unauthenticated("the OIDC token's email is not verified")
        for rule in self._options.roles:
            if rule.group in (groups if isinstance(groups, list) else [groups]):
                return User(name, f"oidc:{name}", rule.role, limit_to(rule.cluster_sets), limit_to(rule.namespaces))
        raise Forbidden(f"{name} is in no group that has a role here")

    async def _keys_with(self, key_id: object) -> KeySet:
        # A caller with an unknown key waits for a fetch that is under way, which may bring it.
        if self._due(key_id) or not self._knows(key_id):
            async with self._fetching:
                if self._due(key_id):
                    await self._fetch()
        if self._keys is None:
            raise Unavailable("the OIDC issuer's keys could not be fetched", code="IssuerUnavailable")
        return self._keys

    def _due(self, key_id: object) -> bool:
        """An unknown key may be a new one, but strangers must not be able to make us flood the issuer."""
        return self._clock.now() - self._tried_at > (_KEYS_SECONDS if self._knows(key_id) else _REFETCH_SECONDS)

    def _knows(self, key_id: object) -> bool:
        return self._keys is not None and any(key_id in (None, key.kid) for key in self._keys.keys)

    async def _fetch(self) -> None:
        self._tried_at = self._clock.now()
        try:
            async with httpx.AsyncClient(verify=self._tls, timeout=5) as http:
                discovery = f"{self._options.issuer.rstrip('/')}/.well-known/openid-configuration"
                configuration = (await http.get(discovery)).raise_for_status().json()
                if configuration["issuer"] != self._options.issuer:
                    raise ValueError(f"its discovery document names the issuer {configuration['issuer']}")
                self._keys = KeySet.import_key_set(
                    (await http.get(configuration["jwks_uri"])).raise_for_status().json()
                )
        except (httpx.HTTPError, JoseError, ValueError, KeyError, TypeError) as error:
            log.warning("could not fetch the OIDC issuer's keys", cause=repr(error))
