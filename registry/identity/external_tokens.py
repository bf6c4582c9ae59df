"""Reads JWTs that others issued: an OIDC issuer, or a member's API server."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import orjson
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, JWKRegistry, Key, KeySet, RSAKey

from registry.schema.errors import Unauthenticated
from registry.schema.jose import RSA_BITS

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_PARSE_ERRORS = (JoseError, ValueError, TypeError, KeyError, RecursionError)

# Issuers put their own parameters in the header, such as Entra's x5t and nonce.
_RULES = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
_RULES.max_header_length = 8192


def unsafe_peek(token: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and claims, not yet verified. Parsed by looser rules than the registry's own messages."""
    try:
        parsed = jws.extract_compact(token.encode(), registry=_RULES)
        return dict(parsed.headers()), dict(orjson.loads(parsed.payload))
    except _PARSE_ERRORS:
        raise Unauthenticated("the token is not a JWT") from None


def signed_claims(token: str, keys: list[Key]) -> dict[str, Any] | None:
    """The claims, if one of these keys signed them. What they say is not checked."""
    try:
        return dict(jwt.decode(token, KeySet(keys), registry=_RULES).claims) if keys else None
    except _PARSE_ERRORS:
        return None


def usable_keys(published: Iterable[Any]) -> list[Key]:
    """Skip keys that cannot be used (RFC 7517, 5) or are too short to trust (RFC 7518, 3.3)."""
    keys: list[Key] = []
    for jwk in published:
        with suppress(*_PARSE_ERRORS):
            key = JWKRegistry.import_key(dict(jwk))
            if isinstance(key, ECKey) or (isinstance(key, RSAKey) and key.public_key.key_size >= RSA_BITS):
                keys.append(key)
    return keys


def audiences_of(claims: dict[str, Any]) -> list[Any]:
    """`aud` is one audience or a list of them (RFC 7519, 4.1.3)."""
    audience = claims.get("aud")
    return audience if isinstance(audience, list) else [audience]
