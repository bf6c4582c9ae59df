"""The operations of the core API. A feature has a module like this one, and lists its calls in methods.py."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from registry.client.call import Call, Collection, delete, get, path, write
from registry.schema.base import Page
from registry.schema.clusters import (
    Cluster,
    ClusterImport,
    ClusterPatch,
    ClusterSet,
    ClusterSetSpec,
    Health,
    ImportResult,
    Membership,
)
from registry.schema.identity import (
    AuthorityKey,
    IdentityDocument,
    IdentityToken,
    KeySet,
    OpenIdConfiguration,
    RotationRequest,
    SignedReport,
)

if TYPE_CHECKING:
    from registry.client.access import create_gateway_tokens as create_gateway_tokens
    from registry.client.access import create_join_token as create_join_token
    from registry.client.access import create_token as create_token
    from registry.client.access import delete_join_token as delete_join_token
    from registry.client.access import delete_token as delete_token
    from registry.client.access import list_audit as list_audit
    from registry.client.access import list_join_tokens as list_join_tokens
    from registry.client.access import list_tokens as list_tokens
    from registry.client.access import whoami as whoami
    from registry.schema.agent import Report
    from registry.schema.placement import PlacementAnswer, PlacementQuery


def list_clusters(
    *,
    label_selector: str | None = None,
    claim_selector: str | None = None,
    cluster_set: str | None = None,
    membership: Membership | None = None,
    health: Health | None = None,
    min_revision: int | None = None,
) -> Call[Page[Cluster]]:
    return get("/v1/clusters", Page[Cluster], min_revision=min_revision).where(
        label_selector=label_selector,
        claim_selector=claim_selector,
        cluster_set=cluster_set,
        membership=membership,
        health=health,
    )


def clusters(
    *,
    label_selector: str | None = None,
    claim_selector: str | None = None,
    cluster_set: str | None = None,
    membership: Membership | None = None,
    health: Health | None = None,
) -> Collection[Cluster]:
    """A collection for `Cache`."""
    selectors = {"label_selector": label_selector, "claim_selector": claim_selector}
    listing = list_clusters(cluster_set=cluster_set, membership=membership, health=health).where(**selectors)

    def keeps(cluster: Cluster) -> bool:
        return (
            cluster_set in (None, cluster.cluster_set)
            and membership in (None, cluster.membership)
            and health in (None, cluster.health)
        )

    return Collection("Cluster", Cluster.model_validate, listing, selectors, keeps)


def get_cluster(name: str, *, min_revision: int | None = None) -> Call[Cluster]:
    return get(path("/v1/clusters/{}", name), Cluster, min_revision=min_revision)


def patch_cluster(name: str, patch: ClusterPatch, *, if_match: str | None = None) -> Call[Cluster]:
    return write("PATCH", path("/v1/clusters/{}", name), Cluster, patch).if_match(if_match)


def approve_cluster(name: str, *, if_match: str | None = None) -> Call[Cluster]:
    return write("POST", path("/v1/clusters/{}:approve", name), Cluster).if_match(if_match)


def revoke_cluster(name: str, *, if_match: str | None = None) -> Call[Cluster]:
    return write("POST", path("/v1/clusters/{}:revoke", name), Cluster).if_match(if_match)


def delete_cluster(name: str, *, if_match: str | None = None) -> Call[None]:
    return delete(path("/v1/clusters/{}", name)).if_match(if_match)


def import_clusters(declared: ClusterImport) -> Call[ImportResult]:
    return write("POST", "/v1/clusters:import", ImportResult, declared)


def get_identity(name: str, audience: str, *, ttl_seconds: int | None = None) -> Call[IdentityToken]:
    return get(path("/v1/clusters/{}/identity", name), IdentityToken, audience=audience, ttl_seconds=ttl_seconds)


def get_report(name: str) -> Call[SignedReport]:
    return get(path("/v1/clusters/{}/report", name), SignedReport)


def query_placement(query: PlacementQuery, *, min_revision: int | None = None) -> Call[PlacementAnswer]:
    from registry.schema.placement import PlacementAnswer  # Slow to import, and no other call here needs it.

    return write("POST", "/v1/placements:query", PlacementAnswer, query).where(min_revision=min_revision)


def list_cluster_sets(*, min_revision: int | None = None) -> Call[Page[ClusterSet]]:
    return get("/v1/clustersets", Page[ClusterSet], min_revision=min_revision)


def cluster_sets() -> Collection[ClusterSet]:
    """A collection for `Cache`."""
    return Collection("ClusterSet", ClusterSet.model_validate, list_cluster_sets())


def get_cluster_set(name: str, *, min_revision: int | None = None) -> Call[ClusterSet]:
    return get(path("/v1/clustersets/{}", name), ClusterSet, min_revision=min_revision)


def put_cluster_set(name: str, spec: ClusterSetSpec, *, if_match: str | None = None) -> Call[ClusterSet]:
    return write("PUT", path("/v1/clustersets/{}", name), ClusterSet, spec).if_match(if_match)


def delete_cluster_set(name: str, *, if_match: str | None = None) -> Call[None]:
    return delete(path("/v1/clustersets/{}", name)).if_match(if_match)


def list_keys() -> Call[Page[AuthorityKey]]:
    return get("/v1/keys", Page[AuthorityKey])


def rotate_key(request: RotationRequest) -> Call[AuthorityKey]:
    return write("POST", "/v1/keys:rotate", AuthorityKey, request)


def get_openid_configuration() -> Call[OpenIdConfiguration]:
    return get("/.well-known/openid-configuration", OpenIdConfiguration)


def get_jwks() -> Call[KeySet]:
    return get("/v1/jwks", KeySet)


def verify_identity(token: str, issuer: str, audience: str) -> Call[IdentityDocument]:
    """Check an identity token against the keys that the registry publishes now. Raises `VerificationError`."""
    from registry.client import verification  # The cryptography is slow to import, and few callers need it.

    return get_jwks().then(lambda keys: verification.verify_identity(token, issuer, audience, keys))


def verify_report(cluster: Cluster) -> Call[Report]:
    """The member's last report, checked against the key that it has in `cluster`. Raises `VerificationError`."""
    from registry.client import verification

    return get_report(cluster.name).then(lambda signed: verification.verify_report(signed, cluster))


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """0.1.0 had the calls of `access.py` here. Their models are built only when one is used."""
        if name.startswith("_") or not hasattr(access := import_module("registry.client.access"), name):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(access, name)
