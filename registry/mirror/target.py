"""Writes to the target cluster. Each write checks ownership and has a precondition, so others' objects are safe."""

from contextlib import suppress
from importlib.resources import files

import structlog

from claims_agent.errors import KubeError
from claims_agent.kube.api import NAMESPACES, KubeApi, Resource
from claims_agent.kube.install import ensure_crd, ensure_namespace
from claims_agent.workers import StopSignal
from registry.mirror.manifests import DECISIONS, PROFILES, Copier, key_of, mirrored_fields
from registry.schema.multicluster import CLUSTER_SET_LABELS, DECISION_KEY_LABEL, MANAGER, Object, bridging_slices

log = structlog.get_logger()


class NameTaken(Exception):
    """The name belongs to an object that this mirror did not create."""


class Target:
    def __init__(self, api: KubeApi, copier: Copier, stop: StopSignal) -> None:
        self._api = api
        self._copier = copier
        self._stop = stop

    def ensure_crds(self) -> None:
        for resource in (PROFILES, DECISIONS):
            if not ensure_crd(self._api, files(__package__) / "crds" / f"{resource.plural}.yaml", self._stop):
                raise KubeError(404, f"the cluster has no CRD for {resource.kind}; install it, or allow creating CRDs")

    def ensure_namespace(self, name: str, *, is_cluster_set: bool) -> None:
        ensure_namespace(self._api, name)
        if is_cluster_set:
            metadata = {"name": name, "labels": dict.fromkeys(CLUSTER_SET_LABELS, name)}
            # Best effort: the mirror may lack the permission, or someone else may manage these labels.
            with suppress(KubeError):
                self._api.apply(NAMESPACES, NAMESPACES.new(name) | {"metadata": metadata}, manager=MANAGER, force=False)

    def put(self, resource: Resource, copy: Object) -> None:
        # Not server-side apply, which reads its body as YAML and so refuses some characters that a claim may hold.
        current = self._get(resource, copy)
        if current is not None and not self._copier.owns(current):
            raise NameTaken(f"{resource.kind} {key_of(copy)} exists and is not this mirror's; it is left alone")
        if current is not None and mirrored_fields(current) == copy:
            return
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **copy}
        if current is None:
            current = self._api.create(resource, body)
        else:
            metadata = current["metadata"] | {"annotations": None} | copy["metadata"]
            current = self._api.update(resource, body | {"metadata": metadata})
        if current.get("status") != copy.get("status"):
            path = resource.path(copy["metadata"]["namespace"], copy["metadata"]["name"])
            self._api.request("PUT", f"{path}/status", body=current | {"status": copy.get("status")})
        log.info("copied", kind=resource.kind, name=key_of(copy))

    def put_decision(self, slices: list[Object]) -> None:
        """Replace one decision's slices, in an order in which a reader never sees a chosen cluster disappear."""
        metadata = slices[0]["metadata"]
        selector = f"{self._copier.selector},{DECISION_KEY_LABEL}={metadata['labels'][DECISION_KEY_LABEL]}"
        current = list(self._api.list(DECISIONS, metadata["namespace"], labelSelector=selector))
        bridges = bridging_slices(current, slices)
        for each in (*bridges, *slices):
            self.put(DECISIONS, each)
        kept = set(map(key_of, slices))
        for each in (*current, *bridges):
            if key_of(each) not in kept:
                self.remove(DECISIONS, each)

    def remove(self, resource: Resource, copy: Object) -> None:
        current = self._get(resource, copy)
        if current is not None and self._copier.owns(current) and "deletionTimestamp" not in current["metadata"]:
            metadata = current["metadata"]
            self._api.delete(resource, metadata["name"], metadata["namespace"], uid=metadata["uid"])
            log.info("pruned", kind=resource.kind, name=key_of(copy))

    def _get(self, resource: Resource, copy: Object) -> Object | None:
        self._stop.check()
        return self._api.get(resource, copy["metadata"]["name"], copy["metadata"]["namespace"])
