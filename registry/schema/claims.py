"""Claims: a cluster's self-reported properties."""

from collections.abc import Mapping
from typing import Annotated

import orjson
from pydantic import AfterValidator

from registry.schema.base import quote
from registry.schema.limits import MAX_CLAIM_CODE_POINTS, MAX_CLAIMS, MAX_TOTAL_CLAIM_BYTES
from registry.schema.names import is_dns_subdomain, is_label_key

ID_CLAIMS = ("id.k8s.io", "cluster.clusterset.k8s.io")
CLUSTER_SET_CLAIM = "clusterset.k8s.io"
IDENTITY_CLAIMS = (*ID_CLAIMS, CLUSTER_SET_CLAIM)


def check_claim_name(name: str) -> str:
    if not (is_dns_subdomain(name) or is_label_key(name)):
        raise ValueError(f"{quote(name)} is not a claim name: use a DNS subdomain or a label key")
    return name


def fit_claims(claims: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Split claims into those within the limits and the names of the rest.

    Identity claims go first and then the smallest, so that one large claim cannot push out many small ones.
    """
    sizes = {name: len(name) + len(orjson.dumps(value)) for name, value in claims.items()}
    kept: dict[str, str] = {}
    rejected: list[str] = []
    total = 0
    for name in sorted(claims, key=lambda name: (name not in IDENTITY_CLAIMS, sizes[name], name)):
        fits = len(kept) < MAX_CLAIMS and total + sizes[name] <= MAX_TOTAL_CLAIM_BYTES
        if fits and len(claims[name]) <= MAX_CLAIM_CODE_POINTS:
            kept[name] = claims[name]
            total += sizes[name]
        else:
            rejected.append(name)
    return dict(sorted(kept.items())), sorted(rejected)


CLAIM_LIMITS = (
    f"the limits are {MAX_CLAIMS} claims, {MAX_CLAIM_CODE_POINTS} code points a value "
    f"and {MAX_TOTAL_CLAIM_BYTES} bytes in all"
)


def _check_claims(claims: dict[str, str]) -> dict[str, str]:
    kept, rejected = fit_claims(claims)
    if rejected:
        raise ValueError(f"claim {quote(rejected[0])} does not fit: {CLAIM_LIMITS}")
    return kept


ClaimName = Annotated[str, AfterValidator(check_claim_name)]
Claims = Annotated[dict[ClaimName, str], AfterValidator(_check_claims)]
