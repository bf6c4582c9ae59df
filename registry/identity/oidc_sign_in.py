"""The registry's side of signing in to the console: OpenID Connect's code flow, with PKCE.

The browser makes the state and the code verifier, and keeps them while it visits the issuer. The registry only redeems
the code, so it stores nothing, and any replica can finish what another began. Redeeming it here keeps a client secret
out of the browser, and the console from connecting to any other origin.
"""

import base64
import hashlib
from urllib.parse import quote_plus

import httpx
import structlog
from pydantic import BaseModel, Field, ValidationError

from registry.fleet.rate_limits import TokenBuckets
from registry.identity.oidc import OidcVerifier
from registry.identity.oidc_options import is_safe_to_fetch
from registry.identity.oidc_provider import Discovery, OidcProvider
from registry.schema.base import Input, Model, quote
from registry.schema.errors import Conflict, Unauthenticated, Unavailable

_USUAL_SCOPES = ("profile", "email", "groups")

log = structlog.get_logger()


class AuthorizationRequest(Model):
    """What the browser cannot know of its request to the issuer."""

    endpoint: str
    client_id: str
    scope: str


class Redemption(Input):
    code: str = Field(min_length=1, max_length=8192, repr=False)
    code_verifier: str = Field(pattern=r"^[A-Za-z0-9._~-]{43,128}$", repr=False)
    redirect_uri: str = Field(max_length=2048)
    """The console's address as the browser sees it. The issuer accepts only one that is registered."""


class _TokenReply(BaseModel):
    id_token: str | None = None
    error: str | None = None
    error_description: str | None = None


class OidcSignIn:
    def __init__(self, provider: OidcProvider, verifier: OidcVerifier) -> None:
        self._provider = provider
        self._verifier = verifier
        self._attempts = TokenBuckets(per_second=5, burst=100)

    async def authorization_request(self) -> AuthorizationRequest:
        discovery, options = await self._provider.discovery(), self._provider.options
        # Some issuers give groups only for that scope, and others refuse a scope that they do not know.
        scopes = options.scopes or [each for each in _USUAL_SCOPES if each in (discovery.scopes_supported or ())]
        return AuthorizationRequest(
            endpoint=_usable(discovery.authorization_endpoint, "authorization_endpoint"),
            client_id=options.audience,
            scope=" ".join(dict.fromkeys(["openid", *scopes])),
        )

    async def redeem(self, redemption: Redemption, address: str) -> str:
        """The ID token for this code. Every attempt is limited, since each makes the registry call the issuer."""
        self._attempts.spend(address, "sign-ins from this address")
        reply = await self._ask_issuer(await self._provider.discovery(), redemption)
        if not reply.id_token:
            cause = ": ".join(filter(None, (reply.error, reply.error_description))) or "it sent no ID token"
            raise Unauthenticated(f"the issuer refused the sign-in: {quote(cause, 400)}")
        claims = await self._verifier.verify(reply.id_token)
        if claims.get("nonce") != _nonce_of(redemption.code_verifier):
            raise Unauthenticated("the ID token is for another sign-in: its nonce is not this one's")
        return reply.id_token

    async def _ask_issuer(self, discovery: Discovery, redemption: Redemption) -> _TokenReply:
        options, url = self._provider.options, _usable(discovery.token_endpoint, "token_endpoint")
        form = {"grant_type": "authorization_code", "client_id": options.audience, **dict(redemption)}
        methods = discovery.token_endpoint_auth_methods_supported or ["client_secret_basic"]
        try:
            async with self._provider.connect() as http:
                if options.client_secret and "client_secret_basic" in methods:
                    http.auth = (quote_plus(options.audience), quote_plus(options.client_secret))  # RFC 6749, 2.3.1.
                elif options.client_secret:
                    form["client_secret"] = options.client_secret
                return _TokenReply.model_validate_json((await http.post(url, data=form)).content)
        except (httpx.HTTPError, httpx.InvalidURL, ValidationError) as error:
            # A validation error would quote the reply, which may hold tokens.
            cause = "the reply is not OAuth's" if isinstance(error, ValidationError) else repr(error)
            log.warning("could not redeem a code at the OIDC issuer", cause=cause)
            raise Unavailable("the OIDC issuer did not answer; try again", code="IssuerUnavailable") from None


def _nonce_of(code_verifier: str) -> str:
    """As `oidc.js` derives it. Only the browser that began a sign-in can finish it, even if the issuer ignores PKCE."""
    digest = hashlib.sha256(f"nonce.{code_verifier}".encode()).digest()
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def _usable(url: str | None, name: str) -> str:
    if not (url and is_safe_to_fetch(url)):
        raise Conflict(f"the OIDC issuer has no https {name}, so it signs no one in; paste one of its tokens")
    return url
