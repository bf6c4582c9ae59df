"""The volumes in a work's manifests, which a person wants to hear of before the work leaves a cluster."""

from collections.abc import Iterator

import orjson

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import assignment_key, content_key
from registry.delivery.revisions import SpecRevisions
from registry.schema.previews import MAX_LISTED_VOLUMES
from registry.schema.work_manifests import Manifest, dig

_MAX_CACHED = 10_000
_MAX_NAME_LENGTH = 253


class Volumes:
    def __init__(self, indexes: WorkIndexes, revisions: SpecRevisions) -> None:
        self._indexes = indexes
        self._revisions = revisions
        self._cache: dict[str, list[str]] = {}
        """By the random start of a sealed spec. A drain asks again and again, and a spec may have megabytes."""

    def of(self, work: str, cluster: str) -> list[str]:
        """Those of the spec that the cluster was given."""
        assignment = self._indexes.assignments.get(assignment_key(work, cluster))
        content = self._indexes.contents.get(content_key(work, assignment.generation)) if assignment else None
        if content is None:
            return []
        key = content.sealed[:32]
        if key not in self._cache:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            manifests = orjson.loads(self._revisions.spec(work, content))["manifests"]
            names = [name[:_MAX_NAME_LENGTH] for manifest in manifests for name in _volumes_in(manifest)]
            more = len(names) - MAX_LISTED_VOLUMES
            self._cache[key] = names[:MAX_LISTED_VOLUMES] + ([f"+{more}"] if more > 0 else [])
        return self._cache[key]


def _volumes_in(manifest: Manifest) -> Iterator[str]:
    name = manifest["metadata"]["name"]
    if manifest["kind"] in ("PersistentVolumeClaim", "PersistentVolume"):
        yield name
    elif isinstance(templates := dig(manifest, "spec", "volumeClaimTemplates"), list):
        # A StatefulSet makes one claim for each template and pod.
        yield from (f"{dig(template, 'metadata', 'name')}-{name}-*" for template in templates)
