"""One reconcile of one work: make the cluster match the work's desired state, and return its status.

    1. Read the work's AppliedWork, which lists the objects that it has created.
    2. Record the desired objects there, and then apply them, dependencies first.
    3. Build the status from the live objects.
    4. Remove the listed objects that are no longer desired (`removal.py`), unless they are still needed (`pruning.py`).

Step 2 runs in phases: Namespaces and CRDs, and then the rest. Removing a work is step 4 for all of its objects. A
reconcile does not block on a step that takes time: it sets `waiting`, and the controller runs it again soon.

An object that fails is reported in the status, and the others proceed. Desired state that is older than what the
AppliedWork records comes from a restored registry, and never deletes anything.
"""

import time
from dataclasses import dataclass

import structlog

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import Object, Resource
from claims_agent.kube.install import ensure_namespace
from claims_agent.work import conditions, job_results, ordering, pruning, scaling
from claims_agent.work.applied_work import AppliedResource, AppliedWork, AppliedWorkStore
from claims_agent.work.apply import Applier, ApplyCache
from claims_agent.work.conflicts import FIELD_CONFLICT
from claims_agent.work.discovery import Discovery
from claims_agent.work.impersonation import impersonate_team
from claims_agent.work.removal import Remover
from registry.schema.errors import NotFound, Refusal
from registry.schema.work_manifests import check_team_manifest, dig, group_kind, is_secret
from registry.schema.work_protocol import REMOVING, Finding, ObjectOutcome, Order, Outcome, WantedObject, no, yes

# A webhook may take 30 s to time out. Only the API server's answer names it.
_REQUEST_SECONDS = 40.0
_NEW_KIND_SECONDS = 5.0
_NEW_KIND_POLL_SECONDS = 0.1

log = structlog.get_logger()


@dataclass
class _Item:
    wanted: WantedObject
    entry: AppliedResource
    resource: Resource | None = None
    live: Object | None = None
    problem: Finding | None = None


class WorkReconciler:
    def __init__(
        self,
        context: FeatureContext,
        discovery: Discovery,
        applied_works: AppliedWorkStore,
        desired: Order,
        cache: ApplyCache,
    ) -> None:
        self._context = context
        self._discovery = discovery
        self._applied_works = applied_works
        self._desired = desired
        self._cache = cache
        self._new_kinds_deadline = 0.0
        self.resources: set[Resource] = set()
        """The kinds of the objects that the work has."""
        self.waiting = False
        """Whether a step is under way, such as a removal, so that the work should be reconciled again soon."""

    def reconcile(self) -> Outcome:
        """Return the work's status. Transient API server errors are raised: they say nothing about the work."""
        desired = self._desired
        if desired.problem:
            return conditions.of_work(desired, [], no("OverrideFailed", desired.problem))
        try:
            applied_work = self._applied_works.read(desired.key)
            return self._apply(applied_work) if desired.action == "Apply" else self._remove(applied_work)
        except (KubeError, Refusal) as error:
            return conditions.of_work(desired, [], self._condition_for(error))

    def _applier(self, applied_work: AppliedWork) -> Applier:
        context, desired = self._context, self._desired
        kube = (
            context.kube if desired.privileged else impersonate_team(context.kube, desired.namespace, context.namespace)
        )
        is_new = desired.issued_at > applied_work.issued_at
        return Applier(kube.within(_REQUEST_SECONDS), desired.key, self._applied_works, self._cache, is_new)

    def _remove(self, applied_work: AppliedWork) -> Outcome:
        desired, problem = self._desired, None
        if desired.issued_at < applied_work.issued_at:
            log.warning("ignored a removal that is older than the work", work=desired.key)
        elif applied_work.stored:
            if applied_work.entries:
                entries = list(applied_work.entries.values())
                problem = self._remove_entries(self._applier(applied_work), applied_work, entries)
            (self._applied_works.save if problem else self._applied_works.delete)(applied_work)
        status = conditions.of_work(desired, [], problem)
        if self.waiting:
            return status.replace(degraded=no("AsExpected"))
        return status if problem else status.replace(kept=applied_work.kept)

    def _remove_entries(
        self, applier: Applier, applied_work: AppliedWork, entries: list[AppliedResource]
    ) -> Finding | None:
        remover = Remover(self._context, self._discovery, applier, self._desired, applied_work)
        problem = remover.remove(entries)
        self.resources |= remover.resources
        self.waiting = problem is not None and problem.reason == REMOVING
        return problem

    def _apply(self, applied_work: AppliedWork) -> Outcome:
        desired, applier = self._desired, self._applier(applied_work)
        seen_before = desired.written_at <= applied_work.written_at
        outdated = desired.written_at < applied_work.written_at
        applied_work.issued_at = max(applied_work.issued_at, desired.issued_at)
        applied_work.written_at = max(applied_work.written_at, desired.written_at)
        items = [_Item(wanted, _entry(ordinal, wanted)) for ordinal, wanted in enumerate(desired.objects)]
        workload = next((item for item in items if item.wanted.scaled), None)
        for phase in _phases(items):
            for item in phase:
                self._record(applier, item, applied_work)
            self._applied_works.save(applied_work)
            for item in phase:
                if workload and workload.live:
                    item.wanted = scaling.holding_share(item.wanted, workload.live)
                self._apply_item(applier, item, applied_work, seen_before)
        objects = [self._object_status(item) for item in items]
        # An outdated spec, from a restored registry, lacks objects that were added since. Do not prune those.
        problem, note = (
            (None, _left_by_restore(applied_work, items))
            if outdated
            else self._prune(applier, applied_work, items, objects)
        )
        applied_work.kept.clear()
        self._record_job_results(applied_work, items)
        self._applied_works.save(applied_work)
        scaled = self._cache.health.latest.get(workload.entry.key) if workload else None
        return _with_notes(conditions.of_work(desired, objects, problem, scaled), note)

    def _record_job_results(self, applied_work: AppliedWork, items: list[_Item]) -> None:
        for item in items:
            if item.live and job_results.is_recorded(item.wanted) and item.entry.key not in self._cache.foreign:
                uid, results = item.live["metadata"]["uid"], applied_work.job_results
                if results.get(uid, job_results.UNFINISHED) == job_results.UNFINISHED:
                    results[uid] = job_results.result_of(item.live, self._cache.health.latest[item.entry.key])
                    self.waiting |= results[uid] != job_results.UNFINISHED  # To give it its own time to live.

    def _prune(
        self, applier: Applier, applied_work: AppliedWork, items: list[_Item], objects: list[ObjectOutcome]
    ) -> tuple[Finding | None, str]:
        """Return a failure, if there was one, and a note on what is still there."""

        def read(entry: AppliedResource) -> Object | None:
            resource = self._discovery.find_in_any_version(entry.group, entry.version, entry.kind)
            return applier.kube.get(resource, entry.name, entry.namespace or None) if resource and entry.uid else None

        wanted = [(status, item.live) for status, item in zip(objects, items, strict=True)]
        entries, note = pruning.prunable(_unwanted(applied_work, items), wanted, read)
        problem = self._remove_entries(applier, applied_work, entries)
        return (None, f"removing {problem.message}") if problem and self.waiting else (problem, note)

    def _record(self, applier: Applier, item: _Item, applied_work: AppliedWork) -> None:
        try:
            resource = self._find(item.wanted.manifest)
            if not self._desired.privileged:
                check_team_manifest(item.wanted.manifest, self._desired.namespace, namespaced=resource.namespaced)
            namespace = (item.entry.namespace or self._desired.namespace) if resource.namespaced else ""
            entry = item.entry.replace(resource=resource.plural, namespace=namespace)
            still_foreign = entry.key in self._cache.foreign and applier.kube.get(resource, entry.name, namespace)
        except (KubeError, Refusal) as error:
            item.problem = self._condition_for(error)
            return
        known = applied_work.entries.get(entry.key)
        item.resource, item.entry = resource, entry.replace(uid=known.uid) if known else entry
        if not still_foreign:
            applied_work.entries[entry.key] = item.entry

    def _disown(self, entry: AppliedResource, applied_work: AppliedWork) -> None:
        applied_work.entries.pop(entry.key, None)
        self._cache.foreign.add(entry.key)

    def _find(self, manifest: Object) -> Resource:
        while not (resource := self._discovery.find(manifest["apiVersion"], manifest["kind"])):
            if time.monotonic() >= self._new_kinds_deadline:
                raise NotFound(
                    f"the cluster does not serve {manifest['kind']} in {manifest['apiVersion']}", code="KindNotServed"
                )
            self._context.stop.sleep(_NEW_KIND_POLL_SECONDS)
        return resource

    def _apply_item(self, applier: Applier, item: _Item, applied_work: AppliedWork, seen_before: bool) -> None:
        self._context.stop.check()
        if item.resource is None:
            return
        entry, manifest = item.entry, item.wanted.manifest
        # Do not recreate a Job that its TTL deleted, or it would run again and again.
        ran = seen_before and bool(entry.uid) and dig(manifest, "spec", "ttlSecondsAfterFinished") is not None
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
            item.problem = self._condition_for(error, secret=is_secret(manifest))
            if isinstance(error, Refusal):
                self._disown(entry, applied_work)
            return
        self.resources.add(item.resource)
        if item.live is None and result:
            self._cache.health.remember_end(entry, job_results.failure_of(result))
        if item.live and not applier.owns(item.live, entry):
            self._disown(entry, applied_work)
            return
        self._cache.foreign.discard(entry.key)
        if item.live and item.live["metadata"]["uid"] != entry.uid:
            applied_work.entries[entry.key] = entry.replace(uid=item.live["metadata"]["uid"])
            if entry.kind == "CustomResourceDefinition":
                self._new_kinds_deadline = time.monotonic() + _NEW_KIND_SECONDS

    def _condition_for(self, error: KubeError | Refusal, *, secret: bool = False) -> Finding:
        if isinstance(error, KubeError) and error.transient:
            raise error
        return conditions.of_error(error, privileged=self._desired.privileged, secret=secret)

    def _object_status(self, item: _Item) -> ObjectOutcome:
        status = conditions.of_object(item.entry, item.wanted, item.live, item.problem, self._cache, self._context.kube)
        return status.replace(applied=self._cache.conflicts.noted_in(status.applied, item.entry.key, time.monotonic()))


def _phases(items: list[_Item]) -> list[list[_Item]]:
    """A kind that the work itself defines can be discovered only after its CRD is applied."""
    ordered = sorted(items, key=lambda item: ordering.apply_rank(item.entry))
    definitions = [item for item in ordered if ordering.is_definition(item.entry)]
    return [phase for phase in (definitions, ordered[len(definitions) :]) if phase]


def _left_by_restore(applied_work: AppliedWork, items: list[_Item]) -> str:
    names = ", ".join(f"{each.kind} {each.name}" for each in _unwanted(applied_work, items))
    return names and f"kept from a spec that a restore lost, until the spec next changes: {names}"


def _with_notes(status: Outcome, note: str) -> Outcome:
    """Say in the work's Applied condition what needs attention although nothing failed."""
    if not status.applied.holds:
        return status
    contested = [each for each in status.objects if each.applied.reason == FIELD_CONFLICT]
    notes = [note, *(f"{each.kind} {each.name}: {each.applied.message}" for each in contested)]
    reason = FIELD_CONFLICT if contested else status.applied.reason
    return status.replace(applied=yes(reason, "; ".join(filter(None, notes))))


def _entry(ordinal: int, wanted: WantedObject) -> AppliedResource:
    (group, kind), metadata = group_kind(wanted.manifest), wanted.manifest["metadata"]
    version, namespace = wanted.manifest["apiVersion"].rpartition("/")[2], metadata.get("namespace") or ""
    return AppliedResource(
        ordinal=ordinal, group=group, version=version, kind=kind, namespace=namespace, name=metadata["name"]
    )


def _unwanted(applied_work: AppliedWork, items: list[_Item]) -> list[AppliedResource]:
    """Return the recorded objects to prune. If a desired object's kind was not found, keep it under either scope."""
    wanted = {item.entry.key for item in items}
    wanted |= {item.entry.replace(namespace="").key for item in items if item.resource is None}
    return [entry for key, entry in applied_work.entries.items() if key not in wanted]
