"""Other inventories' clusters, as `kubectl get -o yaml` prints them, turned into declared clusters.

What the registry cannot hold is left out with a warning, unless that could send work to the wrong place.
"""

from collections.abc import Callable
from typing import Any

from pydantic import AliasPath, Field

from registry.schema.base import Model, quote
from registry.schema.claims import ID_CLAIMS, IDENTITY_CLAIMS, check_claim_name
from registry.schema.clusters import DeclaredCluster, Endpoint
from registry.schema.errors import Invalid
from registry.schema.names import (
    REGION_LABEL,
    RESERVED_PREFIX,
    ZONE_LABEL,
    check_cluster_id,
    check_label_value,
    is_label_value,
)
from registry.schema.quantities import ResourceList, format_resources, parse_resources

Warn = Callable[[str], None]

UNHEALTHY_TAINT = "multicluster.x-k8s.io/control-plane-unhealthy"
OCM_SET_LABEL = "cluster.open-cluster-management.io/clusterset"
OCM_EFFECTS = {"NoSelect": "NoExecute", "NoSelectIfNew": "NoSchedule", "PreferNoSelect": "PreferNoSchedule"}


def _at(path: str, default: Any = None) -> Any:
    """A field that is read from a dotted path in the object."""
    steps: list[Any] = [int(step) if step.isdecimal() else step for step in path.split(".")]
    return Field(default=default, validation_alias=AliasPath(*steps))


class _Entry(Model):
    name: str
    value: str = ""


class _Taint(Model):
    key: str
    value: str = ""
    effect: str
    time_added: str | None = None


class _Condition(Model):
    type: str
    status: str


class _Api(Model):
    group_version: str


class _ExternalCluster(Model):
    """The fields common to all supported kinds. A subclass gives the paths at which its kind keeps the rest."""

    name: str = _at("metadata.name", ...)
    labels: dict[str, str] | None = _at("metadata.labels")
    version: str | None = _at("status.version.kubernetes")

    def cluster_set(self) -> str | None:
        return None

    def declared_fields(self, warn: Warn) -> dict[str, Any]:
        """Fields of a declared cluster, unchecked, with the endpoint as (server, CA data)."""
        raise NotImplementedError


class _ClusterProfile(_ExternalCluster):
    namespace: str | None = _at("metadata.namespace")
    properties: list[_Entry] | None = _at("status.properties")
    conditions: list[_Condition] | None = _at("status.conditions")
    access: dict[str, Any] | None = _at("status.accessProviders.0.cluster")
    older_access: dict[str, Any] | None = _at("status.credentialProviders.0.cluster")

    def cluster_set(self) -> str | None:
        return self.namespace

    def declared_fields(self, warn: Warn) -> dict[str, Any]:
        access = self.access or self.older_access or {}
        unhealthy = any(c.type == "ControlPlaneHealthy" and c.status != "True" for c in self.conditions or ())
        warn("a ClusterProfile has no capacity, so it matches no query with requests")
        return {
            "claims": {entry.name: entry.value for entry in self.properties or ()},
            "taints": [_Taint(key=UNHEALTHY_TAINT, effect="NoSchedule")] if unhealthy else [],
            "endpoint": (access.get("server"), access.get("certificate-authority-data")),
        }


class _ManagedCluster(_ExternalCluster):
    claims: list[_Entry] | None = _at("status.clusterClaims")
    taints: list[_Taint] | None = _at("spec.taints")
    allocatable: ResourceList | None = _at("status.allocatable")
    server: str | None = _at("spec.managedClusterClientConfigs.0.url")
    authority: str | None = _at("spec.managedClusterClientConfigs.0.caBundle")

    def cluster_set(self) -> str | None:
        return (self.labels or {}).get(OCM_SET_LABEL)

    def declared_fields(self, warn: Warn) -> dict[str, Any]:
        if self.allocatable:
            warn("a ManagedCluster does not say what is in use, so all that is allocatable counts as available")
        return {
            "claims": {entry.name: entry.value for entry in self.claims or ()},
            "taints": [t.replace(effect=OCM_EFFECTS.get(t.effect, t.effect)) for t in self.taints or ()],
            "resources": _resources(self.allocatable),
            "endpoint": (self.server, self.authority),
        }


class _KarmadaCluster(_ExternalCluster):
    version: str | None = _at("status.kubernetesVersion")
    id: str | None = _at("spec.id")
    provider: str | None = _at("spec.provider")
    region: str | None = _at("spec.region")
    zone: str | None = _at("spec.zone")
    zones: list[str] | None = _at("spec.zones")
    taints: list[_Taint] | None = _at("spec.taints")
    server: str | None = _at("spec.apiEndpoint")
    apis: list[_Api] | None = _at("status.apiEnablements")
    allocatable: ResourceList | None = _at("status.resourceSummary.allocatable")
    allocated: ResourceList | None = _at("status.resourceSummary.allocated")
    allocating: ResourceList | None = _at("status.resourceSummary.allocating")

    def declared_fields(self, warn: Warn) -> dict[str, Any]:
        zones = self.zones or [self.zone or ""]
        if len(zones) > 1:
            warn("a cluster in several zones gets no zone label")
        zone = zones[0] if len(zones) == 1 else None
        claims = {ID_CLAIMS[0]: self.id, "provider": self.provider, "region": self.region, "zone": zone}
        return {
            "claims": {name: value for name, value in claims.items() if value},
            "taints": self.taints or [],
            "apis": [api.group_version for api in self.apis or ()],
            "resources": _resources(self.allocatable, self.allocated, self.allocating),
            "endpoint": (self.server, None),
        }


_KINDS: dict[tuple[str, str], type[_ExternalCluster]] = {
    ("multicluster.x-k8s.io", "ClusterProfile"): _ClusterProfile,
    ("cluster.open-cluster-management.io", "ManagedCluster"): _ManagedCluster,
    ("cluster.karmada.io", "Cluster"): _KarmadaCluster,
}


def to_declared_cluster(document: dict[str, Any], warn: Warn, *, keep_set: bool = False) -> DeclaredCluster:
    api_version, kind = str(document.get("apiVersion", "")), str(document.get("kind", ""))
    model = _KINDS.get((api_version.partition("/")[0], kind))
    if model is None:
        known = ", ".join(f"{kind} ({group})" for group, kind in _KINDS)
        raise Invalid(f"cannot import kind {quote(kind)} of apiVersion {quote(api_version)}; the kinds are {known}")
    external = model.model_validate(document, by_name=False)
    fields = external.declared_fields(warn)
    claims = fields["claims"]
    fields |= {
        "name": external.name,
        "id": _cluster_id(claims, warn),
        "clusterSet": external.cluster_set() if keep_set else None,
        "labels": _topology(claims) | {k: v for k, v in (external.labels or {}).items() if _unreserved(k, warn)},
        "claims": {k: v for k, v in claims.items() if k not in IDENTITY_CLAIMS and _valid(check_claim_name, k, warn)},
        "taints": [_taint(taint, warn) for taint in fields["taints"] if _unreserved(taint.key, warn)],
        "kubernetesVersion": external.version or None,
        "endpoint": _endpoint(warn, *fields["endpoint"]),
    }
    return DeclaredCluster.model_validate({name: value for name, value in fields.items() if value is not None})


def _resources(allocatable: dict[str, str] | None, *taken: dict[str, str] | None) -> dict[str, Any]:
    free = parse_resources(allocatable or {})
    for amounts in taken:
        for resource, amount in parse_resources(amounts or {}).items():
            if resource in free:
                free[resource] -= amount
    return {"allocatable": allocatable or {}, "available": format_resources(free)}


def _cluster_id(claims: dict[str, str], warn: Warn) -> str | None:
    ids = sorted({claims[name] for name in ID_CLAIMS if name in claims})
    if len(ids) > 1:
        raise Invalid(f"its two identity claims differ: {quote(ids[0])} and {quote(ids[1])}")
    return ids[0] if ids and _valid(check_cluster_id, ids[0], warn) else None


def _topology(claims: dict[str, str]) -> dict[str, str]:
    """The labels that the cluster's agent would report."""
    region = claims.get("region") or claims.get("region.open-cluster-management.io")
    labels = {REGION_LABEL: region, ZONE_LABEL: claims.get("zone")}
    return {key: value for key, value in labels.items() if value and is_label_value(value)}


def _taint(taint: _Taint, warn: Warn) -> dict[str, Any]:
    # Open Cluster Management allows free text as a value. Drop an invalid value, but keep the taint in effect.
    return taint.model_dump(
        exclude_none=True, exclude=None if _valid(check_label_value, taint.value, warn) else {"value"}
    )


def _endpoint(warn: Warn, server: str | None, authority: str | None) -> Endpoint | None:
    if not server:
        return None
    try:
        return Endpoint(server=server, certificate_authority_data=authority or None)
    except ValueError:
        warn("left out an endpoint that is not an https URL with base64 CA data")
        return None


def _unreserved(key: str, warn: Warn) -> bool:
    if key.startswith(RESERVED_PREFIX):
        warn(f"left out {quote(key)}: the prefix is the registry's")
    return not key.startswith(RESERVED_PREFIX)


def _valid(check: Callable[[str], str], text: str, warn: Warn) -> bool:
    try:
        check(text)
    except ValueError as error:
        warn(f"left out, because {error}")
        return False
    return True
