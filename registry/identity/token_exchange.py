"""Exchanges a member's ServiceAccount token for an identity token that names the workload (RFC 8693).

The token's audience names one member, and only that member's keys are tried. The cluster in the result comes from the
registry's own record, so a member can vouch for any of its own accounts, and for no other's. No member is called, and
nothing is stored.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import structlog
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from registry.fleet.fleet import Fleet
from registry.fleet.rate_limits import TokenBuckets
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.identity.agent_tokens import CREDENTIAL
from registry.identity.external_tokens import audiences_of, signed_claims, unsafe_peek, usable_keys
from registry.identity.identity_tokens import Issuer
from registry.schema.base import describe_invalid, quote
from registry.schema.errors import Forbidden, Unauthenticated
from registry.schema.identity import ATTESTATION_AUDIENCE, DEFAULT_IDENTITY_SECONDS
from registry.schema.names import DnsLabel, check_dns_subdomain
from registry.schema.workload_identity import ExchangedToken, ExchangeRequest, Workload

# The registry cannot see that a pod or an account was deleted, so it takes no token that is older than the day after
# which a kubelet always replaces one.
MAX_SUBJECT_AGE_HOURS = 25
_LEEWAY_SECONDS = 60

log = structlog.get_logger()

_Seconds = Annotated[int, Field(strict=True, ge=0, lt=2**40)]


class _Named(BaseModel):
    name: Annotated[str, AfterValidator(check_dns_subdomain)]


class _Binding(BaseModel):
    namespace: DnsLabel
    serviceaccount: _Named
    pod: _Named | None = None


class _SubjectClaims(BaseModel):
    """What Kubernetes puts in a token from its TokenRequest API."""

    iss: str
    sub: str
    iat: _Seconds
    nbf: _Seconds = 0
    exp: _Seconds
    binding: _Binding = Field(alias="kubernetes.io")


class TokenExchange:
    def __init__(self, fleet: Fleet, issuer: Issuer, public_url: str, audiences: Sequence[str]) -> None:
        self._clock = fleet.clock
        self._clusters = fleet.table(CLUSTER)
        self._credentials = fleet.table(CREDENTIAL)
        self._issuer = issuer
        self._prefix = f"{public_url}/v1/clusters/"
        self._audiences = audiences or ["*"]
        self._refusals = TokenBuckets(per_second=5, burst=100)
        self._exchanges = TokenBuckets(per_second=100, burst=2000)

    def exchange(self, request: ExchangeRequest, address: str) -> ExchangedToken:
        """Only refusals count against an address, so a failing pod locks out none of those that share it."""
        try:
            workload, seconds_left = self._authenticate(request.subject_token.strip())
            self._require_allowed(request.audience)
        except (Unauthenticated, Forbidden):
            self._refusals.spend(address, "refused exchanges from this address")
            raise
        self._exchanges.spend(f"{workload.cluster}/{workload.namespace}", "exchanges for this namespace")
        seconds = min(DEFAULT_IDENTITY_SECONDS, seconds_left)
        token, document = self._issuer.issue_for_workload(workload, request.audience, seconds)
        log.info("exchanged a token", sub=document.sub, pod=workload.pod, aud=document.aud, jti=document.jti)
        return ExchangedToken(access_token=token, issued_token_type=request.requested_token_type, expires_in=seconds)

    def _authenticate(self, token: str) -> tuple[Workload, int]:
        """Whose token this is, and for how many seconds more."""
        # 1. It was made for this exchange, so an API server or anyone else who was shown a token cannot bring it here.
        header, unchecked = unsafe_peek(token)
        name = self._cluster_named_by(unchecked)
        # 2. That member signed it. Until then, the caller learns nothing about which clusters exist.
        claims = self._signed_by(name, token, header.get("kid"))
        # 3. The member may vouch for its workloads.
        cluster = self._clusters[name]
        _require_good_standing(cluster)
        # 4. It is valid now.
        now = int(self._clock.now())
        if claims.exp <= now:
            raise Unauthenticated(f"the token expired {now - claims.exp} s ago; read its file again for each exchange")
        if max(claims.nbf, claims.iat) > now + _LEEWAY_SECONDS:
            raise Unauthenticated(f"the token is not valid yet; the clock of cluster {name} may be ahead")
        if now - claims.iat > MAX_SUBJECT_AGE_HOURS * 3600:
            raise Unauthenticated(f"the token was issued more than {MAX_SUBJECT_AGE_HOURS} hours ago; get a new one")
        # 5. It is a ServiceAccount's.
        namespace, account, pod = claims.binding.namespace, claims.binding.serviceaccount.name, claims.binding.pod
        if claims.sub != f"system:serviceaccount:{namespace}:{account}":
            raise Unauthenticated(f"the token's subject is not the ServiceAccount {namespace}/{account}")
        workload = Workload(
            cluster_set=cluster.cluster_set,
            cluster=cluster.name,
            cluster_id=cluster.id,
            namespace=namespace,
            service_account=account,
            pod=pod.name if pod else None,
        )
        return workload, claims.exp - now

    def _cluster_named_by(self, unchecked: dict[str, Any]) -> str:
        wanted = f"project a token with the audience {self._prefix}<the cluster's name>"
        if unchecked.get("iss") == "kubernetes/serviceaccount":
            raise Unauthenticated(f"this is a legacy token from a Secret, which never expires; {wanted}")
        ours = [
            each.removeprefix(self._prefix)
            for each in audiences_of(unchecked)
            if isinstance(each, str) and each.startswith(self._prefix)
        ]
        if len(ours) != 1:
            raise Unauthenticated(f"the token's audience names {len(ours)} clusters of this registry; {wanted}")
        return ours[0]

    def _signed_by(self, name: str, token: str, key_id: object) -> _SubjectClaims:
        credential = self._credentials.get(name)
        published = credential.service_accounts if credential else None
        named = [key.model_dump() for key in (published.keys if published else ()) if key.kid == key_id]
        signed = signed_claims(token, usable_keys(named[:1]))
        if published is None or signed is None:
            raise Unauthenticated(
                f"the token is not signed by a key that cluster {quote(name)} has published; check that this is the "
                "name of the pod's own cluster, and that its agent runs with --enable workload-identity"
            )
        try:
            claims = _SubjectClaims.model_validate(signed)
        except ValidationError as error:
            raise Unauthenticated(f"the token is not a ServiceAccount's: {describe_invalid(error)}") from None
        if claims.iss != published.issuer:
            raise Unauthenticated(f"the token's issuer, {quote(claims.iss)}, is not that of cluster {name}")
        return claims

    def _require_allowed(self, audience: str) -> None:
        if audience == ATTESTATION_AUDIENCE:
            raise Forbidden(f"the audience {audience} is only for a cluster's attestation")
        if not any(audience.startswith(each[:-1]) if each[-1] == "*" else audience == each for each in self._audiences):
            raise Forbidden(f"the audience {quote(audience)} is not allowed; an admin adds it with --workload-audience")


def _require_good_standing(cluster: ClusterRecord) -> None:
    if cluster.membership != "Member":
        raise Unauthenticated(f"cluster {cluster.name} is {cluster.membership}, not a member")
    if doubt := cluster.condition("IdentityConflict") or cluster.condition("IdentityChanged"):
        raise Unauthenticated(f"cluster {cluster.name} may be a clone: it has the condition {doubt.type}")
