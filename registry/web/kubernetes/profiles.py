"""Members as ClusterProfiles (KEP-4322), in their cluster set's namespace. Fields that change often are left out."""

import re
from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime

from registry.core import Core
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.identity.callers import User
from registry.schema.base import time_text
from registry.schema.exec_credentials import EXEC_EXTENSION
from registry.schema.gateway import proxy_path
from registry.schema.multicluster import (
    CLUSTER_SET_LABELS,
    GATEWAY_PROVIDER,
    MANAGER,
    MANAGER_LABEL,
    MAX_PROPERTY_NAME,
    MAX_PROPERTY_VALUE,
    MEMBER_ID_LABEL,
    Object,
)
from registry.schema.names import REGION_LABEL
from registry.web.kubernetes.options import NAME, NAMESPACE, Selection
from registry.web.kubernetes.source import Address, Column, Source

_HEALTHY = {"Ready": "True", "NotReady": "False"}
# An endpoint is checked less strictly than a v1alpha2 profile, whose whole status is refused for one bad URL.
_VALID_URL = re.compile(r"https://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9.-]+)(:\d*)?(/([^%]|%[0-9A-Fa-f]{2})*)?")


def _server(profile: Object) -> str:
    return next((provider["cluster"]["server"] for provider in profile["status"].get("accessProviders", ())), "")


class Profiles(Source[ClusterRecord]):
    kind, plural, stored = "ClusterProfile", "clusterprofiles", CLUSTER
    columns = (
        Column("Health", "As the registry judges it.", lambda each: each["status"]["conditions"][0]["reason"]),
        Column("Version", "Of Kubernetes.", lambda each: each["status"].get("version", {}).get("kubernetes", "")),
        Column("Region", f"The label {REGION_LABEL}.", lambda each: each["metadata"]["labels"].get(REGION_LABEL, "")),
        Column("Server", "The URL of its API server, or else of its gateway.", _server, wide_only=True),
    )

    def __init__(self, core: Core) -> None:
        self._clusters = core.cluster_index.clusters
        self._index = core.cluster_index.columns
        self._core = core

    def require_namespace(self, user: User, namespace: str) -> None:
        user.require_set(namespace)

    def visible(self, record: ClusterRecord, user: User) -> bool:
        return record.membership == "Member" and user.sees_set(record.cluster_set)

    def changed_at(self, record: ClusterRecord) -> int:
        return record.described

    def identity(self, record: ClusterRecord) -> str:
        return str(record.created)

    def render(self, record: ClusterRecord) -> list[Object]:
        metadata = {
            "name": record.name,
            "namespace": record.cluster_set,
            "creationTimestamp": time_text(record.created_at),
            "labels": record.all_labels | _own_labels(record.cluster_set) | {MEMBER_ID_LABEL: _member_id(record)},
        }
        if record.annotations:
            metadata["annotations"] = record.annotations
        spec = {"displayName": record.name, "clusterManager": {"name": MANAGER}}
        providers = _direct_access(record) + self._gateway_access(record)
        return [{"metadata": metadata, "spec": spec, "status": _status(record, providers)}]

    def _gateway_access(self, member: ClusterRecord) -> list[Object]:
        """Upstream's `secretreader` plugin takes the name of the Secret to read from the extension."""
        if not member.gateway:
            return []
        options = self._core.options
        cluster: Object = {"server": options.public_url + proxy_path(member.name)}
        # A kubeconfig trusts either the CAs that it holds or the system's.
        if options.public_url.startswith("https:") and not options.system_roots:
            cluster["certificate-authority-data"] = b64encode("".join(self._core.trust.certificates).encode()).decode()
        cluster["extensions"] = [{"name": EXEC_EXTENSION, "extension": {"clusterName": member.name}}]
        return [{"name": GATEWAY_PROVIDER, "cluster": cluster}]

    def find(self, address: Address) -> ClusterRecord | None:
        return self._clusters.get(address[1])

    def scan(
        self, user: User, selection: Selection, after: Address | None, limit: int | None
    ) -> Iterator[ClusterRecord]:
        if (name := selection.only(NAME)) is not None:
            cluster = self._clusters.get(name)
            if cluster and self.visible(cluster, user) and (cluster.cluster_set, name) > (after or ("", "")):
                yield cluster
            return
        last_set, last_name = after or ("", None)
        namespace = selection.only(NAMESPACE)
        # The index lacks the labels that a profile adds. The caller checks each profile against the whole selector.
        indexed = tuple(each for each in selection.labels if each.key not in (*_own_labels(""), MEMBER_ID_LABEL))
        for cluster_set in self._index.count_by("cluster_set") if namespace is None else [namespace]:
            own = _own_labels(cluster_set)
            if cluster_set >= last_set and user.sees_set(cluster_set) and selection.could_admit(own):
                names = self._index.select(
                    labels=indexed,
                    cluster_sets=[cluster_set],
                    membership="Member",
                    after=last_name if cluster_set == last_set else None,
                    limit=limit,
                )
                yield from map(self._clusters.__getitem__, names)


def _own_labels(cluster_set: str) -> dict[str, str]:
    return {MANAGER_LABEL: MANAGER, CLUSTER_SET_LABELS[0]: cluster_set}


def _member_id(cluster: ClusterRecord) -> str:
    """An admin may set it, to agree with another cluster manager. A member may not: it could pose as another."""
    return cluster.labels.get(MEMBER_ID_LABEL) or cluster.id


def _status(cluster: ClusterRecord, providers: list[Object]) -> Object:
    properties = [
        {"name": name, "value": value}
        for name, value in sorted(cluster.claims.items())
        if len(name) <= MAX_PROPERTY_NAME and 0 < len(value) <= MAX_PROPERTY_VALUE
    ]
    status = {
        "conditions": [_healthy(cluster), _joined(cluster)],
        "version": cluster.kubernetes_version and {"kubernetes": cluster.kubernetes_version},
        "properties": properties,
        "accessProviders": providers,
    }
    return {field: value for field, value in status.items() if value}


def _healthy(cluster: ClusterRecord) -> Object:
    health = cluster.health
    trouble = cluster.condition("Unreachable") or cluster.condition("NotReady")
    since = cluster.health_changed_at or cluster.created_at
    message = trouble.message if trouble else "no agent reports on it" if health == "Unmonitored" else ""
    return _condition("ControlPlaneHealthy", _HEALTHY.get(health, "Unknown"), health, message, since)


def _joined(cluster: ClusterRecord) -> Object:
    reason = "AgentJoined" if cluster.source == "Agent" else "Declared"
    return _condition("Joined", "True", reason, "", cluster.created_at)


def _condition(type_: str, status: str, reason: str, message: str, since: datetime) -> Object:
    return {
        "type": type_,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": time_text(since),
    }


def _direct_access(member: ClusterRecord) -> list[Object]:
    """`claims-agent credential` reads its audience from the extension, so one provider file serves every cluster."""
    endpoint = member.endpoint
    if endpoint is None or not _VALID_URL.fullmatch(endpoint.server):
        return []
    cluster: Object = {"server": endpoint.server}
    if endpoint.certificate_authority_data:
        cluster["certificate-authority-data"] = endpoint.certificate_authority_data
    cluster["extensions"] = [{"name": EXEC_EXTENSION, "extension": {"audience": member.name}}]
    return [{"name": MANAGER, "cluster": cluster}]
