"""Issues identity tokens: JWTs that tell third parties who a member or a workload is. The registry accepts none."""

import hashlib
import secrets
from typing import Any

import orjson

from registry.fleet.clock import Clock
from registry.fleet.records import ClusterRecord
from registry.identity.keyring import Keyring
from registry.schema import jose
from registry.schema.base import timestamp
from registry.schema.claims import IDENTITY_CLAIMS
from registry.schema.errors import Conflict
from registry.schema.identity import IDENTITY_TYPE, IdentityDocument, IdentityToken, KeySet, OpenIdConfiguration
from registry.schema.workload_identity import EXCHANGE_GRANT, TOKEN_PATH, Workload, WorkloadDocument

# A token travels in an Authorization header, which proxies commonly cap at 8 KiB.
MAX_DOCUMENT_CLAIM_BYTES = 2048
_BACKDATE_SECONDS = 60


class Issuer:
    def __init__(self, keyring: Keyring, clock: Clock, public_url: str) -> None:
        self._keyring = keyring
        self._clock = clock
        self._url = public_url

    def configuration(self) -> OpenIdConfiguration:
        return OpenIdConfiguration(
            issuer=self._url,
            jwks_uri=f"{self._url}/v1/jwks",
            id_token_signing_alg_values_supported=sorted({key.algorithm for key in self._keyring.published("signing")}),
            token_endpoint=self._url + TOKEN_PATH,
            grant_types_supported=[EXCHANGE_GRANT],
        )

    def key_set(self) -> KeySet:
        keys = self._keyring.published("signing")
        return KeySet(keys=[{**key.public_key, "kid": key.id, "alg": key.algorithm, "use": "sig"} for key in keys])

    def issue(self, cluster: ClusterRecord, audience: str, ttl_seconds: int) -> IdentityToken:
        if cluster.membership != "Member":
            raise Conflict(f"cluster {cluster.name} is {cluster.membership}, not a member", code="NotAMember")
        claims = _claims_that_fit(cluster.claims)
        document = IdentityDocument(
            **self._standard_claims(f"cluster:{cluster.cluster_set}:{cluster.id}", audience, ttl_seconds),
            id=cluster.id,
            name=cluster.name,
            cluster_set=cluster.cluster_set,
            key_thumbprint=cluster.key_thumbprint,
            labels=cluster.labels,
            claims=claims,
            omitted_claims=len(cluster.claims) - len(claims),
        )
        token = jose.sign(document, self._keyring.signer(), IDENTITY_TYPE)
        return IdentityToken(token=token, expires_at=timestamp(document.exp))

    def issue_for_workload(self, workload: Workload, audience: str, ttl_seconds: int) -> tuple[str, WorkloadDocument]:
        subject = (
            f"workload:{workload.cluster_set}:{workload.cluster_id}:{workload.namespace}:{workload.service_account}"
        )
        document = WorkloadDocument(
            **self._standard_claims(subject, audience, ttl_seconds),
            sub_digest=hashlib.sha256(subject.encode()).hexdigest(),
            workload=workload,
        )
        return jose.sign(document, self._keyring.signer(), IDENTITY_TYPE), document

    def _standard_claims(self, subject: str, audience: str, ttl_seconds: int) -> dict[str, Any]:
        now = int(self._clock.now())
        times = {"iat": now, "nbf": now - _BACKDATE_SECONDS, "exp": now + ttl_seconds}
        return {"iss": self._url, "sub": subject, "aud": audience, "jti": secrets.token_urlsafe(16), **times}


def _claims_that_fit(claims: dict[str, str]) -> dict[str, str]:
    """As many claims as the size limit allows: identity claims first, then the shortest."""
    kept, bytes_left = {}, MAX_DOCUMENT_CLAIM_BYTES
    for name in sorted(claims, key=lambda name: (name not in IDENTITY_CLAIMS, len(name) + len(claims[name]))):
        bytes_left -= len(orjson.dumps({name: claims[name]}))
        if bytes_left < 0:
            break
        kept[name] = claims[name]
    return kept
