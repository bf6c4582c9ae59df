"""Signed messages: compact JWS with ES256, each naming its type so that none can stand in for another.

Only identity tokens may also be RS256, for verifiers that support nothing else.
"""

from typing import Any, TypeVar

import orjson
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey
from pydantic import ValidationError

from registry.schema.base import Model, describe_invalid
from registry.schema.documents import SMALL_BYTES, check_breadth
from registry.schema.errors import Invalid, Unauthenticated
from registry.schema.limits import MAX_REPORT_BODY_BYTES

ALGORITHM = "ES256"
RSA_BITS = 2048
Jwk = dict[str, Any]
PayloadT = TypeVar("PayloadT", bound=Model)

# The type of the key decides between the algorithms, and only `import_signing_key` gives an RSA key.
# RFC 7515, 4: a header parameter that is not understood is ignored, unless `crit` names it.
_RULES = jws.JWSRegistry(algorithms=[ALGORITHM, "RS256"], strict_check_header=False)
_RULES.max_payload_length = MAX_REPORT_BODY_BYTES
_PARSE_ERRORS = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


class BadSignature(Unauthenticated):
    pass


def generate_key() -> ECKey:
    return ECKey.generate_key("P-256")


def public_jwk(key: ECKey | RSAKey) -> Jwk:
    members = key.as_dict(private=False)
    return {name: members[name] for name in ("kty", "crv", "x", "y", "n", "e") if name in members}


def import_public_key(jwk: Jwk) -> ECKey:
    try:
        key = ECKey.import_key({name: jwk[name] for name in ("kty", "crv", "x", "y")})
    except _PARSE_ERRORS:
        raise BadSignature("the key is not a P-256 JWK") from None
    if (jwk["kty"], key.curve_name) != ("EC", "P-256"):
        raise BadSignature("the key is not a P-256 JWK")
    # Through the raw key, so that one key has one spelling and so one thumbprint.
    return ECKey.import_key(key.public_key)


def import_signing_key(jwk: Jwk) -> ECKey | RSAKey:
    """One of the registry's keys for identity tokens."""
    if jwk.get("kty") != "RSA":
        return import_public_key(jwk)
    try:
        return RSAKey.import_key({name: jwk[name] for name in ("kty", "n", "e")})
    except _PARSE_ERRORS:
        raise BadSignature("the key is not an RSA JWK") from None


def sign(payload: Model, key: ECKey | RSAKey, message_type: str) -> str:
    header = {"alg": "RS256" if isinstance(key, RSAKey) else ALGORITHM, "typ": message_type, "kid": key.thumbprint()}
    return jws.serialize_compact(header, payload.encode(), key, registry=_RULES)


def unsafe_peek(message: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and payload with nothing checked, to find the key that they are then checked with."""
    try:
        parsed = jws.extract_compact(message.encode(), registry=_RULES)
        return dict(parsed.headers()), dict(orjson.loads(parsed.payload))
    except _PARSE_ERRORS:
        raise BadSignature("the message is not a compact JWS") from None


def verify(message: str, key: ECKey | RSAKey, message_type: str, model: type[PayloadT]) -> PayloadT:
    """The payload of a message of this type that this key signed. Raises otherwise."""
    try:
        parsed = jws.deserialize_compact(message, key, registry=_RULES)
    except _PARSE_ERRORS:
        raise BadSignature("the signature does not match the key") from None
    # RFC 7515, 4.1.9: it is a media type, with the prefix optional.
    if str(parsed.headers().get("typ")).lower().removeprefix("application/") != message_type.lower():
        raise BadSignature(f"the message is not of type {message_type}")
    try:
        if len(parsed.payload) > SMALL_BYTES:
            check_breadth(orjson.loads(parsed.payload))
        return model.model_validate_json(parsed.payload)
    except ValidationError as error:
        raise Invalid(describe_invalid(error)) from None
    except orjson.JSONDecodeError as error:
        raise Invalid(f"the signed payload is not valid JSON: {error}", code="Malformed") from None
