"""Identity documents: the registry's signed word on who a member is. It accepts none as a credential itself."""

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

# A document travels in an Authorization header, which proxies commonly cap at 8 KiB.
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
        claims = _smallest(cluster.claims)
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


def _smallest(claims: dict[str, str]) -> dict[str, str]:
    kept, room = {}, MAX_DOCUMENT_CLAIM_BYTES
    for name in sorted(claims, key=lambda name: (name not in IDENTITY_CLAIMS, len(name) + len(claims[name]))):
        room -= len(orjson.dumps({name: claims[name]}))
        if room < 0:
            break
        kept[name] = claims[name]
    return kept
