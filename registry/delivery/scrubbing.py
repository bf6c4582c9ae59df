"""What a manifest may hold, as `kubectl get` prints it, but only the cluster may set.

The agent puts back every field of a manifest, so it would fight a controller over one of these for ever.
"""

import orjson

from registry.schema.work_manifests import Manifest, group_kind

_METADATA = (
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
)
_ANNOTATIONS = ("deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation")


def without_clusters_fields(given: Manifest) -> Manifest:
    """A deep copy."""
    manifest: Manifest = orjson.loads(orjson.dumps(given))
    metadata = manifest["metadata"]
    manifest.pop("status", None)
    for field in _METADATA:
        metadata.pop(field, None)
    for key in _ANNOTATIONS:
        (metadata.get("annotations") or {}).pop(key, None)
    if group_kind(manifest) == ("rbac.authorization.k8s.io", "ClusterRole") and manifest.get("aggregationRule"):
        manifest.pop("rules", None)
    return manifest
