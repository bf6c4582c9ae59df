"""Checks of what the registry and its members signed. Each works offline, and returns the content or raises."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from registry.client.errors import VerificationError
from registry.schema import jose
from registry.schema.agent import REPORT_TYPE, Report
from registry.schema.base import quote, timestamp
from registry.schema.clusters import Cluster
from registry.schema.errors import ApiError
from registry.schema.identity import IDENTITY_TYPE, IdentityDocument, KeySet, SignedReport
from registry.schema.workload_identity import WorkloadDocument

DocumentT = TypeVar("DocumentT", IdentityDocument, WorkloadDocument)


def verify_identity(
    token: str,
    issuer: str,
    audience: str,
    keys: KeySet | Mapping[str, Any],
    *,
    now: float | None = None,
    leeway_seconds: float = 0,
) -> IdentityDocument:
    """The payload of a cluster's token that this issuer made for this audience. `keys` is the issuer's JWKS."""
    return _verify(IdentityDocument, token.strip(), issuer, audience, keys, now, leeway_seconds)


def verify_workload(
    token: str,
    issuer: str,
    audience: str,
    keys: KeySet | Mapping[str, Any],
    *,
    now: float | None = None,
    leeway_seconds: float = 0,
) -> WorkloadDocument:
    """The same for a workload's token. Neither function accepts the other's."""
    return _verify(WorkloadDocument, token.strip(), issuer, audience, keys, now, leeway_seconds)


def _verify(
    model: type[DocumentT],
    token: str,
    issuer: str,
    audience: str,
    keys: KeySet | Mapping[str, Any],
    now: float | None,
    leeway_seconds: float,
) -> DocumentT:
    # 1. One of the issuer's keys signed it, as this kind of identity token and not as any other message.
    with _signature_errors():
        header, unchecked = jose.unsafe_peek(token)
        jwk = next((jwk for jwk in KeySet.model_validate(keys).keys if jwk.get("kid") == header.get("kid")), None)
        if jwk is None:
            raise VerificationError("UnknownKey", "the token was signed with a key that is not in the key set")
        wanted, other = ("workload", "cluster") if model is WorkloadDocument else ("cluster", "workload")
        if str(unchecked.get("sub")).startswith(f"{other}:"):
            raise VerificationError("WrongKind", f"the token is a {other}'s, not a {wanted}'s")
        document = jose.verify(token, jose.import_signing_key(jwk), IDENTITY_TYPE, model)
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
