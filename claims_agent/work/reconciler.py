"""One reconcile of one work: make the cluster match the work's desired state, and return its status.

    1. Read the work's AppliedWork, which lists the objects that it has created.
    2. Record the desired objects there, apply them, and build their status from what is live (`items.py`).
    3. Remove the listed objects that are no longer desired (`removal.py`), unless they are still needed (`pruning.py`).

A new generation's hooks and sync waves divide 2 into steps, of which each waits for the one before (`steps.py`,
`hooks.py`, `release.py`). Removing a work is 3 for all of its objects. A reconcile does not block on what takes time:
it sets `waiting`, and the controller runs it again soon.

An object that fails is reported in the status, and the others proceed. Desired state that is older than what the
AppliedWork records comes from a restored registry, and never deletes anything.
"""

import structlog

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import Object, Resource
from claims_agent.work import conditions, job_results, ordering, pruning, scaling
from claims_agent.work.applied_work import AppliedResource, AppliedWork, AppliedWorkStore
from claims_agent.work.apply import Applier, ApplyCache
from claims_agent.work.conflicts import FIELD_CONFLICT
from claims_agent.work.discovery import Discovery
from claims_agent.work.health import kinds
from claims_agent.work.health.kinds import Health
from claims_agent.work.hooks import HookRunner
from claims_agent.work.impersonation import impersonate_team
from claims_agent.work.items import Item, ItemApplier, problem_of
from claims_agent.work.release import WAVES, Release, release_for, uninstalled
from claims_agent.work.removal import Remover
from claims_agent.work.steps import awaited_by, steps_of
from registry.schema.errors import Refusal
from registry.schema.work_manifests import pod_template
from registry.schema.work_protocol import REMOVING, Finding, Order, Outcome, no, yes

# A webhook may take 30 s to time out. Only the API server's answer names it.
_REQUEST_SECONDS = 40.0

log = structlog.get_logger()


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
        self.resources: set[Resource] = set()
        """The kinds of the objects that the work has."""
        self.waiting = False
        """Whether a removal or a hook is under way, so that the work should be reconciled again soon."""

    def reconcile(self) -> Outcome:
        """Return the work's status. Transient API server errors are raised: they say nothing about the work."""
        desired = self._desired
        if desired.problem:
            return conditions.of_work(desired, [], no("OverrideFailed", desired.problem))
        try:
            applied_work = self._applied_works.read(desired.key)
            return self._apply(applied_work) if desired.action == "Apply" else self._remove(applied_work)
        except (KubeError, Refusal) as error:
            return conditions.of_work(desired, [], problem_of(error, desired))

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
                if len(applied_work.entries) < len(entries):
                    applied_work.release = uninstalled(applied_work.written_at)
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
        self.waiting |= problem is not None and problem.reason == REMOVING
        return problem

    def _apply(self, applied_work: AppliedWork) -> Outcome:
        desired, applier = self._desired, self._applier(applied_work)
        objects = ItemApplier(self._context, self._discovery, applier, desired, applied_work)
        items = [Item.of(ordinal, wanted, applied_work) for ordinal, wanted in enumerate(desired.objects)]
        ordinary = [item for item in items if item.hook is None]
        workload = next((item for item in ordinary if item.wanted.scaled), None)
        seen_before = desired.written_at <= applied_work.written_at
        outdated = desired.written_at < applied_work.written_at
        release = applied_work.release = release_for(
            desired,
            applied_work.release,
            applied_work.written_at,
            has_objects=any(entry.uid for entry in applied_work.entries.values()),
            takes_over=lambda: len(ordinary) < len(items) and _adopts_workload(objects, ordinary),
        )
        applied_work.issued_at = max(applied_work.issued_at, desired.issued_at)
        applied_work.written_at = max(applied_work.written_at, desired.written_at)
        self._take_steps(objects, release, items, workload, seen_before)

        problem, note = None, ""
        if outdated:  # It comes from a restored registry, and lacks objects that were added since.
            note = _left_by_restore(applied_work, items)
        elif release.has_reached((WAVES, max((item.wave for item in ordinary), default=0))):
            problem, note = self._prune(applier, applied_work, items)
        applied_work.kept.clear()
        applied_work.waves |= {item.entry.uid: item.wave for item in ordinary if item.live}
        self._record_job_results(applied_work, ordinary)
        scaled = self._health_of(objects, workload) if workload else None
        objects.save()
        self.resources |= objects.resources
        statuses = [item.status for item in items if item.status]
        return _with_notes(conditions.of_work(desired, statuses, problem, scaled), note)

    def _take_steps(
        self, objects: ItemApplier, release: Release, items: list[Item], workload: Item | None, seen_before: bool
    ) -> None:
        """Go as far as possible now, and give every item its status."""
        steps, hooks = steps_of(items, release), HookRunner(objects, release)
        if len(steps) <= 1 and not (release.left_running or any(step.runs for step in steps)):
            release.finished |= not seen_before  # Nothing has to wait, so no progress needs to be saved.
        awaited = hooks.end_earlier_run()
        if not (awaited or release.finished):
            _create_definitions(objects, items)
        applied: list[Item] = []
        for step in steps:
            is_due = not release.has_reached(step.position)
            if is_due and not awaited:
                awaited = awaited_by(step, applied)
            if not awaited:
                # An outdated spec has been here before.
                overdue = is_due and release.written_at == release.newest_seen
                _apply_together(objects, step.objects, workload, seen_before=seen_before, overdue=overdue)
                applied += step.objects
                release.reached = step.position if is_due else release.reached
                awaited = hooks.run(step.runs)
                if awaited:
                    _hold([item for item in step.items if item.status is None], awaited)
            else:
                _hold(step.items, awaited)
        if not (awaited or hooks.clean_up([run for step in steps for run in step.runs])):
            release.finished = True
        for item in items:
            if item.status is None:
                hooks.describe_idle(item)
        self.waiting |= hooks.waiting

    def _health_of(self, objects: ItemApplier, workload: Item) -> Health | None:
        if workload.status and conditions.is_pending(workload.status):  # Its old version goes on serving.
            live = objects.grow(workload)
            return kinds.check(live) if live else None
        return self._cache.health.latest.get(workload.entry.key)

    def _record_job_results(self, applied_work: AppliedWork, items: list[Item]) -> None:
        for item in items:
            if item.live and job_results.is_recorded(item.wanted) and item.entry.key not in self._cache.foreign:
                uid, results = item.live["metadata"]["uid"], applied_work.job_results
                if results.get(uid, job_results.UNFINISHED) == job_results.UNFINISHED:
                    results[uid] = job_results.result_of(item.live, self._cache.health.latest[item.entry.key])
                    self.waiting |= results[uid] != job_results.UNFINISHED  # To give it its own time to live.

    def _prune(self, applier: Applier, applied_work: AppliedWork, items: list[Item]) -> tuple[Finding | None, str]:
        """Return a failure, if there was one, and a note on what is still there."""

        def read(entry: AppliedResource) -> Object | None:
            resource = self._discovery.find_in_any_version(entry.group, entry.version, entry.kind)
            return applier.kube.get(resource, entry.name, entry.namespace or None) if resource and entry.uid else None

        wanted = [(item.status, item.live) for item in items if item.status and item.hook is None]
        entries, note = pruning.prunable(_unwanted(applied_work, items), wanted, read)
        problem = self._remove_entries(applier, applied_work, entries)
        return (None, f"removing {problem.message}") if problem and problem.reason == REMOVING else (problem, note)


def _apply_together(
    objects: ItemApplier, items: list[Item], workload: Item | None, *, seen_before: bool, overdue: bool
) -> None:
    for phase in _phases(items):
        for item in phase:
            objects.record(item)
        objects.save()
        for item in phase:
            if workload and workload.live:
                item.wanted = scaling.holding_share(item.wanted, workload.live)
            objects.apply(item, seen_before=seen_before, overdue=overdue)
    for item in items:
        objects.assess(item)


def _hold(items: list[Item], awaited: str) -> None:
    for item in items:
        # A hook that runs both before and after may be the very thing that is waited for.
        if item.status is None or (item.hook and item.status.available.holds):
            item.status = conditions.of_pending(item.entry, awaited)


def _phases(items: list[Item]) -> list[list[Item]]:
    """A kind that the work itself defines can be discovered only after its CRD is applied."""
    ordered = sorted(items, key=lambda item: ordering.apply_rank(item.entry))
    definitions = [item for item in ordered if ordering.is_definition(item.entry)]
    return [phase for phase in (definitions, ordered[len(definitions) :]) if phase]


def _create_definitions(objects: ItemApplier, items: list[Item]) -> None:
    """Hooks and early waves may need the work's Namespaces and CRDs. Those that exist change only in their turn."""
    missing = [
        item
        for item in items
        if item.hook is None and item.wave <= 0 and ordering.is_definition(item.entry) and not item.entry.uid
        if not objects.read(item.entry)
    ]
    _apply_together(objects, missing, None, seen_before=False, overdue=True)


def _adopts_workload(objects: ItemApplier, items: list[Item]) -> bool:
    return any(item.wanted.adopt and pod_template(item.wanted.manifest) and objects.read(item.entry) for item in items)


def _left_by_restore(applied_work: AppliedWork, items: list[Item]) -> str:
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


def _unwanted(applied_work: AppliedWork, items: list[Item]) -> list[AppliedResource]:
    """Return the recorded objects to prune. If a desired object's kind was not found, keep it under either scope."""
    wanted = {item.entry.key for item in items}
    wanted |= {item.entry.replace(namespace="").key for item in items if item.resource is None}
    return [entry for key, entry in applied_work.entries.items() if key not in wanted]
