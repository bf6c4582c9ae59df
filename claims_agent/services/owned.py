"""Caches and writes the objects of one kind that the agent created for imports.

An object without the agent's import label is never changed or deleted.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import Object, Resource, key_of
from claims_agent.kube.informer import Informer
from claims_agent.services.kinds import IMPORT_LABEL
from claims_agent.services.summaries import pack

_KEPT_METADATA = ("name", "namespace", "uid", "generation", "labels", "annotations", "ownerReferences")


class NotOwned(KubeError):
    def __init__(self, resource: Resource, name: str) -> None:
        super().__init__(409, f"a {resource.kind} named {name} exists, and the agent did not make it")

    def __str__(self) -> str:
        return self.message


class CachedObject(NamedTuple):
    service: str
    """As `namespace/name`."""
    document: bytes


def changed_keys(old: Mapping[str, object], new: Mapping[str, object]) -> set[str]:
    differing = {key for key, value in new.items() if (was := old.get(key)) is not value and was != value}
    return differing | (old.keys() - new.keys())


class OwnedObjects:
    """Not thread-safe. It caches its own writes, so that their watch events are not mistaken for drift."""

    def __init__(self, context: FeatureContext, versions: Sequence[Resource], on_change: Callable[[], object]) -> None:
        self.informer = Informer(context.kube, versions, _summarize, on_change, label_selector=IMPORT_LABEL)
        self._context = context
        self._kube = context.kube
        self._cache: dict[str, CachedObject] = {}
        self._keys_of: dict[str, set[str]] = {}

    def refresh(self) -> set[str]:
        """Catch up with the informer, and return the services whose objects have drifted."""
        seen = self.informer.snapshot()
        drifted = set()
        for key in changed_keys(self._cache, seen):
            drifted |= {each.service for each in (self._cache.get(key), seen.get(key)) if each}
            self._store(key, seen.get(key))
        return drifted

    def get(self, namespace: str, name: str) -> Object | None:
        cached = self._cache.get(f"{namespace}/{name}")
        return orjson.loads(cached.document) if cached else None

    def get_or_fetch(self, namespace: str, name: str) -> Object | None:
        """Like `get`, but asks the API server on a cache miss. Raises `NotOwned` if the object is someone else's."""
        if cached := self.get(namespace, name):
            return cached
        live = self._kube.get(self._resource, name, namespace)
        if live and IMPORT_LABEL not in live["metadata"].get("labels", {}):
            raise NotOwned(self._resource, name)
        return live and self._cache_live(live)

    def reference_to(self, live: Object) -> Object:
        """An owner reference to one of these objects."""
        kind = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
        return kind | {"name": live["metadata"]["name"], "uid": live["metadata"]["uid"], "controller": True}

    def put(self, wanted: Object) -> Object:
        """Create the object, or patch it if it differs."""
        namespace, name = wanted["metadata"]["namespace"], wanted["metadata"]["name"]
        live = self.get(namespace, name)
        if live is None:
            self._context.stop.check()
            try:
                kind = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
                return self._cache_live(self._kube.create(self._resource, kind | _without_nulls(wanted)))
            except KubeError as error:
                if error.status != 409 or (live := self.get_or_fetch(namespace, name)) is None:
                    raise
        return self.patch(live, wanted)

    def patch(self, live: Object, changes: Object, *, status: bool = False) -> Object:
        if _is_applied(changes, live):
            return live
        self._context.stop.check()
        metadata = live["metadata"]
        patch = changes | {"metadata": changes.get("metadata", {}) | {"uid": metadata["uid"]}}
        return self._cache_live(
            self._kube.patch(self._resource, metadata["name"], patch, metadata["namespace"], status=status)
        )

    def prune(self, service: str, keep: Collection[str] = ()) -> None:
        """Delete this service's objects, except those named."""
        for key in list(self._keys_of.get(service, ())):
            namespace, name = key.split("/")
            if name not in keep:
                self._context.stop.check()
                uid = orjson.loads(self._cache[key].document)["metadata"]["uid"]
                self._kube.delete(self._resource, name, namespace, uid=uid)
                self._store(key, None)

    @property
    def _resource(self) -> Resource:
        assert self.informer.resource, "the informer has synced"
        return self.informer.resource

    def _cache_live(self, live: Object) -> Object:
        self._store(key_of(live), _summarize(live))
        return live

    def _store(self, key: str, cached: CachedObject | None) -> None:
        if old := self._cache.pop(key, None):
            self._keys_of[old.service].remove(key)
            if not self._keys_of[old.service]:
                del self._keys_of[old.service]
        if cached:
            self._cache[key] = cached
            self._keys_of.setdefault(cached.service, set()).add(key)


def _summarize(live: Object) -> CachedObject | None:
    metadata = live["metadata"]
    if IMPORT_LABEL not in metadata.get("labels", {}):
        return None
    document = {name: value for name, value in live.items() if name not in ("apiVersion", "kind")}
    document["metadata"] = {name: metadata[name] for name in _KEPT_METADATA if name in metadata}
    return CachedObject(f"{metadata['namespace']}/{metadata['labels'][IMPORT_LABEL]}", pack(document))


def _is_applied(patch: Any, live: Any) -> bool:
    """Whether this merge patch would change nothing. The API server may give an empty list back as null."""
    if isinstance(patch, dict):
        return all(_is_applied(value, (live or {}).get(name)) for name, value in patch.items())
    return bool(patch == live or (patch == [] and live is None))


def _without_nulls(patch: Object) -> Object:
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in patch.items()
        if value is not None
    }
