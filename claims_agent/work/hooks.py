"""Runs a release's hooks as Helm does: one at a time, each made anew, and a Job or Pod until it has ended.

It never blocks: the work is reconciled again while a hook runs. A hook's object carries the id of its run, so an agent
that stopped just after creating it finds it again. Its result is saved before anything deletes the object.

An object that cannot be created is tried again. A hook that ran and failed stays failed for that generation.
"""

import hashlib
import time
from contextlib import suppress

from claims_agent import metrics
from claims_agent.errors import KubeError
from claims_agent.kube.api import Object
from claims_agent.work import conditions, job_results, ordering, ownership
from claims_agent.work.health import kinds
from claims_agent.work.health.status import created_at, entries
from claims_agent.work.items import Item, ItemApplier
from claims_agent.work.release import Release
from claims_agent.work.steps import HookRun
from claims_agent.work.volumes import holds_data
from registry.schema.errors import Conflict
from registry.schema.work_hooks import BEFORE_CREATION, FAILED, HOOK_FAILED, SUCCEEDED
from registry.schema.work_manifests import dig
from registry.schema.work_protocol import as_text, no

# How long Helm waits for a hook by default. Until then it lets no other upgrade begin.
_PATIENCE_SECONDS = 300
_NOT_REPLACED = "the hook did not run, as the agent was 0.1.0 then; it runs with the next change of spec"
_RUN_TO_AN_END = (("batch", "Job"), ("", "Pod"))


class HookRunner:
    def __init__(self, items: ItemApplier, release: Release) -> None:
        self._items = items
        self._applier = items.applier
        self._cache = items.applier.cache
        self._release = release
        self.waiting = False
        """Whether a hook is running, or the object of its last run is being deleted."""

    def end_earlier_run(self) -> str | None:
        """Let a hook that an earlier generation started finish, or else delete it. Returns what to wait for."""
        key = self._release.left_running
        entry = self._items.applied_work.entries.get(key) if key else None
        live = self._items.read(entry) if entry and (entry.group, entry.kind) in _RUN_TO_AN_END else None
        if entry and live and self._applier.owns(live, entry):
            health = kinds.check(live)
            if not (health.finished or health.failure):
                if health.available and time.time() - created_at(live) < _PATIENCE_SECONDS:
                    self.waiting = True
                    return f"the hook {entry.kind} {entry.name} of an earlier generation to end"
                self._items.delete(entry, live)
        self._release.left_running = None
        return None

    def run(self, runs: list[HookRun]) -> str | None:
        """Take the hooks of one step as far as they go now. Returns what the rest of the work must wait for."""
        release = self._release
        for number, run in enumerate(runs):
            item, run_id = run.item, _id_of(run)
            name = f"the {run.phase} hook {item.entry.kind} {item.entry.name}"
            if not (release.finished or run_id in release.succeeded or run_id in release.failed):
                self._advance(run)
            if run_id in release.succeeded:
                self._describe(item, f"the {run.phase} hook succeeded")
            elif run_id in release.failed:
                self._delete([run], FAILED)
                self._delete([each for each in runs[:number] if not each.hook.is_argo], SUCCEEDED)
                item.problem = no(HOOK_FAILED, f"the {run.phase} hook failed: {release.failed[run_id]}")
                self._items.assess(item)
                return f"{name}, which failed"
            elif not release.finished:
                return name
        # Argo CD deletes its hooks only when the whole sync has ended.
        return self.clean_up([run for run in runs if not run.hook.is_argo])

    def clean_up(self, runs: list[HookRun]) -> str | None:
        """Delete the hooks that ask for it once they have succeeded. Returns what could not be deleted."""
        item = None if self._release.finished else self._delete(runs, SUCCEEDED)
        return f"the hook {item.entry.kind} {item.entry.name} to be deleted" if item else None

    def describe_idle(self, item: Item) -> None:
        """Give a status to a hook that this release does not run."""
        assert item.hook
        inherited = self._release.inherited and item.hook.is_for_delivery and item.entry.uid
        if inherited and (live := self._items.read(item.entry)):
            item.live = live
            if item.is_job and item.hook.is_for_upgrades and _images(live) != _images(item.wanted.manifest):
                item.problem = no(HOOK_FAILED, _NOT_REPLACED)
            self._items.assess(item)
        else:
            self._describe(item, f"a hook for {', '.join(sorted(item.hook.phases))}, which is not run now")

    def _describe(self, item: Item, message: str) -> None:
        live = self._items.read(item.entry) if item.wanted.feedback and item.entry.uid else None
        item.status = conditions.of_ended_hook(item.entry, item.wanted, live, message)

    def _advance(self, run: HookRun) -> None:
        item, release = run.item, self._release
        self._items.record(item)
        item.live = None
        if item.resource is None:
            self._items.assess(item)
            return
        self._items.resources.add(item.resource)
        entry, mark = item.entry, f"{release.issued_at}/{_id_of(run)}"
        try:
            live = self._applier.kube.get(item.resource, entry.name, entry.namespace or None)
            if live and self._applier.owns(live, entry) and _mark_of(live) == mark:
                item.live = live
                self._items.set_uid(item, live["metadata"]["uid"])
            elif release.running == entry.key and live:  # A create-only hook that existed has no mark.
                item.live = live
            elif release.running == entry.key:
                self._end(run, job_results.VANISHED)
                return
            elif live and (obstacle := self._make_way(run, live)):
                item.status, self.waiting = conditions.of_pending(entry, obstacle), True
                return
            else:
                self._create(item, mark)
        except KubeError as error:
            self._items.fail(item, error)
        self._observe(run)

    def _make_way(self, run: HookRun, live: Object) -> str | None:
        """Delete what an earlier run left. Returns what to wait for, if it is not gone."""
        item, ours = run.item, False
        with suppress(Conflict):  # Applying the object reports it.
            ours = self._applier.owns(live, item.entry) or self._applier.may_adopt(live, item.entry, item.wanted)
        # A Job or Pod cannot run again in place, so it is replaced whatever its policy says.
        replaced = BEFORE_CREATION in run.hook.delete_policies or _runs_to_an_end(item)
        if not ours or item.wanted.create_only:
            return None
        if not live["metadata"].get("deletionTimestamp"):
            if not replaced or _must_stay(item, live):
                return None
            self._items.delete(item.entry, live)
        if left := self._items.read(item.entry):
            finalizers = ", ".join(left["metadata"].get("finalizers") or ())
            return "its last run to be deleted" + (finalizers and f", which the finalizer {finalizers} holds")
        return None

    def _create(self, item: Item, mark: str) -> None:
        wanted = item.wanted
        metadata = wanted.manifest["metadata"]
        annotations = metadata["annotations"] | {ownership.HOOK_RUN_ANNOTATION: mark}
        item.wanted = wanted.replace(manifest=wanted.manifest | {"metadata": metadata | {"annotations": annotations}})
        self._items.set_uid(item, "")  # Until it is known, so that a removal does not take the object for another's.
        self._items.save()
        self._items.apply(item, overdue=True)
        item.wanted = wanted

    def _observe(self, run: HookRun) -> None:
        item, key = run.item, run.item.entry.key
        status = self._items.assess(item)
        if item.problem or item.live is None:
            return
        health, own = self._cache.health.latest[key], kinds.check(item.live)
        if health.cause:
            self._cache.hook_causes[key] = health.cause
        is_done = own.finished or not _runs_to_an_end(item)
        if health.available if item.wanted.ready_when else is_done:
            self._end(run, None)
        elif own.failure:
            # A Job that restarts its containers deletes its pods when it fails, and the cause with them.
            earlier_cause = "" if health.cause else self._cache.hook_causes.get(key, "")
            self._end(run, "; ".join(filter(None, (health.failure or own.failure, earlier_cause))))
        else:
            unfinished = no("NotAvailable", f"the {run.phase} hook has not finished: {health.message}")
            item.status, self._release.running, self.waiting = status.replace(available=unfinished), key, True

    def _end(self, run: HookRun, failure: str | None) -> None:
        item, release = run.item, self._release
        if failure:
            release.failed[_id_of(run)] = as_text(failure)
        else:
            release.succeeded.append(_id_of(run))
        release.running = None
        self._cache.health.forget(item.entry)
        self._cache.hook_causes.pop(item.entry.key, None)
        self._items.save()
        metrics.HOOKS.labels("failed" if failure else "succeeded").inc()
        if item.live and item.resource and job_results.is_recorded(item.wanted):
            with suppress(KubeError):  # It is then kept for a day.
                own_ttl = job_results.own_ttl_patch(item.wanted)
                self._applier.kube.patch(item.resource, item.entry.name, own_ttl, item.entry.namespace)

    def _delete(self, runs: list[HookRun], policy: str) -> Item | None:
        """Last first. Returns the item that could not be deleted, if any."""
        for run in reversed(runs):
            item = run.item
            if policy not in run.hook.delete_policies or _id_of(run) in self._release.deleted:
                continue
            try:
                live = self._items.read(item.entry)
                if live and self._applier.owns(live, item.entry) and not _must_stay(item, live):
                    self._items.delete(item.entry, live)
            except KubeError as error:
                self._items.fail(item, error)
                self._items.assess(item)
                return item
            self._release.deleted.append(_id_of(run))
        return None


def _id_of(run: HookRun) -> str:
    """Short, since all of a work's must fit in one annotation."""
    entry, namespace = run.item.entry, run.item.wanted.manifest["metadata"].get("namespace")
    return hashlib.sha256(f"{run.phase}/{entry.group}/{entry.kind}/{namespace}/{entry.name}".encode()).hexdigest()[:16]


def _mark_of(live: Object) -> object:
    return dig(live, "metadata", "annotations", ownership.HOOK_RUN_ANNOTATION)


def _images(job: Object) -> list[object]:
    return [each.get("image") for each in entries(job, "spec", "template", "spec", "containers")]


def _runs_to_an_end(item: Item) -> bool:
    return (item.entry.group, item.entry.kind) in _RUN_TO_AN_END


def _must_stay(item: Item, live: Object) -> bool:
    """Whether deleting it could lose data. Helm spares only CRDs."""
    kept = ownership.has_keep_policy(live) and not _runs_to_an_end(item)
    return kept or ordering.is_definition(item.entry) or holds_data(item.entry)
