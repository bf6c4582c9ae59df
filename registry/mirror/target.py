"""Writes to the target cluster. Each write checks ownership and has a precondition, so others' objects are safe."""

from contextlib import suppress

import structlog

from claims_agent.errors import KubeError
from claims_agent.kube.api import NAMESPACES, KubeApi, Resource, key_of
from claims_agent.kube.install import CRDS, ensure_crd, ensure_namespace
from claims_agent.workers import StopSignal
from registry.mirror.definitions import definition_file, definition_of, is_from_first_release
from registry.mirror.manifests import DECISIONS, PROFILES, Copier, mirrored_fields, versions_of
from registry.schema.multicluster import CLUSTER_SET_LABELS, DECISION_KEY_LABEL, MANAGER, Object, bridging_slices

log = structlog.get_logger()


class NameTaken(Exception):
    """The name belongs to an object that this mirror did not create."""


def _no_crd(kind: Resource) -> KubeError:
    return KubeError(404, f"the cluster has no CRD for {kind.kind}; install it, or allow creating CRDs")


class Target:
    def __init__(self, api: KubeApi, copier: Copier, stop: StopSignal) -> None:
        self._api = api
        self._copier = copier
        self._stop = stop
        self._served: dict[Resource, Resource] = {}

    def ensure_crds(self) -> None:
        for kind in (PROFILES, DECISIONS):
            if not ensure_crd(self._api, definition_file(kind.plural), self._stop):
                raise _no_crd(kind)
        self.discover()
        for kind, served in self._served.items():
            if served != versions_of(kind)[0]:
                self._upgrade_crd(kind)

    def discover(self) -> None:
        """Find the version to write each kind in. It changes when someone replaces a CRD."""
        for kind in (PROFILES, DECISIONS):
            served = next((each for each in versions_of(kind) if self._api.discover(each.api_version, each.kind)), None)
            if served is None:
                raise _no_crd(kind)
            self._served[kind] = served

    def served(self, kind: Resource) -> Resource:
        return self._served.get(kind, kind)

    def _upgrade_crd(self, kind: Resource) -> None:
        """Add the newer version to a CRD that an earlier mirror installed. Anyone else's is left alone."""
        ours = definition_of(kind.plural)
        name = ours["metadata"]["name"]
        try:
            live = self._api.get(CRDS, name)
            if live and is_from_first_release(live):
                unchanged = {"resourceVersion": live["metadata"]["resourceVersion"]}
                self._api.patch(CRDS, name, {"metadata": unchanged, "spec": ours["spec"]})
                log.info("upgraded", kind=CRDS.kind, name=name)
                return
            cause = "the CRD is not the mirror's"
        except KubeError as error:
            if error.status not in (403, 409):
                raise
            cause = error.message
        log.warning("the cluster serves only v1alpha1; upgrade its CRD to have v1alpha2 too", name=name, cause=cause)

    def ensure_namespace(self, name: str, *, is_cluster_set: bool) -> None:
        ensure_namespace(self._api, name)
        if is_cluster_set:
            metadata = {"name": name, "labels": dict.fromkeys(CLUSTER_SET_LABELS, name)}
            # Best effort: the mirror may lack the permission, or someone else may manage these labels.
            with suppress(KubeError):
                self._api.apply(NAMESPACES, NAMESPACES.new(name) | {"metadata": metadata}, manager=MANAGER, force=False)

    def put(self, resource: Resource, copy: Object) -> None:
        # Not server-side apply, which reads its body as YAML and so refuses some characters that a claim may hold.
        resource = self.served(resource)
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
        current = list(self._api.list(self.served(DECISIONS), metadata["namespace"], labelSelector=selector))
        bridges = bridging_slices(current, slices)
        for each in (*bridges, *slices):
            self.put(DECISIONS, each)
        kept = set(map(key_of, slices))
        for each in (*current, *bridges):
            if key_of(each) not in kept:
                self.remove(DECISIONS, each)

    def remove(self, resource: Resource, copy: Object) -> None:
        resource = self.served(resource)
        current = self._get(resource, copy)
        if current is not None and self._copier.owns(current) and "deletionTimestamp" not in current["metadata"]:
            metadata = current["metadata"]
            self._api.delete(resource, metadata["name"], metadata["namespace"], uid=metadata["uid"])
            log.info("pruned", kind=resource.kind, name=key_of(copy))

    def _get(self, resource: Resource, copy: Object) -> Object | None:
        self._stop.check()
        return self._api.get(resource, copy["metadata"]["name"], copy["metadata"]["namespace"])
