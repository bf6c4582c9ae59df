"""Encrypts and reads the generations of a work's spec. They are immutable, so renderings go in an LRU cache."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable

import orjson
from pydantic import TypeAdapter

from registry.core import Core
from registry.delivery.cluster_values import fill_in
from registry.delivery.records import AssignmentRecord, ContentRecord, Scope
from registry.delivery.redaction import redact
from registry.delivery.rendering import Source, variables_of
from registry.delivery.sealing import seal_text, unseal_text, work_context
from registry.fleet.records import ClusterRecord
from registry.schema.errors import Refusal
from registry.schema.limits import KIB, MIB
from registry.schema.selectors import matches, requirements_of
from registry.schema.work_protocol import MAX_MESSAGE_LENGTH, WantedObject
from registry.schema.works import WorkSpec

_CACHE_BYTES = 64 * MIB
_INLINE_BYTES = 4 * KIB
_OBJECTS = TypeAdapter(list[WantedObject])
_TEXT = TypeAdapter(str)


def scopes_of(spec: WorkSpec) -> tuple[Scope, ...]:
    """The overrides' cluster selectors, stored unencrypted so that planning never has to decrypt a spec."""
    return tuple(
        Scope(
            selector=",".join(map(str, requirements_of(override.label_selector))),
            clusters=None if override.clusters is None else frozenset(override.clusters),
            variables=tuple(sorted(variables_of(override))) if spec.substitute else (),
        )
        for override in spec.overrides
    )


def overrides_for(scopes: tuple[Scope, ...], cluster: ClusterRecord) -> tuple[int, ...]:
    """The indexes of the overrides that apply to this cluster."""
    if not scopes:
        return ()
    labels = cluster.all_labels
    return tuple(
        number
        for number, scope in enumerate(scopes)
        if (scope.clusters is None or cluster.name in scope.clusters)
        and matches(requirements_of(scope.selector), labels)
    )


def _filled(shared: bytes, content: ContentRecord, assignment: AssignmentRecord) -> bytes:
    objects = orjson.loads(shared.removeprefix(b'"objects":'))
    manifests = [each["manifest"] for each in objects]
    try:
        fill_in(manifests, content, assignment.overrides, assignment.values, assignment.cluster)
    except Refusal as refusal:
        return _problem(refusal)
    return b'"objects":' + orjson.dumps(objects)


def _problem(refusal: Refusal) -> bytes:
    return b'"problem":' + _TEXT.dump_json(refusal.detail[:MAX_MESSAGE_LENGTH])


class SpecRevisions:
    def __init__(self, core: Core) -> None:
        self._sealer = core.sealer
        self._cache: OrderedDict[Hashable, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._rendering = asyncio.Lock()

    def seal(self, work: str, spec: bytes) -> str:
        return seal_text(self._sealer, spec, work_context(work))

    def spec(self, work: str, content: ContentRecord) -> bytes:
        return unseal_text(self._sealer, content.sealed, work_context(work))

    def redacted_spec(self, work: str, content: ContentRecord) -> bytes:
        key = work, content.sealed[:32]
        return self._cached(key) or self._store(key, redact(self.spec(work, content), work.partition("/")[0]))

    async def rendered(
        self, work: str, content: ContentRecord, assignment: AssignmentRecord, skipped: frozenset[int]
    ) -> bytes:
        """A JSON fragment for the agent: `"objects":[...]` less those skipped, or `"problem":"..."` if that fails."""
        shared = await self._shared_rendering(work, content, assignment, skipped)
        if not content.substitute or not shared.startswith(b'"objects"'):
            return shared
        if len(shared) <= _INLINE_BYTES:
            return _filled(shared, content, assignment)
        async with self._rendering:
            return await asyncio.to_thread(_filled, shared, content, assignment)

    async def _shared_rendering(
        self, work: str, content: ContentRecord, assignment: AssignmentRecord, skipped: frozenset[int]
    ) -> bytes:
        """Without the cluster's own values, which would make one cache entry for each cluster."""
        # The ciphertext starts with a random nonce, which stays unique even if a restore reuses a generation.
        key = work, content.sealed[:32], assignment.replicas, assignment.overrides, skipped
        if known := self._cached(key):
            return known
        if len(content.sealed) <= _INLINE_BYTES and not assignment.overrides:
            return self._store(key, self._render(work, content, assignment, skipped))
        async with self._rendering:
            return self._cached(key) or self._store(
                key, await asyncio.to_thread(self._render, work, content, assignment, skipped)
            )

    def _render(
        self, work: str, content: ContentRecord, assignment: AssignmentRecord, skipped: frozenset[int]
    ) -> bytes:
        namespace, name = work.split("/")
        source = Source(namespace, name, WorkSpec.model_validate_json(self.spec(work, content)), content.privileged)
        try:
            objects = enumerate(source.render(assignment.replicas, assignment.overrides))
            return b'"objects":' + _OBJECTS.dump_json([each for ordinal, each in objects if ordinal not in skipped])
        except Refusal as refusal:
            return _problem(refusal)

    def _cached(self, key: Hashable) -> bytes | None:
        if key in self._cache:
            self._cache.move_to_end(key)
        return self._cache.get(key)

    def _store(self, key: Hashable, made: bytes) -> bytes:
        self._cached_bytes += len(made) - len(self._cache.get(key, b""))
        self._cache[key] = made
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1])
        return made
