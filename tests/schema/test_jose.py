"""Signed messages, against RFC 7515, 7518, 7638 and 8725. The other side is written here with no JOSE library."""

import hashlib
import json
from base64 import urlsafe_b64encode
from itertools import count

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from joserfc.jwk import ECKey

from registry.schema import jose
from registry.schema.agent import Challenge

KEY = jose.generate_key()
TYPE = "cr-test+jws"


def encoded(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def signed(key=KEY, **header):
    parts = {"alg": "ES256", "typ": TYPE} | header, {"nonce": "n"}
    content = ".".join(encoded(json.dumps(part).encode()) for part in parts)
    numbers = utils.decode_dss_signature(key.raw_value.sign(content.encode(), ec.ECDSA(hashes.SHA256())))
    return f"{content}.{encoded(b''.join(number.to_bytes(32) for number in numbers))}"


@pytest.mark.parametrize("header", [{}, {"typ": f"application/{TYPE}"}, {"typ": TYPE.upper()}, {"later": 1}])
def test_what_the_rfc_allows_is_accepted(header):
    assert jose.verify(signed(**header), KEY, TYPE, Challenge).nonce == "n"


@pytest.mark.parametrize(
    "header",
    [
        {"alg": "none"},
        {"alg": "HS256"},
        {"alg": ["ES256"]},
        {"typ": "JWT"},
        {"typ": None},
        {"later": 1, "crit": ["later"]},
        {"crit": "later"},
    ],
)
def test_another_algorithm_or_type_or_a_critical_extension_is_refused(header):
    with pytest.raises(jose.BadSignature):
        jose.verify(signed(**header), KEY, TYPE, Challenge)


def test_a_key_in_the_header_is_not_believed():
    other = jose.generate_key()
    with pytest.raises(jose.BadSignature):
        jose.verify(signed(other, jwk=jose.public_jwk(other)), KEY, TYPE, Challenge)


def test_a_coordinate_keeps_its_leading_zero_in_the_jwk_and_the_thumbprint():
    keys = (ec.derive_private_key(number, ec.SECP256R1()).public_key() for number in count(1))
    key = next(key for key in keys if key.public_numbers().x < 2**248)
    x, y = (encoded(number.to_bytes(32)) for number in (key.public_numbers().x, key.public_numbers().y))
    jwk = {"crv": "P-256", "kty": "EC", "x": x, "y": y}
    assert jose.public_jwk(ECKey.import_key(key)) == jwk
    digest = hashlib.sha256(json.dumps(jwk, separators=(",", ":")).encode()).digest()
    assert jose.import_public_key(jwk | {"kid": "other"}).thumbprint() == encoded(digest)


def test_a_point_off_the_curve_or_on_another_is_no_key():
    jwk = jose.public_jwk(KEY)
    for other in (jwk | {"y": jwk["x"]}, jose.public_jwk(ECKey.generate_key("P-384")), jwk | {"kty": "RSA"}):
        with pytest.raises(jose.BadSignature):
            jose.import_public_key(other)
