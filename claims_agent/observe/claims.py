"""Reads and writes the cluster's claims, which may be ClusterClaims (OCM), ClusterProperties (KEP-2149), or both."""

from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import NamedTuple

import structlog

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.kube.informer import Informer
from claims_agent.kube.install import ensure_crd
from claims_agent.workers import StopSignal, Workers
from registry.schema.base import quote
from registry.schema.claims import ID_CLAIMS, IDENTITY_CLAIMS
from registry.schema.limits import MAX_CLAIM_CODE_POINTS

CLAIMS = [Resource("cluster.open-cluster-management.io/v1alpha1", "clusterclaims", "ClusterClaim", namespaced=False)]
PROPERTIES = [
    Resource(f"about.k8s.io/{version}", "clusterproperties", "ClusterProperty", namespaced=False)
    for version in ("v1beta1", "v1alpha1")
]
SPOKE_ONLY_LABEL = "open-cluster-management.io/spoke-only"

ATTESTATION = "attestation.cluster-registry"
ATTESTATION_JWKS = f"jwks.{ATTESTATION}"
ATTESTATION_ISSUER = f"issuer.{ATTESTATION}"
ATTESTATION_NAMES = (ATTESTATION, ATTESTATION_JWKS, ATTESTATION_ISSUER)

log = structlog.get_logger()


class Claim(NamedTuple):
    value: str
    spoke_only: bool


ByKind = Mapping[Resource, Mapping[str, Claim]]


def summarize_claim(item: Object) -> Claim | None:
    value = item.get("spec", {}).get("value")
    if not isinstance(value, str):
        return None
    # One code point past the limit is enough to have the claim rejected.
    return Claim(value[: MAX_CLAIM_CODE_POINTS + 1], SPOKE_ONLY_LABEL in item["metadata"].get("labels", {}))


def install_claim_kinds(api: KubeApi, stop: StopSignal) -> None:
    for kind in (PROPERTIES[0], CLAIMS[0]):
        if not ensure_crd(api, files("claims_agent") / "crds" / f"{kind.plural}.yaml", stop):
            log.info("the kind is not served, and the agent may not create its CRD", kind=kind.kind)


def write_claim(api: KubeApi, resource: Resource, name: str, value: str, *, spoke_only: bool = False) -> None:
    claim = resource.new(name, spec={"value": value})
    if spoke_only:
        claim["metadata"]["labels"] = {SPOKE_ONLY_LABEL: "true"}
    api.apply(resource, claim)


def delete_claims(api: KubeApi, names: tuple[str, ...]) -> None:
    """Delete these claims in both kinds, where the agent has permission."""
    for versions in (CLAIMS, PROPERTIES):
        for name in names:
            try:
                for resource in versions:
                    if api.delete(resource, name):
                        break
            except KubeError as error:
                if error.status != 403:
                    raise


class ClusterClaims:
    def __init__(self, api: KubeApi, on_change: Callable[[], object]) -> None:
        self.claims = Informer(api, CLAIMS, summarize_claim, on_change, optional=True)
        self.properties = Informer(api, PROPERTIES, summarize_claim, on_change, optional=True)
        self.informers = (self.claims, self.properties)

    def start(self, workers: Workers) -> None:
        for informer in self.informers:
            informer.start(workers)

    @property
    def has_synced(self) -> bool:
        return all(informer.has_synced.is_set() for informer in self.informers)

    def by_kind(self) -> dict[Resource, dict[str, Claim]]:
        """The claims of each kind that is served, ClusterClaims first."""
        return {resource: informer.snapshot() for informer in self.informers if (resource := informer.resource)}


def reportable(by_kind: dict[Resource, dict[str, Claim]]) -> dict[str, str]:
    """Return the claims to report. A ClusterProperty overrides a ClusterClaim of the same name."""
    merged = {name: claim for claims in by_kind.values() for name, claim in claims.items()}
    return {
        name: claim.value
        for name, claim in merged.items()
        if name in IDENTITY_CLAIMS or not (claim.spoke_only or name in ATTESTATION_NAMES)
    }


def read_claims(api: KubeApi) -> dict[Resource, dict[str, Claim]]:
    """Like `ClusterClaims.by_kind`, but read directly from the API server."""
    by_kind = {}
    for versions in (CLAIMS, PROPERTIES):
        for resource in versions:
            try:
                items = {item["metadata"]["name"]: summarize_claim(item) for item in api.list(resource)}
            except KubeError as error:
                if error.status not in (403, 404):
                    raise
            else:
                by_kind[resource] = {name: claim for name, claim in items.items() if claim}
                break
    return by_kind


def claimed_ids(by_kind: ByKind) -> dict[str, str]:
    """Map each claimed cluster id to one object that claims it."""
    return {
        claims[name].value: f"{resource.kind} {name}"
        for resource, claims in by_kind.items()
        for name in ID_CLAIMS
        if name in claims
    }


def describe_mismatch(by_kind: ByKind, member_id: str) -> str:
    """Why the id claims no longer agree with the membership; empty when they do."""
    for value, place in claimed_ids(by_kind).items():
        if value != member_id:
            return (
                f"{place} is {quote(value)}, but the cluster joined as {quote(member_id)} and an id is fixed during "
                "membership; restore or delete that claim, or run `claims-agent leave` and join again"
            )
    return ""
