"""Drops from a manifest what only a cluster may set, so that the output of `kubectl get` can be delivered.

Some fields can be either chosen by a person or assigned by a cluster, such as a Service's `clusterIP`. They are dropped
only from an exported object, and only if nothing in it shows that a person wrote them.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import orjson

from registry.schema.names import RESERVED_PREFIX
from registry.schema.work_manifests import Manifest, dig, group_kind

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_SIGNS_OF_EXPORT = ("uid", "resourceVersion", "creationTimestamp", "managedFields")
_SERVER_METADATA = (
    *_SIGNS_OF_EXPORT,
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "ownerReferences",
    "selfLink",
)
_REVISION_ANNOTATIONS = ("deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation")
_ASSIGNED_KEY_PREFIXES = (
    RESERVED_PREFIX,
    _LAST_APPLIED,
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "cloud.google.com/neg-status",
    "cni.projectcalico.org/containerID",
    "cni.projectcalico.org/podIP",
    "deployment.kubernetes.io/",
    "endpoints.kubernetes.io/last-change-trigger-time",
    "ingress.kubernetes.io/backends",
    "k8s.ovn.org/pod-networks",
    "k8s.v1.cni.cncf.io/network-status",
    "kubernetes.io/service-account.uid",
    "metallb.io/ip-allocated-from-pool",
    "metallb.universe.tf/ip-allocated-from-pool",
    "openshift.io/internal-registry-pull-secret-ref",
    "openshift.io/sa.scc.",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "rollout.argoproj.io/revision",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
)
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name")
_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "k3s")


def without_cluster_fields(given: Manifest, volumes: Collection[str]) -> Manifest:
    """Return a deep copy. `volumes` names the PersistentVolumes that are delivered with it."""
    manifest: Manifest = orjson.loads(orjson.dumps(given))
    metadata, kind = manifest["metadata"], group_kind(manifest)
    if any(metadata.get(sign) for sign in _SIGNS_OF_EXPORT):
        export = _Export(manifest, volumes)
        export.clean_metadata()
        if clean := _CLEANERS.get(kind):
            clean(export)
    # The agent restores every field of a manifest, so it would fight a controller over these for ever.
    _drop(manifest, "status")
    _drop(metadata, *_SERVER_METADATA)
    _drop(metadata.get("annotations"), *_REVISION_ANNOTATIONS)
    if kind == ("rbac.authorization.k8s.io", "ClusterRole") and manifest.get("aggregationRule"):
        _drop(manifest, "rules")
    if kind == ("batch", "Job") and not dig(manifest, "spec", "manualSelector"):
        _drop_generated_selector(manifest)
    return manifest


class _Export:
    """An exported object, with the two records of what people wrote: kubectl's annotation, and the managed fields."""

    def __init__(self, manifest: Manifest, volumes: Collection[str]) -> None:
        self._manifest = manifest
        self._metadata = manifest["metadata"]
        self._spec = manifest.get("spec")
        self._volumes = volumes
        self._last_applied: Any = None
        with suppress(orjson.JSONDecodeError):
            self._last_applied = orjson.loads(dig(self._metadata, "annotations", _LAST_APPLIED) or "")
        self._managed_specs = [
            dig(entry, "fieldsV1", "f:spec")
            for entry in _listed(self._metadata.get("managedFields"))
            if dig(entry, "manager") not in _CONTROL_PLANE
        ]

    def clean_metadata(self) -> None:
        written = dig(self._last_applied, "metadata")
        annotations = self._metadata.get("annotations") or {}
        for key in [key for key in annotations if key.startswith(_ASSIGNED_KEY_PREFIXES)]:
            if dig(written, "annotations", key) is None:
                del annotations[key]
        # A finalizer whose controller is not on the new cluster would block deletion there.
        _keep_items(self._metadata, "finalizers", lambda each: each in _listed(dig(written, "finalizers")))

    def service(self) -> None:
        if dig(self._spec, "clusterIP") == "None":
            self._drop_unless_written("clusterIPs")
        else:
            self._drop_unless_written("clusterIP", "clusterIPs")
        self._drop_unless_written("healthCheckNodePort")
        if dig(self._spec, "ipFamilyPolicy") in (None, "SingleStack", "PreferDualStack"):
            self._drop_unless_written("ipFamilies")
        written = [dig(port, "nodePort") for port in _listed(dig(self._last_applied, "spec", "ports"))]
        for port in _listed(dig(self._spec, "ports")):
            key = f'k:{{"port":{dig(port, "port")},"protocol":"{dig(port, "protocol")}"}}'
            if dig(port, "nodePort") not in written and not self._is_managed("f:ports", key, "f:nodePort"):
                _drop(port, "nodePort")

    def claim(self) -> None:
        if str(dig(self._spec, "volumeName")) not in self._volumes:
            self._drop_unless_written("volumeName")

    def volume(self) -> None:
        _drop(dig(self._spec, "claimRef"), "uid", "resourceVersion")

    def pod(self) -> None:
        self._drop_unless_written("nodeName")
        _drop(self._spec, "ephemeralContainers")

    def service_account(self) -> None:
        generated = re.compile(re.escape(self._metadata["name"]) + r"-(token|dockercfg)-[a-z0-9]{5}")
        for field in ("secrets", "imagePullSecrets"):
            _keep_items(self._manifest, field, lambda each: not generated.fullmatch(str(dig(each, "name"))))

    def secret(self) -> None:
        if self._manifest.get("type") == "kubernetes.io/service-account-token":
            _drop(self._manifest.get("data"), "token", "ca.crt", "namespace", "service-ca.crt")

    def route(self) -> None:
        if dig(self._metadata, "annotations", "openshift.io/host.generated") == "true":
            _drop(self._spec, "host")

    def _drop_unless_written(self, *fields: str) -> None:
        for field in fields:
            if not dig(self._last_applied, "spec", field) and not self._is_managed(f"f:{field}"):
                _drop(self._spec, field)

    def _is_managed(self, *path: str) -> bool:
        return any(dig(spec, *path) is not None for spec in self._managed_specs)


_CLEANERS: dict[tuple[str, str], Callable[[_Export], None]] = {
    ("", "Service"): _Export.service,
    ("", "PersistentVolumeClaim"): _Export.claim,
    ("", "PersistentVolume"): _Export.volume,
    ("", "Pod"): _Export.pod,
    ("", "ServiceAccount"): _Export.service_account,
    ("", "Secret"): _Export.secret,
    ("route.openshift.io", "Route"): _Export.route,
}


def _drop_generated_selector(job: Manifest) -> None:
    """It holds the UID of the Job that was exported, so no other Job can be created with it."""
    if any(dig(job, "spec", "selector", "matchLabels", label) for label in _JOB_LABELS[:2]):
        _drop(job["spec"], "selector")
        _drop(job["metadata"].get("labels"), *_JOB_LABELS)
        _drop(dig(job, "spec", "template", "metadata", "labels"), *_JOB_LABELS)


def _drop(mapping: object, *keys: str) -> None:
    if isinstance(mapping, dict):
        for key in keys:
            mapping.pop(key, None)


def _keep_items(mapping: dict[str, Any], key: str, keep: Callable[[Any], bool]) -> None:
    if isinstance(mapping.get(key), list):
        mapping[key] = list(filter(keep, mapping[key]))
        if not mapping[key]:
            del mapping[key]


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
