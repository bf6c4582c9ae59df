"""Applies one object of a work.

Objects are written with server-side apply, and carry the work's name in an annotation (`ownership.py`). An existing
object that the work does not own is a conflict, unless the work adopts it. A Namespace or a create-only object is not a
conflict, and is used as it is.

Before it is sent, the manifest gives way where others have a say: to autoscalers (`scaling.py`), to injected values
(`injected.py`) and to the work's ignored fields. Any other change is put back, and noted (`conflicts.py`).

After each apply a digest of the body and the result is cached. While both are the same, nothing is written, so a resync
costs only reads.
"""

import base64
import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass, field

import orjson
from jsonpath import JSONPatch, JSONPatchError, JSONPointer, JSONPointerError

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.work import displaced, injected, managed_fields, ownership, scaling, volumes
from claims_agent.work.applied_work import AppliedResource, AppliedWorkStore, ObjectKey
from claims_agent.work.conflicts import FieldConflicts
from claims_agent.work.health.tracker import HealthTracker
from claims_agent.work.pod_labels import deferring_pod_labels
from registry.schema.errors import Conflict
from registry.schema.work_manifests import dig, group_kind
from registry.schema.work_protocol import WantedObject

_MAX_ATTEMPTS = 5
# These cannot be unset. The registry drops them from an exported manifest, but 0.1.0 applied them.
_BINDING_FIELDS = {"PersistentVolumeClaim": "volumeName", "Pod": "nodeName"}


@dataclass
class ApplyCache:
    """What one reconcile passes to the next, until the work's desired state changes. Safe to lose."""

    applied: dict[ObjectKey, bytes] = field(default_factory=dict)
    """A digest of each object as it was after the last apply."""
    foreign: set[ObjectKey] = field(default_factory=set)
    """Objects that were found to be someone else's."""
    conflicts: FieldConflicts = field(default_factory=FieldConflicts)
    deleted: dict[ObjectKey, tuple[float, str]] = field(default_factory=dict)
    """When each object was deleted, and the label selector of its pods, if it has any."""
    hook_causes: dict[ObjectKey, str] = field(default_factory=dict)
    """What was last wrong with the pods of a hook that is running."""
    health: HealthTracker = field(default_factory=HealthTracker)


@dataclass(frozen=True)
class Applier:
    """Writes the objects of one work. `kube` has that work's permissions."""

    kube: KubeApi
    work: str
    applied_works: AppliedWorkStore
    cache: ApplyCache
    is_new: bool
    """The desired state was not seen before, so a difference from the live object need not be drift."""

    def apply(
        self, resource: Resource, entry: AppliedResource, wanted: WantedObject, *, may_create: bool
    ) -> Object | None:
        """Apply the object and return it as it now is. Raises `Conflict` if someone else's object has its name."""
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                return self._apply(resource, entry, wanted, may_create, locked=True)
            except KubeError as error:
                if error.status != 409:
                    raise
        # An object whose status changes all the time must still be applied, at the risk of undoing a newer write.
        return self._apply(resource, entry, wanted, may_create, locked=bool(wanted.ignore_fields))

    def owns(self, live: Object, entry: AppliedResource) -> bool:
        owner = ownership.owner_of(live)
        return owner == self.work or (owner is None and live["metadata"]["uid"] == entry.uid)

    def _apply(
        self, resource: Resource, entry: AppliedResource, wanted: WantedObject, may_create: bool, *, locked: bool
    ) -> Object | None:
        live = self.kube.get(resource, entry.name, entry.namespace or None)
        if live is None and not may_create:
            return None
        if live and not self.owns(live, entry) and not self.may_adopt(live, entry, wanted):
            return live
        body = self._body_for(wanted, entry, live)
        if live and self.cache.applied.get(entry.key) == _digest(body, live):
            return live
        if live is None:
            result = self.kube.apply(resource, body, manager=managed_fields.FIELD_MANAGER)
        elif wanted.create_only:
            ours = ownership.owner_metadata(self.work, orphan=wanted.orphan)
            ours["annotations"].setdefault(ownership.ORPHAN_ANNOTATION, None)
            result = self.kube.patch(resource, entry.name, {"metadata": ours}, entry.namespace or None)
        else:
            result = self._update(resource, entry, body, live, locked)
        if ownership.was_kept_by(result, self.work):
            taken_back = {"metadata": {"annotations": {ownership.KEPT_BY_ANNOTATION: None}}}
            result = self.kube.patch(resource, entry.name, taken_back, entry.namespace or None)
        self.cache.applied[entry.key] = _digest(body, result)
        return result

    def _update(self, resource: Resource, entry: AppliedResource, body: Object, live: Object, locked: bool) -> Object:
        is_drift = not self.is_new and self.owns(live, entry)
        current = self._claim(resource, live, displaced.edited_entries(body, live) if is_drift else [])
        try:
            result = self._write_over(resource, body, current, locked)
        except KubeError as error:
            if error.status != 422 or not (paths := displaced.in_the_way(body, current, error.message)):
                raise
            result = self._write_over(resource, body, self._claim(resource, current, paths), locked)
        if is_drift:
            self.cache.conflicts.record(entry.key, managed_fields.taken(live, result), time.monotonic())
        return result

    def _write_over(self, resource: Resource, body: Object, live: Object, locked: bool) -> Object:
        if locked:  # The body was worked out from this version of the object.
            body = body | {"metadata": body["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}}
        body = deferring_pod_labels(self.kube, resource, body, live)
        return self.kube.apply(resource, body, manager=managed_fields.FIELD_MANAGER)

    def _claim(self, resource: Resource, live: Object, paths: list[managed_fields.Path]) -> Object:
        """Become the only manager of these fields, so that the next apply removes them."""
        if not paths:
            return live
        metadata = live["metadata"]
        change = {"resourceVersion": metadata["resourceVersion"], "managedFields": managed_fields.claiming(live, paths)}
        return self.kube.patch(resource, metadata["name"], {"metadata": change}, metadata.get("namespace"))

    def may_adopt(self, live: Object, entry: AppliedResource, wanted: WantedObject) -> bool:
        """For someone else's object: True to adopt it, False to use it as it is. Else raises `Conflict`."""
        other = ownership.owner_of(live)
        owned_by_other = other is not None and self.applied_works.lists_object(other, entry.key)
        if (wanted.adopt or ownership.was_kept_by(live, self.work)) and not owned_by_other:
            return True
        if wanted.create_only or group_kind(live) == ("", "Namespace"):
            return False
        if owned_by_other:
            raise Conflict(f"it belongs to work {other}", code="OwnedByAnotherWork")
        raise Conflict("it exists and this work did not make it; the option adopt takes it over", code="AlreadyExists")

    def _body_for(self, wanted: WantedObject, entry: AppliedResource, live: Object | None) -> Object:
        body: Object = orjson.loads(orjson.dumps(wanted.manifest))
        metadata = body["metadata"]
        for name, ours in ownership.owner_metadata(self.work, orphan=wanted.orphan).items():
            metadata[name] = (metadata.get(name) or {}) | ours
        metadata.pop("namespace", None)
        if entry.namespace:
            metadata["namespace"] = entry.namespace
        if group_kind(body) == ("", "Secret"):
            _fold_string_data(body)
        injected.merge_pull_secrets(body, live)
        scaling.settle_replicas(self.kube, body, live, wanted, is_new=self.is_new)
        if live:
            injected.keep_injected_values(body, live)
            _keep_binding(body, live)
            volumes.retain_while_shrinking(body, live, wanted.share)
            for pointer in wanted.ignore_fields:
                if pointer != scaling.REPLICAS_POINTER:
                    _keep_live_value(body, live, pointer)
        return body


def _fold_string_data(secret: Object) -> None:
    """Move `stringData` into `data`. Server-side apply does not track its keys, so a removed key would stay."""
    data, texts = secret.get("data") or {}, secret.get("stringData")
    if isinstance(data, dict) and isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values()):
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in secret.pop("stringData").items()}
        secret["data"] = data | encoded


def _keep_binding(body: Object, live: Object) -> None:
    name = _BINDING_FIELDS.get(live["kind"])
    if name and isinstance(body.get("spec"), dict) and managed_fields.we_manage(live, ("f:spec", f"f:{name}")):
        body["spec"].setdefault(name, live["spec"].get(name))


def _keep_live_value(body: Object, live: Object, path: str) -> None:
    """Send the live value, since leaving out a field that only we manage would reset it."""
    pointer = JSONPointer(path, unicode_escape=False)
    with suppress(JSONPatchError, JSONPointerError):  # The manifest does not set the field.
        patch = JSONPatch(unicode_escape=False)
        (patch.replace(pointer, pointer.resolve(live)) if pointer.exists(live) else patch.remove(pointer)).apply(body)


def _digest(body: Object, live: Object) -> bytes:
    """Hash everything that an apply could change. Status is left out, so a status update causes no apply."""
    metadata = {name: dig(live, "metadata", name) for name in ("uid", "labels", "annotations", "finalizers")}
    return hashlib.sha256(orjson.dumps([body, live | {"metadata": metadata, "status": None}])).digest()
