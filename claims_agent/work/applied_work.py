"""Records the objects that each work has created in an AppliedWork, so that they can be pruned after a restart.

An object is recorded before it is created, so a crash in between cannot leak it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files

from pydantic import TypeAdapter

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import Object, Resource
from claims_agent.work.release import Release
from registry.schema.names import RESERVED_PREFIX
from registry.schema.work_manifests import dig
from registry.schema.work_protocol import HeldWork
from registry.schema.works import MAX_KEPT_OBJECTS, Identifier, KeptObject

APPLIED_WORKS = Resource("multicluster.x-k8s.io/v1alpha1", "appliedworks", "AppliedWork", namespaced=False)

_ISSUED_AT = RESERVED_PREFIX + "issued-at"
_WRITTEN_AT = RESERVED_PREFIX + "written-at"
_KEPT = RESERVED_PREFIX + "kept"
_KEPT_OBJECTS = TypeAdapter(list[KeptObject])
_JOB_RESULTS = RESERVED_PREFIX + "job-results"
_RESULTS = TypeAdapter(dict[str, str])
_RELEASE = RESERVED_PREFIX + "release"
_RELEASE_OR_NONE: TypeAdapter[Release | None] = TypeAdapter(Release | None)
_WAVES = RESERVED_PREFIX + "waves"
_WAVES_BY_UID = TypeAdapter(dict[str, int])

ObjectKey = tuple[str, str, str, str]
"""Group, kind, namespace and name. The API version is not part of an object's identity."""


class AppliedResource(Identifier):
    uid: str = ""
    """Empty until the object has been created."""

    @property
    def key(self) -> ObjectKey:
        return self.group, self.kind, self.namespace, self.name


@dataclass
class AppliedWork:
    work: str
    issued_at: float = 0
    written_at: float = 0
    """Both times are those of the newest desired state seen. They detect stale state from a restored registry."""
    entries: dict[ObjectKey, AppliedResource] = field(default_factory=dict)
    stored: Object | None = None
    kept: list[KeptObject] = field(default_factory=list)
    """What the removal that is under way has left on the cluster so far."""
    job_results: dict[str, str] = field(default_factory=dict)
    """By UID. See `job_results.py`."""
    release: Release | None = None
    waves: dict[str, int] = field(default_factory=dict)
    """The objects' sync waves by UID, for a removal, which comes without manifests."""

    def note_kept(self, kind: str, namespace: str, name: str) -> None:
        kept = KeptObject(kind=kind, namespace=namespace, name=name)
        if kept not in self.kept and len(self.kept) < MAX_KEPT_OBJECTS:
            self.kept.append(kept)


class AppliedWorkStore:
    """Reads and writes AppliedWorks, always with the agent's own permissions: a team must not be able to edit one."""

    def __init__(self, context: FeatureContext) -> None:
        self._context = context
        self._kube = context.kube

    def read(self, work: str) -> AppliedWork:
        stored = self._kube.get(APPLIED_WORKS, _name(work))
        annotations = dig(stored, "metadata", "annotations") or {}
        results = _RESULTS.validate_json(annotations.get(_JOB_RESULTS, "{}"))
        entries = map(AppliedResource.model_validate, dig(stored, "status", "appliedResources") or ())
        return AppliedWork(
            work,
            float(annotations.get(_ISSUED_AT, 0)),
            float(annotations.get(_WRITTEN_AT, 0)),
            {entry.key: entry for entry in entries},
            stored,
            job_results=results,
            kept=_KEPT_OBJECTS.validate_json(annotations.get(_KEPT, "[]")),
            release=_RELEASE_OR_NONE.validate_json(annotations.get(_RELEASE, "null")),
            waves=_WAVES_BY_UID.validate_json(annotations.get(_WAVES, "{}")),
        )

    def held(self) -> Iterator[HeldWork]:
        for stored in self._kube.list(APPLIED_WORKS):
            namespace, _, name = stored["metadata"]["name"].partition(".")
            with suppress(KeyError, ValueError):  # Another controller's, since the kind is not ours alone.
                yield HeldWork(namespace=namespace, name=name, issued_at=stored["metadata"]["annotations"][_ISSUED_AT])

    def lists_object(self, work: str, key: ObjectKey) -> bool:
        """Whether this work's AppliedWork lists the object. `work` comes from an annotation, so it may be any text."""
        return work.count("/") == 1 and key in self.read(work).entries

    def save(self, applied_work: AppliedWork) -> None:
        """Writes only what differs."""
        uids = {entry.uid for entry in applied_work.entries.values()}
        results = {uid: result for uid, result in applied_work.job_results.items() if uid in uids}
        waves = {uid: wave for uid, wave in applied_work.waves.items() if wave and uid and uid in uids}
        annotations = {
            _RELEASE: _RELEASE_OR_NONE.dump_json(applied_work.release, exclude_defaults=True).decode(),
            _WAVES: _WAVES_BY_UID.dump_json(waves).decode(),
            _JOB_RESULTS: _RESULTS.dump_json(results).decode(),
            _ISSUED_AT: repr(applied_work.issued_at),
            _WRITTEN_AT: repr(applied_work.written_at),
            _KEPT: _KEPT_OBJECTS.dump_json(applied_work.kept).decode(),
        }
        name = _name(applied_work.work)
        if applied_work.stored is None:
            applied_work.stored = self._create(applied_work.work, annotations)
        elif not annotations.items() <= (dig(applied_work.stored, "metadata", "annotations") or {}).items():
            applied_work.stored = self._kube.patch(APPLIED_WORKS, name, {"metadata": {"annotations": annotations}})
        listed = [entry.model_dump(exclude_defaults=True) for _, entry in sorted(applied_work.entries.items())]
        if listed != (dig(applied_work.stored, "status", "appliedResources") or []):
            change = {"status": {"appliedResources": listed}}
            applied_work.stored = self._kube.patch(APPLIED_WORKS, name, change, status=True)

    def delete(self, applied_work: AppliedWork) -> None:
        self._kube.delete(APPLIED_WORKS, _name(applied_work.work))

    def _create(self, work: str, annotations: dict[str, str]) -> Object:
        namespace, name = work.split("/")
        body = APPLIED_WORKS.new(_name(work), spec={"workNamespace": namespace, "workName": name})
        body["metadata"]["annotations"] = annotations
        try:
            return self._kube.create(APPLIED_WORKS, body)
        except KubeError as error:
            if error.status != 404:
                raise
        if not self._context.ensure_crd(files(__package__) / "appliedworks.yaml"):
            raise KubeError(403, "the cluster lacks the AppliedWork CRD, and the agent may not create it", "Forbidden")
        return self._kube.create(APPLIED_WORKS, body)


def _name(work: str) -> str:
    # Neither a namespace nor a work's name has a dot.
    return work.replace("/", ".")
