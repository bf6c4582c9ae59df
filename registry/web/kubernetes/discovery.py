"""The Kubernetes API discovery documents."""

from typing import Any

from registry.schema.multicluster import API_VERSION, GROUP, VERSION, Object
from registry.web.kubernetes.source import Source

_GROUP_VERSION = {"groupVersion": API_VERSION, "version": VERSION}
_GROUP = {"name": GROUP, "versions": [_GROUP_VERSION], "preferredVersion": _GROUP_VERSION}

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


def resource_list(*sources: type[Source[Any]]) -> Object:
    resources = [
        {
            "name": source.plural,
            "singularName": source.kind.lower(),
            "namespaced": source.namespaced,
            "kind": source.kind,
            "verbs": ["get", "list", "watch"],
            **({"shortNames": list(source.short_names)} if source.short_names else {}),
        }
        for source in sources
    ]
    group_version = sources[0].api_version
    return {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": group_version, "resources": resources}
