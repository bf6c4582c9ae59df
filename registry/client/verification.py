"""Checks of what the registry and its members signed. Each works offline, and returns the content or raises."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from registry.client.errors import VerificationError
from registry.schema import jose
from registry.schema.agent import REPORT_TYPE, Report
from registry.schema.base import quote, timestamp
from registry.schema.clusters import Cluster
from registry.schema.errors import ApiError
from registry.schema.identity import IDENTITY_TYPE, IdentityDocument, KeySet, SignedReport


def verify_identity(
    token: str,
    issuer: str,
    audience: str,
    keys: KeySet | Mapping[str, Any],
    *,
    now: float | None = None,
    leeway_seconds: float = 0,
) -> IdentityDocument:
    """The payload of an identity token that this issuer made for this audience. `keys` is the issuer's JWKS."""
    token = token.strip()
    # 1. One of the issuer's keys signed it, with ES256, as an identity token and not as any other message.
    with _signature_errors():
        key_id = jose.unsafe_peek(token)[0].get("kid")
        jwk = next((jwk for jwk in KeySet.model_validate(keys).keys if jwk.get("kid") == key_id), None)
        if jwk is None:
            raise VerificationError("UnknownKey", "the token was signed with a key that is not in the key set")
        document = jose.verify(token, jose.import_public_key(jwk), IDENTITY_TYPE, IdentityDocument)
    # 2. It is from that issuer and for us.
    if document.iss != issuer:
        raise VerificationError("WrongIssuer", f"the token is from {quote(document.iss)}, not {quote(issuer)}")
    if document.aud != audience:
        raise VerificationError("WrongAudience", f"the token is for {quote(document.aud)}, not {quote(audience)}")
    # 3. It is valid now.
    now = time.time() if now is None else now
    if now - leeway_seconds >= document.exp:
        raise VerificationError("Expired", f"the token expired at {timestamp(document.exp).isoformat()}")
    if now + leeway_seconds < document.nbf:
        raise VerificationError("NotYetValid", f"the token holds from {timestamp(document.nbf).isoformat()}")
    return document


def verify_report(signed: SignedReport, cluster: Cluster | IdentityDocument) -> Report:
    """A report that was signed by the key that this cluster's record, or verified identity, binds to it."""
    with _signature_errors():
        # 1. The key that came with the report is the member's.
        key = jose.import_public_key(signed.public_key)
        if key.thumbprint() != cluster.key_thumbprint:
            raise VerificationError("WrongKey", f"the report's key is not the key of cluster {quote(cluster.name)}")
        # 2. That key signed it, as a report.
        report = jose.verify(signed.report, key, REPORT_TYPE, Report)
    # 3. It is about that member.
    if report.id != cluster.id:
        raise VerificationError("WrongCluster", f"the report is about id {quote(report.id)}, not {quote(cluster.id)}")
    return report


@contextmanager
def _signature_errors() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise VerificationError("BadSignature", error.detail) from None
