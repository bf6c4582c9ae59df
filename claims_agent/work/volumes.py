"""Keeps volumes through a move, including the claims that Kubernetes would delete together with their owner."""

import re
from collections.abc import Iterator

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.work.applied_work import AppliedResource
from claims_agent.work.discovery import Discovery
from claims_agent.work.ordering import is_custom
from registry.schema.work_manifests import dig, group_kind

CLAIMS = Resource("v1", "persistentvolumeclaims", "PersistentVolumeClaim")

_STATEFUL_SETS = Resource("apps/v1", "statefulsets", "StatefulSet")
_DATA_KINDS = {
    ("", "PersistentVolumeClaim"),
    ("", "PersistentVolume"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
}
_RETENTION = "persistentVolumeClaimRetentionPolicy"
_MAX_OWNER_DEPTH = 8


def holds_data(entry: AppliedResource) -> bool:
    return (entry.group, entry.kind) in _DATA_KINDS


def retain_while_shrinking(body: Object, live: Object, share: int | None) -> None:
    """Suspend a StatefulSet's `whenScaled: Delete` until the pods that its smaller share removes are gone."""
    policy = dig(body, "spec", _RETENTION)
    if share is None or dig(policy, "whenScaled") != "Delete" or dig(body, "spec", "replicas") != share:
        return
    present = max(dig(live, "spec", "replicas") or 0, dig(live, "status", "replicas") or 0)
    suspended = dig(live, "spec", _RETENTION, "whenScaled") == "Retain"
    if present > share or (suspended and not _is_observed(live)):
        policy["whenScaled"] = "Retain"


class ClaimKeeper:
    """Lasts for one reconcile, and makes each read once, with the work's permissions."""

    def __init__(self, kube: KubeApi, discovery: Discovery) -> None:
        self._kube = kube
        self._discovery = discovery
        self._lists: dict[tuple[Resource, str | None], list[Object] | None] = {}
        self._owners: dict[str, Object | None] = {}

    def claims_of(self, owner: Object) -> Iterator[Object]:
        """The claims that were made for this object, or for what an operator made for it."""
        patterns = [
            f"{each['metadata']['namespace']}/{re.escape(template['metadata']['name'])}"
            f"-{re.escape(each['metadata']['name'])}-[0-9]+"
            for each in self._stateful_sets_of(owner)
            for template in dig(each, "spec", "volumeClaimTemplates") or ()
        ]
        for claim in self._beside(owner, CLAIMS) or ():
            name = f"{claim['metadata']['namespace']}/{claim['metadata']['name']}"
            if self._references(claim, owner) or any(re.fullmatch(each, name) for each in patterns):
                yield claim

    def detach(self, owner: Object) -> bool:
        """Take a step towards the claims outliving their owner. Returns True once it is safe to delete the owner."""
        stateful_sets = self._stateful_sets_of(owner)
        deleting = [
            each["metadata"] for each in stateful_sets if dig(each, "spec", _RETENTION, "whenDeleted") == "Delete"
        ]
        for each in deleting:
            retain = {"spec": {_RETENTION: {"whenDeleted": "Retain"}}}
            self._kube.patch(_STATEFUL_SETS, each["name"], retain, each["namespace"])
        if deleting:
            return False
        if self._beside(owner, CLAIMS) is None:
            # Their controller detaches the claims when it sees the new policy.
            return all(map(_is_observed, stateful_sets))
        detached = True
        for claim in self.claims_of(owner):
            if references := self._references(claim, owner):
                metadata, detached = claim["metadata"], False
                others = [each for each in metadata["ownerReferences"] if each not in references]
                change = {"metadata": {"ownerReferences": others, "uid": metadata["uid"]}}
                self._kube.patch(CLAIMS, metadata["name"], change, metadata["namespace"])
        return detached

    def _stateful_sets_of(self, owner: Object) -> list[Object]:
        if group_kind(owner) == ("apps", "StatefulSet"):
            return [owner]
        found = self._beside(owner, _STATEFUL_SETS) if is_custom(group_kind(owner)[0]) else None
        return [each for each in found or () if self._references(each, owner)]

    def _references(self, dependent: Object, owner: Object, depth: int = 0) -> list[Object]:
        """The owner references through which the garbage collector would reach `dependent` from `owner`."""
        metadata, indirect = dependent["metadata"], depth < _MAX_OWNER_DEPTH and is_custom(group_kind(owner)[0])

        def leads_to_owner(reference: Object) -> bool:
            if reference["uid"] == owner["metadata"]["uid"]:
                return True
            # A pod owns only its ephemeral volumes.
            between = (
                self._owner(reference, metadata.get("namespace")) if indirect and reference["kind"] != "Pod" else None
            )
            return bool(between and self._references(between, owner, depth + 1))

        return list(filter(leads_to_owner, metadata.get("ownerReferences") or ()))

    def _owner(self, reference: Object, namespace: str | None) -> Object | None:
        """None if it is gone, or may not be read."""
        if (uid := reference["uid"]) not in self._owners:
            group, _, version = reference["apiVersion"].rpartition("/")
            resource, found = self._discovery.find_in_any_version(group, version, reference["kind"]), None
            try:
                if resource:
                    found = self._kube.get(resource, reference["name"], namespace if resource.namespaced else None)
            except KubeError as error:
                if error.status != 403:
                    raise
            self._owners[uid] = found if dig(found, "metadata", "uid") == uid else None
        return self._owners[uid]

    def _beside(self, owner: Object, resource: Resource) -> list[Object] | None:
        """The objects that `owner` could own. None if they may not be listed."""
        namespace = owner["metadata"].get("namespace")
        if group_kind(owner) == ("", "Pod") or not (namespace or is_custom(group_kind(owner)[0])):
            return []
        if (resource, namespace) not in self._lists:
            try:
                self._lists[resource, namespace] = list(self._kube.list(resource, namespace))
            except KubeError as error:
                if error.status != 403:
                    raise
                self._lists[resource, namespace] = None
        return self._lists[resource, namespace]


def _is_observed(live: Object) -> bool:
    return dig(live, "status", "observedGeneration") in (None, live["metadata"]["generation"])
