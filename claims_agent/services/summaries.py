"""The informer transforms of the export controller.

Every Service and EndpointSlice is watched but few are exported, so they are cached as compact JSON until needed.
"""

from typing import NamedTuple

import orjson

from claims_agent.kube.api import Object
from claims_agent.services.kinds import ADDRESSING_ANNOTATION, LOCAL_SERVICE_LABEL
from registry.schema.names import ZONE_LABEL

_EXCLUDED_NODE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"


class LocalExport(NamedTuple):
    created_at: str
    spec: Object
    addressing: str
    generation: int
    resource_version: str
    conditions: list[Object]


class LocalSlice(NamedTuple):
    service: str
    """As `namespace/name`."""
    name: str
    document: bytes


class ReadyNode(NamedTuple):
    addresses: list[Object]
    zone: str | None


def summarize_export(export: Object) -> LocalExport | None:
    metadata = export["metadata"]
    if "deletionTimestamp" in metadata:
        return None
    return LocalExport(
        created_at=metadata["creationTimestamp"],
        spec=export.get("spec") or {},
        addressing=metadata.get("annotations", {}).get(ADDRESSING_ANNOTATION, "Pods"),
        generation=metadata["generation"],
        resource_version=metadata["resourceVersion"],
        conditions=export.get("status", {}).get("conditions") or [],
    )


def summarize_service(service: Object) -> bytes:
    return pack(service["spec"])


def summarize_slice(slice_: Object) -> LocalSlice | None:
    metadata = slice_["metadata"]
    if slice_["addressType"] == "FQDN":
        return None
    # Only an endpoint's first address has a meaning in Kubernetes. The fields are those of `Endpoint`, in order.
    endpoints = [
        (each["addresses"][0], *_readiness(each), each.get("hostname"), each.get("zone"), each.get("nodeName"))
        for each in slice_.get("endpoints") or ()
    ]
    document = pack({"family": slice_["addressType"], "ports": slice_.get("ports") or [], "endpoints": endpoints})
    return LocalSlice(f"{metadata['namespace']}/{metadata['labels'][LOCAL_SERVICE_LABEL]}", metadata["name"], document)


def _readiness(endpoint: Object) -> tuple[bool, bool, bool]:
    conditions = endpoint.get("conditions", {})
    return conditions.get("ready", True), conditions.get("serving", True), conditions.get("terminating", False)


def summarize_node(node: Object) -> ReadyNode | None:
    metadata, status = node["metadata"], node.get("status", {})
    labels = metadata.get("labels", {})
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ()))
    if not ready or "deletionTimestamp" in metadata or _EXCLUDED_NODE_LABEL in labels:
        return None
    return ReadyNode(status.get("addresses", []), labels.get(ZONE_LABEL))


def pack(document: Object) -> bytes:
    # Copied, because orjson's result keeps the whole of the buffer that it was written in.
    return bytes(memoryview(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)))
