"""Keeps volumes through a move, including the claims that Kubernetes would delete together with their owner."""

import re
from collections.abc import Iterator

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.work.applied_work import AppliedResource
from registry.schema.work_manifests import dig, group_kind

CLAIMS = Resource("v1", "persistentvolumeclaims", "PersistentVolumeClaim")

_DATA_KINDS = {
    ("", "PersistentVolumeClaim"),
    ("", "PersistentVolume"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
}
_RETENTION = "persistentVolumeClaimRetentionPolicy"


def holds_data(entry: AppliedResource) -> bool:
    return (entry.group, entry.kind) in _DATA_KINDS


class ClaimKeeper:
    """Lasts for one reconcile, and lists each namespace's claims once, with the work's permissions."""

    def __init__(self, kube: KubeApi) -> None:
        self._kube = kube
        self._claims: dict[str, list[Object] | None] = {}

    def claims_of(self, owner: Object) -> Iterator[Object]:
        """The claims that were made for this object."""
        name = re.escape(owner["metadata"]["name"])
        templates = dig(owner, "spec", "volumeClaimTemplates") if _is_stateful_set(owner) else None
        patterns = [f"{re.escape(each['metadata']['name'])}-{name}-[0-9]+" for each in templates or ()]
        for claim in self._claims_beside(owner) or ():
            if _is_owned(claim, owner) or any(re.fullmatch(each, claim["metadata"]["name"]) for each in patterns):
                yield claim

    def detach(self, resource: Resource, owner: Object) -> bool:
        """Take a step towards the claims outliving their owner. Returns True once it is safe to delete the owner."""
        metadata = owner["metadata"]
        if _is_stateful_set(owner) and dig(owner, "spec", _RETENTION, "whenDeleted") == "Delete":
            retain = {"spec": {_RETENTION: {"whenDeleted": "Retain"}}}
            self._kube.patch(resource, metadata["name"], retain, metadata["namespace"])
            return False
        if _is_stateful_set(owner) and self._claims_beside(owner) is None:
            # Its controller detaches the claims when it sees the new policy.
            return bool(dig(owner, "status", "observedGeneration") in (None, metadata["generation"]))
        owned = [claim["metadata"] for claim in self.claims_of(owner) if _is_owned(claim, owner)]
        for claim in owned:
            others = [each for each in claim["ownerReferences"] if each["uid"] != metadata["uid"]]
            change = {"metadata": {"ownerReferences": others, "uid": claim["uid"]}}
            self._kube.patch(CLAIMS, claim["name"], change, claim["namespace"])
        return not owned

    def _claims_beside(self, owner: Object) -> list[Object] | None:
        """None if they may not be listed."""
        namespace = owner["metadata"].get("namespace")
        if not namespace or group_kind(owner) == ("", "Pod"):  # A pod owns only its ephemeral volumes.
            return []
        if namespace not in self._claims:
            try:
                self._claims[namespace] = list(self._kube.list(CLAIMS, namespace))
            except KubeError as error:
                if error.status != 403:
                    raise
                self._claims[namespace] = None
        return self._claims[namespace]


def _is_stateful_set(live: Object) -> bool:
    return bool(live["kind"] == "StatefulSet")


def _is_owned(claim: Object, owner: Object) -> bool:
    return any(each["uid"] == owner["metadata"]["uid"] for each in claim["metadata"].get("ownerReferences") or ())
