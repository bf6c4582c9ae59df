"""Making one object what a work wants, and letting go of one that it no longer does."""

import base64
import copy
import hashlib
from contextlib import suppress
from dataclasses import dataclass, field

import orjson
from jsonpath import JSONPatch, JSONPatchError, JSONPointer, JSONPointerError

from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.kube.errors import KubeError
from claims_agent.work import ownership
from claims_agent.work.applied_work import AppliedResource, AppliedWorkStore, ObjectKey
from claims_agent.work.deletion_guard import holds_others
from registry.schema.errors import Conflict
from registry.schema.work_manifests import dig, group_kind
from registry.schema.work_protocol import WantedObject

FIELD_MANAGER = "cluster-registry-work"
_RACES_TO_LOSE = 5


@dataclass
class ApplyCache:
    """What visits for one order pass on. Losing it costs only time."""

    applied: dict[ObjectKey, bytes] = field(default_factory=dict)
    """A digest of each object as it was after the last apply."""
    foreign: set[ObjectKey] = field(default_factory=set)
    """Objects that were found to be someone else's."""
    unavailable_since: dict[ObjectKey, float] = field(default_factory=dict)
    faults: dict[ObjectKey, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Applier:
    """Acts for one work, with that work's rights."""

    kube: KubeApi
    work: str
    inventories: AppliedWorkStore
    memory: ApplyCache

    def apply(
        self, resource: Resource, entry: AppliedResource, wanted: WantedObject, *, may_create: bool
    ) -> Object | None:
        """The object as it now is. Raises `Conflict` if it is someone else's and in the way."""
        for _ in range(_RACES_TO_LOSE - 1):
            try:
                return self._apply(resource, entry, wanted, may_create)
            except KubeError as error:
                if error.status != 409:
                    raise
        return self._apply(resource, entry, wanted, may_create)

    def owns(self, found: Object, entry: AppliedResource) -> bool:
        owner = ownership.owner_of(found)
        return owner == self.work or (owner is None and found["metadata"]["uid"] == entry.uid)

    def release(self, resource: Resource, entry: AppliedResource, *, orphan: bool, own_kube: KubeApi) -> None:
        """Delete the object if it is the very one that this work made, and nothing speaks for keeping it."""
        namespace = entry.namespace or None
        found = self.kube.get(resource, entry.name, namespace)
        if found is None or not self.owns(found, entry):
            return
        uid = found["metadata"]["uid"]
        if orphan or entry.uid not in ("", uid) or ownership.is_to_be_orphaned(found) or holds_others(own_kube, found):
            self.kube.patch(resource, entry.name, ownership.UNMARKING, namespace)
        else:
            self.kube.delete(resource, entry.name, namespace, uid=uid)

    def _apply(
        self, resource: Resource, entry: AppliedResource, wanted: WantedObject, may_create: bool
    ) -> Object | None:
        found = self.kube.get(resource, entry.name, entry.namespace or None)
        body = self._marked(wanted, entry)
        if found is None:
            return self._write(resource, entry, body) if may_create else None
        if not self.owns(found, entry) and not self._may_take(found, entry, wanted):
            return found
        if self.memory.applied.get(entry.address) == _digest(found):
            return found
        if wanted.create_only:
            ours = ownership.owner_metadata(self.work, orphan=wanted.orphan)
            ours["annotations"].setdefault(ownership.ORPHAN_ANNOTATION, None)
            found = self.kube.patch(resource, entry.name, {"metadata": ours}, entry.namespace or None)
            self.memory.applied[entry.address] = _digest(found)
            return found
        if wanted.ignore_fields:
            # Left out, a field that only we own would be reset. So it is sent as it is, provided that it still is.
            body["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"]
            for pointer in wanted.ignore_fields:
                _take_over_value(body, found, pointer)
        return self._write(resource, entry, body)

    def _may_take(self, found: Object, entry: AppliedResource, wanted: WantedObject) -> bool:
        """False for an object that serves as it is."""
        other = ownership.owner_of(found)
        claimed = other is not None and self.inventories.claims(other, entry.address)
        if wanted.adopt and not claimed:
            return True
        if wanted.create_only or group_kind(found) == ("", "Namespace"):
            return False
        if claimed:
            raise Conflict(f"it belongs to work {other}", code="OwnedByAnotherWork")
        raise Conflict("it exists and this work did not make it; the option adopt takes it over", code="AlreadyExists")

    def _marked(self, wanted: WantedObject, entry: AppliedResource) -> Object:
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
        self.memory.applied[entry.address] = _digest(applied)
        return applied


def _fold_string_data(secret: Object) -> None:
    """Server-side apply does not own what `stringData` becomes, so a key that was taken out would stay for ever."""
    data, texts = secret.get("data") or {}, secret.get("stringData")
    if isinstance(data, dict) and isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values()):
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in secret.pop("stringData").items()}
        secret["data"] = data | encoded


def _take_over_value(body: Object, found: Object, path: str) -> None:
    pointer = JSONPointer(path, unicode_escape=False)
    with suppress(JSONPatchError, JSONPointerError):  # The manifest does not set the field.
        patch = JSONPatch(unicode_escape=False)
        (patch.replace(pointer, pointer.resolve(found)) if pointer.exists(found) else patch.remove(pointer)).apply(body)


def _digest(found: Object) -> bytes:
    """Of all that an apply could change, so that a change of status alone causes none."""
    metadata = {name: dig(found, "metadata", name) for name in ("uid", "labels", "annotations", "finalizers")}
    return hashlib.sha256(orjson.dumps(found | {"metadata": metadata, "status": None})).digest()
