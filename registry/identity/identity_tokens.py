"""Issues identity tokens: JWTs that tell third parties who a member is. The registry itself never accepts one."""

import secrets

import orjson

from registry.fleet.clock import Clock
from registry.fleet.records import ClusterRecord
from registry.identity.keyring import Keyring
from registry.schema import jose
from registry.schema.base import timestamp
from registry.schema.claims import IDENTITY_CLAIMS
from registry.schema.errors import Conflict
from registry.schema.identity import IDENTITY_TYPE, IdentityDocument, IdentityToken, KeySet, OpenIdConfiguration

# A token travels in an Authorization header, which proxies commonly cap at 8 KiB.
MAX_DOCUMENT_CLAIM_BYTES = 2048
_BACKDATE_SECONDS = 60


class Issuer:
    def __init__(self, keyring: Keyring, clock: Clock, public_url: str) -> None:
        self._keyring = keyring
        self._clock = clock
        self._url = public_url

    def configuration(self) -> OpenIdConfiguration:
        return OpenIdConfiguration(issuer=self._url, jwks_uri=f"{self._url}/v1/jwks")

    def key_set(self) -> KeySet:
        keys = self._keyring.published("signing")
        return KeySet(keys=[{**key.public_key, "kid": key.id, "alg": jose.ALGORITHM, "use": "sig"} for key in keys])

    def issue(self, cluster: ClusterRecord, audience: str, ttl_seconds: int) -> IdentityToken:
        if cluster.membership != "Member":
            raise Conflict(f"cluster {cluster.name} is {cluster.membership}, not a member", code="NotAMember")
        now = int(self._clock.now())
        claims = _claims_that_fit(cluster.claims)
        document = IdentityDocument(
            iss=self._url,
            sub=f"cluster:{cluster.cluster_set}:{cluster.id}",
            aud=audience,
            iat=now,
            nbf=now - _BACKDATE_SECONDS,
            exp=now + ttl_seconds,
            jti=secrets.token_urlsafe(16),
            id=cluster.id,
            name=cluster.name,
            cluster_set=cluster.cluster_set,
            key_thumbprint=cluster.key_thumbprint,
            labels=cluster.labels,
            claims=claims,
            omitted_claims=len(cluster.claims) - len(claims),
        )
        key = self._keyring.private_key(self._keyring.active("signing"))
        return IdentityToken(token=jose.sign(document, key, IDENTITY_TYPE), expires_at=timestamp(document.exp))


def _claims_that_fit(claims: dict[str, str]) -> dict[str, str]:
    """As many claims as the size limit allows: identity claims first, then the shortest."""
    kept, bytes_left = {}, MAX_DOCUMENT_CLAIM_BYTES
    for name in sorted(claims, key=lambda name: (name not in IDENTITY_CLAIMS, len(name) + len(claims[name]))):
        bytes_left -= len(orjson.dumps({name: claims[name]}))
        if bytes_left < 0:
            break
        kept[name] = claims[name]
    return kept
