"""Applies one object of a work, or releases one that the work no longer has.

Objects are written with server-side apply, and carry the work's name in an annotation (`ownership.py`). An existing
object that the work does not own is a conflict, unless the work adopts it. A Namespace or a create-only object is not a
conflict, and is used as it is.

After each apply a digest of the result is cached. While the live object still has that digest, nothing is written, so a
resync costs only reads.

Releasing deletes an object only if it is the one that the work created, by UID. If it is to be orphaned, was replaced,
or holds other people's objects (`deletion_guard.py`), it only loses the ownership metadata.
"""

import base64
import copy
import hashlib
from contextlib import suppress
from dataclasses import dataclass, field

import orjson
from jsonpath import JSONPatch, JSONPatchError, JSONPointer, JSONPointerError

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.work import ownership
from claims_agent.work.applied_work import AppliedResource, AppliedWorkStore, ObjectKey
from claims_agent.work.deletion_guard import holds_others
from claims_agent.work.health.tracker import HealthTracker
from registry.schema.errors import Conflict
from registry.schema.work_manifests import dig, group_kind
from registry.schema.work_protocol import WantedObject

FIELD_MANAGER = "cluster-registry-work"
_MAX_ATTEMPTS = 5


@dataclass
class ApplyCache:
    """What one reconcile passes to the next, until the work's desired state changes. Safe to lose."""

    applied: dict[ObjectKey, bytes] = field(default_factory=dict)
    """A digest of each object as it was after the last apply."""
    foreign: set[ObjectKey] = field(default_factory=set)
    """Objects that were found to be someone else's."""
    health: HealthTracker = field(default_factory=HealthTracker)


@dataclass(frozen=True)
class Applier:
    """Writes the objects of one work. `kube` has that work's permissions."""

    kube: KubeApi
    work: str
    applied_works: AppliedWorkStore
    cache: ApplyCache

    def apply(
        self, resource: Resource, entry: AppliedResource, wanted: WantedObject, *, may_create: bool
    ) -> Object | None:
        """Apply the object and return it as it now is. Raises `Conflict` if someone else's object has its name."""
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                return self._apply(resource, entry, wanted, may_create)
            except KubeError as error:
                if error.status != 409:
                    raise
        return self._apply(resource, entry, wanted, may_create)

    def owns(self, live: Object, entry: AppliedResource) -> bool:
        owner = ownership.owner_of(live)
        return owner == self.work or (owner is None and live["metadata"]["uid"] == entry.uid)

    def release(self, resource: Resource, entry: AppliedResource, *, orphan: bool, agent_kube: KubeApi) -> None:
        """Delete the object, or only disown it if it must be kept."""
        namespace = entry.namespace or None
        live = self.kube.get(resource, entry.name, namespace)
        if live is None or not self.owns(live, entry):
            return
        uid = live["metadata"]["uid"]
        if orphan or entry.uid not in ("", uid) or ownership.is_to_be_orphaned(live) or holds_others(agent_kube, live):
            self.kube.patch(resource, entry.name, ownership.DISOWN_PATCH, namespace)
        else:
            self.kube.delete(resource, entry.name, namespace, uid=uid)

    def _apply(
        self, resource: Resource, entry: AppliedResource, wanted: WantedObject, may_create: bool
    ) -> Object | None:
        live = self.kube.get(resource, entry.name, entry.namespace or None)
        body = self._body_for(wanted, entry)
        if live is None:
            return self._write(resource, entry, body) if may_create else None
        if not self.owns(live, entry) and not self._may_adopt(live, entry, wanted):
            return live
        if self.cache.applied.get(entry.key) == _digest(live):
            return live
        if wanted.create_only:
            ours = ownership.owner_metadata(self.work, orphan=wanted.orphan)
            ours["annotations"].setdefault(ownership.ORPHAN_ANNOTATION, None)
            live = self.kube.patch(resource, entry.name, {"metadata": ours}, entry.namespace or None)
            self.cache.applied[entry.key] = _digest(live)
            return live
        if wanted.ignore_fields:
            # Omitting an ignored field that only we manage would reset it. So send its live value, with the
            # resourceVersion as a precondition.
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
            for pointer in wanted.ignore_fields:
                _keep_live_value(body, live, pointer)
        return self._write(resource, entry, body)

    def _may_adopt(self, live: Object, entry: AppliedResource, wanted: WantedObject) -> bool:
        """For someone else's object: True to adopt it, False to use it as it is. Else raises `Conflict`."""
        other = ownership.owner_of(live)
        owned_by_other = other is not None and self.applied_works.lists_object(other, entry.key)
        if wanted.adopt and not owned_by_other:
            return True
        if wanted.create_only or group_kind(live) == ("", "Namespace"):
            return False
        if owned_by_other:
            raise Conflict(f"it belongs to work {other}", code="OwnedByAnotherWork")
        raise Conflict("it exists and this work did not make it; the option adopt takes it over", code="AlreadyExists")

    def _body_for(self, wanted: WantedObject, entry: AppliedResource) -> Object:
        body = copy.deepcopy(wanted.manifest)
        metadata = body["metadata"]
        for name, ours in ownership.owner_metadata(self.work, orphan=wanted.orphan).items():
            metadata[name] = (metadata.get(name) or {}) | ours
        metadata.pop("namespace", None)
        if entry.namespace:
            metadata["namespace"] = entry.namespace
        if group_kind(body) == ("", "Secret"):
            _fold_string_data(body)
        return body

    def _write(self, resource: Resource, entry: AppliedResource, body: Object) -> Object:
        applied = self.kube.apply(resource, body, manager=FIELD_MANAGER)
        self.cache.applied[entry.key] = _digest(applied)
        return applied


def _fold_string_data(secret: Object) -> None:
    """Move `stringData` into `data`. Server-side apply does not track its keys, so a removed key would stay."""
    data, texts = secret.get("data") or {}, secret.get("stringData")
    if isinstance(data, dict) and isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values()):
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in secret.pop("stringData").items()}
        secret["data"] = data | encoded


def _keep_live_value(body: Object, live: Object, path: str) -> None:
    pointer = JSONPointer(path, unicode_escape=False)
    with suppress(JSONPatchError, JSONPointerError):  # The manifest does not set the field.
        patch = JSONPatch(unicode_escape=False)
        (patch.replace(pointer, pointer.resolve(live)) if pointer.exists(live) else patch.remove(pointer)).apply(body)


def _digest(live: Object) -> bytes:
    """Hash everything that an apply could change. Status is left out, so a status update causes no apply."""
    metadata = {name: dig(live, "metadata", name) for name in ("uid", "labels", "annotations", "finalizers")}
    return hashlib.sha256(orjson.dumps(live | {"metadata": metadata, "status": None})).digest()
