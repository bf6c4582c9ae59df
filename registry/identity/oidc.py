"""Verifies tokens from an external OpenID Connect issuer, and maps their groups to roles."""

import asyncio
import ssl
from contextlib import suppress
from typing import Any

import httpx
import orjson
import structlog
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, JWKRegistry, Key, KeySet, RSAKey

from registry.fleet.clock import Clock
from registry.identity.callers import User, limit_to
from registry.identity.oidc_options import OidcOptions, is_safe_to_fetch
from registry.schema.base import quote
from registry.schema.errors import Forbidden, Unauthenticated, Unavailable

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_KEYS_SECONDS = 600
_REFETCH_SECONDS = 5
_LEEWAY_SECONDS = 30
_MIN_RSA_BITS = 2048

log = structlog.get_logger()


class OidcVerifier:
    def __init__(self, options: OidcOptions, clock: Clock) -> None:
        self.configure(options)
        self._clock = clock
        self._keys: KeySet | None = None
        self._tried_at = float("-inf")
        self._fetching = asyncio.Lock()
        # Issuers put their own parameters in the header, such as Entra's x5t and nonce.
        self._rules = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        self._rules.max_header_length = 8192

    def configure(self, options: OidcOptions) -> None:
        self._tls = ssl.create_default_context(cadata=options.certificates)
        self._options = options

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
        except JoseError as error:
            raise Unauthenticated(f"the OIDC token was refused: {quote(str(error))}") from None
        except (ValueError, TypeError):
            raise Unauthenticated("the OIDC token is malformed") from None
        return self._user(claims)

    def _peek(self, bearer: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The header and claims, not yet verified. Parsed by looser rules than the registry's own messages."""
        try:
            parsed = jws.extract_compact(bearer.encode(), registry=self._rules)
            return dict(parsed.headers()), dict(orjson.loads(parsed.payload))
        except (JoseError, ValueError, TypeError, RecursionError):
            raise Unauthenticated("the token is not a JWT") from None

    def _user(self, claims: dict[str, Any]) -> User:
        name, groups = claims[self._options.username_claim], claims.get(self._options.groups_claim)
        if not (isinstance(name, str) and name.isprintable()):
            raise Unauthenticated("the OIDC token's user name is not printable text")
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
        """Whether to fetch the keys again. An unknown key id hastens it, within a limit that protects the issuer."""
        age = abs(self._clock.now() - self._tried_at)  # The clock may have been set back.
        return age > (_KEYS_SECONDS if self._knows(key_id) else _REFETCH_SECONDS)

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
                if not is_safe_to_fetch(keys_url := str(configuration["jwks_uri"])):
                    raise ValueError(f"its jwks_uri {keys_url} is not https")
                self._keys = _usable_keys((await http.get(keys_url)).raise_for_status().json()["keys"])
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
            log.warning("could not fetch the OIDC issuer's keys", cause=repr(error))


def _usable_keys(published: list[Any]) -> KeySet:
    """Skip keys that cannot be used (RFC 7517, 5) or are too short to trust (RFC 7518, 3.3)."""
    keys: list[Key] = []
    for jwk in published:
        with suppress(JoseError, ValueError, KeyError, TypeError):
            key = JWKRegistry.import_key(dict(jwk))
            if isinstance(key, ECKey) or (isinstance(key, RSAKey) and key.public_key.key_size >= _MIN_RSA_BITS):
                keys.append(key)
    if not keys:
        raise ValueError(f"it publishes no ECDSA key and no RSA key of {_MIN_RSA_BITS} bits or more")
    return KeySet(keys)
