"""The desired objects of a work during one reconcile, and what is done with each: find its kind, record it, apply it.

A failure becomes that item's `problem`, and the others proceed. Transient API server errors are raised.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from claims_agent import metrics
from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import Object, Resource
from claims_agent.kube.install import ensure_namespace
from claims_agent.work import conditions, job_results, scaling
from claims_agent.work.applied_work import AppliedResource, AppliedWork
from claims_agent.work.apply import Applier
from claims_agent.work.discovery import Discovery
from registry.schema.errors import NotFound, Refusal
from registry.schema.work_hooks import Hook, hook_of, wave_of
from registry.schema.work_manifests import check_team_manifest, dig, group_kind, is_secret
from registry.schema.work_protocol import COMPLETE, Finding, ObjectOutcome, Order, WantedObject

_NEW_KIND_SECONDS = 5.0
_NEW_KIND_POLL_SECONDS = 0.1


@dataclass
class Item:
    wanted: WantedObject
    entry: AppliedResource
    hook: Hook | None
    wave: int
    resource: Resource | None = None
    live: Object | None = None
    problem: Finding | None = None
    status: ObjectOutcome | None = None

    @classmethod
    def of(cls, ordinal: int, wanted: WantedObject, applied_work: AppliedWork) -> Self:
        manifest = wanted.manifest
        (group, kind), metadata = group_kind(manifest), manifest["metadata"]
        version, namespace = manifest["apiVersion"].rpartition("/")[2], metadata.get("namespace") or ""
        entry = AppliedResource(
            ordinal=ordinal, group=group, version=version, kind=kind, namespace=namespace, name=metadata["name"]
        )
        entries = applied_work.entries
        if known := entries.get(entry.key) or entries.get(entry.replace(namespace="").key):
            entry = entry.replace(resource=known.resource, namespace=known.namespace, uid=known.uid)
        return cls(wanted, entry, hook_of(manifest), wave_of(manifest))

    @property
    def is_job(self) -> bool:
        return (self.entry.group, self.entry.kind) == ("batch", "Job")

    @property
    def is_complete(self) -> bool:
        return self.status is not None and self.status.available.reason == COMPLETE


def problem_of(error: KubeError | Refusal, desired: Order, *, secret: bool = False) -> Finding:
    """Raises a transient error again, since it says nothing about the work."""
    if isinstance(error, KubeError) and error.transient:
        raise error
    problem = conditions.of_error(error, privileged=desired.privileged, secret=secret)
    metrics.APPLY_ERRORS.labels(problem.reason).inc()
    return problem


class ItemApplier:
    def __init__(
        self, context: FeatureContext, discovery: Discovery, applier: Applier, desired: Order, applied_work: AppliedWork
    ) -> None:
        self._context = context
        self._discovery = discovery
        self._desired = desired
        self._cache = applier.cache
        self._new_kinds_deadline = 0.0
        self.applier = applier
        self.applied_work = applied_work
        self.resources: set[Resource] = set()
        """The kinds of the objects to watch."""

    def save(self) -> None:
        self.applier.applied_works.save(self.applied_work)

    def read(self, entry: AppliedResource) -> Object | None:
        """For an object that is only looked at. One that the work may not read counts as missing."""
        try:
            resource = self._resource_of(entry)
            if resource is None:
                return None
            self.resources.add(resource)
            return self.applier.kube.get(resource, entry.name, entry.namespace if resource.namespaced else None)
        except KubeError as error:
            if error.status != 403:
                raise
            return None

    def delete(self, entry: AppliedResource, live: Object) -> None:
        if resource := self._resource_of(entry):
            self.applier.kube.delete(resource, entry.name, entry.namespace or None, uid=live["metadata"]["uid"])

    def grow(self, item: Item) -> Object | None:
        """Give a workload that waits for its step a share that has grown, and return it as it is."""
        entry = item.entry
        live = self.read(entry) if entry.uid else None
        patch = scaling.growth_patch(live, item.wanted.share) if live and self.applier.owns(live, entry) else None
        if patch and not item.wanted.create_only and (resource := self._resource_of(entry)):
            with suppress(KubeError):  # The next reconcile tries again.
                return self.applier.kube.patch(resource, entry.name, patch, entry.namespace or None)
        return live

    def record(self, item: Item) -> None:
        """List the object in the AppliedWork, which must be saved before the object is applied."""
        try:
            resource = self._find(item.wanted.manifest)
            if not self._desired.privileged:
                check_team_manifest(item.wanted.manifest, self._desired.namespace, namespaced=resource.namespaced)
            named = item.wanted.manifest["metadata"].get("namespace")
            namespace = (named or self._desired.namespace) if resource.namespaced else ""
            entry = item.entry.replace(resource=resource.plural, namespace=namespace)
            still_foreign = entry.key in self._cache.foreign and self.applier.kube.get(resource, entry.name, namespace)
        except (KubeError, Refusal) as error:
            self.fail(item, error)
            return
        known = self.applied_work.entries.get(entry.key)
        item.resource, item.entry, item.problem = resource, entry.replace(uid=known.uid if known else ""), None
        if not still_foreign:
            self.applied_work.entries[entry.key] = item.entry

    def apply(self, item: Item, *, seen_before: bool = False, overdue: bool = False) -> None:
        """`seen_before` is about the generation. `overdue` says that the object has had to wait for it until now."""
        self._context.stop.check()
        if item.resource is None:
            return
        applier = replace(self.applier, is_new=True) if overdue else self.applier
        entry, manifest, applied_work = item.entry, item.wanted.manifest, self.applied_work
        # Do not recreate a Job that its TTL deleted, or it would run again and again.
        has_ttl = dig(manifest, "spec", "ttlSecondsAfterFinished") is not None
        ran = seen_before and not overdue and bool(entry.uid) and has_ttl
        result = applied_work.job_results.get(entry.uid)
        # Without `ran`, the Job may be created anew, and the result is that of the one before.
        if job_results.is_recorded(item.wanted) and (not ran or result in (None, job_results.UNFINISHED)):
            item.wanted = job_results.holding_ttl(item.wanted)
        try:
            try:
                item.live = applier.apply(item.resource, entry, item.wanted, may_create=not ran)
            except KubeError as error:
                if not (error.status == 404 and self._desired.privileged and entry.namespace):
                    raise
                ensure_namespace(applier.kube, entry.namespace)
                item.live = applier.apply(item.resource, entry, item.wanted, may_create=not ran)
        except (KubeError, Refusal) as error:
            self.fail(item, error)
            if isinstance(error, Refusal):
                self._disown(entry)
            return
        self.resources.add(item.resource)
        if item.live is None and result:
            self._cache.health.remember_end(entry, job_results.failure_of(result))
        if item.live and not applier.owns(item.live, entry):
            self._disown(entry)
            return
        self._cache.foreign.discard(entry.key)
        if item.live and item.live["metadata"]["uid"] != entry.uid:
            self.set_uid(item, item.live["metadata"]["uid"])
            if entry.kind == "CustomResourceDefinition":
                self._new_kinds_deadline = time.monotonic() + _NEW_KIND_SECONDS

    def set_uid(self, item: Item, uid: str) -> None:
        item.entry = self.applied_work.entries[item.entry.key] = item.entry.replace(uid=uid)

    def fail(self, item: Item, error: KubeError | Refusal) -> None:
        item.problem = problem_of(error, self._desired, secret=is_secret(item.wanted.manifest))

    def assess(self, item: Item) -> ObjectOutcome:
        """Set the item's status, from its problem or its live state."""
        status = conditions.of_object(item.entry, item.wanted, item.live, item.problem, self._cache, self._context.kube)
        applied = self._cache.conflicts.noted_in(status.applied, item.entry.key, time.monotonic())
        item.status = status.replace(applied=applied)
        return item.status

    def _disown(self, entry: AppliedResource) -> None:
        self.applied_work.entries.pop(entry.key, None)
        self._cache.foreign.add(entry.key)

    def _resource_of(self, entry: AppliedResource) -> Resource | None:
        return self._discovery.find_in_any_version(entry.group, entry.version, entry.kind)

    def _find(self, manifest: Object) -> Resource:
        while not (resource := self._discovery.find(manifest["apiVersion"], manifest["kind"])):
            if time.monotonic() >= self._new_kinds_deadline:
                raise NotFound(
                    f"the cluster does not serve {manifest['kind']} in {manifest['apiVersion']}", code="KindNotServed"
                )
            self._context.stop.sleep(_NEW_KIND_POLL_SECONDS)
        return resource
