"""Removes objects of a work, a step at a time (`ordering.py`), and says what the next step is waiting for.

It never blocks: the work is reconciled again until nothing is left. The AppliedWork lists an object until it is gone.

An object is deleted only if it is the one that the work created, by UID. One that must stay only loses the ownership
metadata. If it stays for the sake of its data, it is marked, so that the work takes it back when it returns.
"""

import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import PODS, Object, Resource
from claims_agent.work import conditions, ownership
from claims_agent.work.applied_work import AppliedResource, AppliedWork
from claims_agent.work.apply import Applier
from claims_agent.work.deletion_guard import holds_others
from claims_agent.work.discovery import Discovery
from claims_agent.work.ordering import removal_steps
from claims_agent.work.volumes import CLAIMS, ClaimKeeper, holds_data
from registry.schema.base import and_more
from registry.schema.work_manifests import dig, pod_template
from registry.schema.work_protocol import REMOVING, Finding, Order, no

# How long the garbage collector gets to start deleting a deleted workload's pods.
_COLLECTION_SECONDS = 2.0
# A pod that is this late in stopping is on a node that does not answer.
_POD_OVERDUE = timedelta(seconds=30)
# A Namespace was empty when it was deleted. If nothing is found to hold it in this time, only its name is left.
_NAMESPACE_SECONDS = 15.0
_DETACHING = (
    "its volumes are being detached from it, so that they stay; "
    "if this lasts, its operator attaches them again, and must be told to retain them"
)


class Remover:
    def __init__(
        self, context: FeatureContext, discovery: Discovery, applier: Applier, desired: Order, applied_work: AppliedWork
    ) -> None:
        self._context = context
        self._discovery = discovery
        self._applier = applier
        self._kube = applier.kube
        self._desired = desired
        self._applied_work = applied_work
        self._claims = ClaimKeeper(applier.kube, discovery)
        self.resources: set[Resource] = set()
        """The kinds of the objects that are being waited for."""

    def remove(self, entries: Iterable[AppliedResource]) -> Finding | None:
        """Go as far as possible now. Returns None when all are gone, and else the failure, or what holds them."""
        for step in removal_steps(entries, self._applied_work.waves):
            if holds := [hold for entry in step if (hold := self._try(entry))]:
                first = min(holds, key=lambda hold: hold.reason == REMOVING)
                return no(first.reason, first.message + and_more(len(holds)))
        return None

    def _try(self, entry: AppliedResource) -> Finding | None:
        self._context.stop.check()
        try:
            resource = self._discovery.find_in_any_version(entry.group, entry.version, entry.kind)
            if resource and (hold := self._remove(resource, entry)):
                self.resources.add(resource)
                return no(REMOVING, f"{entry.kind} {entry.name}: {hold}")
        except KubeError as error:
            if error.transient:
                raise
            # Two failures are ignored. Orphaning must succeed even if the work has lost its permissions, and a
            # forbidden object with no UID was never created.
            if self._desired.action != "Orphan" and (entry.uid or error.status != 403):
                cause = conditions.of_error(error, privileged=self._desired.privileged, secret=entry.kind == "Secret")
                return no("RemovalFailed", f"{entry.kind} {entry.name}: {cause.message}")
        del self._applied_work.entries[entry.key]
        return None

    def _remove(self, resource: Resource, entry: AppliedResource) -> str | None:
        namespace = entry.namespace or None
        live = self._kube.get(resource, entry.name, namespace)
        if live is None or not self._applier.owns(live, entry):
            return self._stopping_pod(entry)
        uid = live["metadata"]["uid"]
        if self._desired.action == "Orphan" or entry.uid not in ("", uid) or ownership.is_to_be_orphaned(live):
            self._kube.patch(resource, entry.name, ownership.disown_patch(), namespace)
            return None
        if not live["metadata"].get("deletionTimestamp"):
            if self._must_stay(entry, live):
                self._kube.patch(resource, entry.name, ownership.disown_patch(kept_by=self._desired.key), namespace)
                self._applied_work.note_kept(entry.kind, entry.namespace, entry.name)
                return None
            if self._desired.keep_data:
                for claim in self._claims.claims_of(live):
                    self._applied_work.note_kept(CLAIMS.kind, claim["metadata"]["namespace"], claim["metadata"]["name"])
                if not self._claims.detach(live):
                    return _DETACHING
            self._kube.delete(resource, entry.name, namespace, uid=uid)
            self._applier.cache.deleted[entry.key] = time.monotonic(), _pod_selector(live)
            live = self._kube.get(resource, entry.name, namespace)
        if live is None or live["metadata"]["uid"] != uid:
            return self._stopping_pod(entry)
        return self._what_holds(entry, live)

    def _must_stay(self, entry: AppliedResource, live: Object) -> bool:
        return (
            ownership.has_keep_policy(live)
            or (self._desired.keep_data and holds_data(entry))
            or holds_others(self._context.kube, live)
        )

    def _what_holds(self, entry: AppliedResource, live: Object) -> str | None:
        if finalizers := live["metadata"].get("finalizers"):
            return f"waiting for the finalizer {', '.join(finalizers)}"
        if entry.kind == "Namespace":
            reported = dig(live, "status", "conditions") or ()
            if causes := [each.get("message", each["type"]) for each in reported if each["status"] == "True"]:
                return "; ".join(causes)
            deleted_at, _ = self._applier.cache.deleted.setdefault(entry.key, (time.monotonic(), ""))
            if time.monotonic() - deleted_at > _NAMESPACE_SECONDS:
                return None
        return "it is terminating"

    def _stopping_pod(self, entry: AppliedResource) -> str | None:
        """A deleted workload's pods need its ServiceAccount, permissions and configuration until they have stopped."""
        deleted_at, selector = self._applier.cache.deleted.get(entry.key, (0.0, ""))
        if not selector:
            return None
        try:
            pods = [pod["metadata"] for pod in self._kube.list(PODS, entry.namespace, labelSelector=selector)]
        except KubeError as error:
            if error.status != 403:
                raise
            return None
        for pod in pods:
            if due := pod.get("deletionTimestamp"):
                stopping = datetime.now(UTC) < datetime.fromisoformat(due) + _POD_OVERDUE
            else:
                stopping = time.monotonic() - deleted_at < _COLLECTION_SECONDS
            if stopping:
                return f"waiting for its pod {pod['name']} to stop"
        return None


def _pod_selector(live: Object) -> str:
    labels = dig(live, "spec", "selector", "matchLabels") if pod_template(live) else None
    return ",".join(f"{key}={value}" for key, value in labels.items()) if isinstance(labels, dict) else ""
