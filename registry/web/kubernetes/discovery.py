"""The Kubernetes API discovery documents."""

from typing import Any

from registry.schema.multicluster import API_VERSIONS, GROUP, Object
from registry.web.kubernetes.source import Source

VERBS = ["get", "list", "watch"]

# The oldest is preferred, so a program that names no version goes on getting the one that it was written for.
_VERSIONS = [{"groupVersion": each, "version": each.partition("/")[2]} for each in reversed(API_VERSIONS)]
_GROUP = {"name": GROUP, "versions": _VERSIONS, "preferredVersion": _VERSIONS[0]}

CORE_VERSIONS = {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}
GROUP_LIST = {"apiVersion": "v1", "kind": "APIGroupList", "groups": [_GROUP]}
API_GROUP = {"apiVersion": "v1", "kind": "APIGroup", **_GROUP}

# The release whose API conventions are followed. The Python client wants every field, and its dynamic client asks.
SERVER_VERSION = {
    "major": "1",
    "minor": "34",
    "gitVersion": "v1.34.0+cluster-registry",
    **dict.fromkeys(("gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler", "platform"), ""),
}


def resource_list(group_version: str, *sources: type[Source[Any]]) -> Object:
    resources = [
        {
            "name": source.plural,
            "singularName": source.kind.lower(),
            "namespaced": source.namespaced,
            "kind": source.kind,
            "verbs": VERBS,
            **({"categories": list(source.categories)} if source.categories else {}),
            **({"shortNames": list(source.short_names)} if source.short_names else {}),
        }
        for source in sources
    ]
    return {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": group_version, "resources": resources}
