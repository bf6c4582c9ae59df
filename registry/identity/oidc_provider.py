"""An external OpenID Connect issuer's discovery document and keys. The last ones hold while it is unavailable."""

import asyncio
import ssl

import httpx
import structlog
from joserfc.jwk import Key
from pydantic import BaseModel

from registry.fleet.clock import Clock
from registry.identity.external_tokens import usable_keys
from registry.identity.oidc_options import OidcOptions, is_safe_to_fetch
from registry.schema.errors import Unavailable
from registry.schema.jose import RSA_BITS

_KEYS_SECONDS = 600
_REFETCH_SECONDS = 5

log = structlog.get_logger()


class Discovery(BaseModel):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str | None = None
    token_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None


class OidcProvider:
    def __init__(self, options: OidcOptions, clock: Clock) -> None:
        self.configure(options)
        self._clock = clock
        self._discovery: Discovery | None = None
        self._keys: list[Key] = []
        self._tried_at = float("-inf")
        self._fetching = asyncio.Lock()

    def configure(self, options: OidcOptions) -> None:
        self._tls = ssl.create_default_context(cadata=options.certificates)
        self.options = options

    def connect(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(verify=self._tls, timeout=5)

    async def discovery(self) -> Discovery:
        await self.keys_with(None)
        assert self._discovery
        return self._discovery

    async def keys_with(self, key_id: object) -> list[Key]:
        # A caller with an unknown key waits for a fetch that is under way, which may bring it.
        if self._due(key_id) or not self._knows(key_id):
            async with self._fetching:
                if self._due(key_id):
                    await self._fetch()
        if not self._keys:
            raise Unavailable(
                "the OIDC issuer's keys could not be fetched; the registry's log has the cause",
                code="IssuerUnavailable",
            )
        return self._keys

    def _due(self, key_id: object) -> bool:
        """Whether to fetch the keys again. An unknown key id hastens it, within a limit that protects the issuer."""
        age = abs(self._clock.now() - self._tried_at)  # The clock may have been set back.
        return age > (_KEYS_SECONDS if self._knows(key_id) else _REFETCH_SECONDS)

    def _knows(self, key_id: object) -> bool:
        return any(key_id in (None, key.kid) for key in self._keys)

    async def _fetch(self) -> None:
        self._tried_at = self._clock.now()
        try:
            async with self.connect() as http:
                url = f"{self.options.issuer.rstrip('/')}/.well-known/openid-configuration"
                discovery = Discovery.model_validate_json((await http.get(url)).raise_for_status().content)
                if discovery.issuer != self.options.issuer:
                    raise ValueError(f"its discovery document names the issuer {discovery.issuer}")
                if not is_safe_to_fetch(discovery.jwks_uri):
                    raise ValueError(f"its jwks_uri {discovery.jwks_uri} is not https")
                keys = usable_keys((await http.get(discovery.jwks_uri)).raise_for_status().json()["keys"])
                if not keys:
                    raise ValueError(f"it publishes no ECDSA key and no RSA key of {RSA_BITS} bits or more")
                self._discovery, self._keys = discovery, keys
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
            log.warning("could not fetch the OIDC issuer's keys", cause=repr(error))
