"""Finds out why an object is not available, from its pods and events, as a person would with `kubectl describe`.

It reads with the agent's own permissions, and only in the object's namespace. A read that fails, for lack of a
permission or any other cause, only makes the answer less detailed.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from claims_agent.errors import KubeError
from claims_agent.kube.api import PAGE_SIZE, KubeApi, Object, Resource
from claims_agent.work.health import kinds, problems, ready_when
from claims_agent.work.health.kinds import Health
from claims_agent.work.health.pods import PresentPods
from claims_agent.work.health.problems import Problem
from claims_agent.work.health.status import condition, count, created_at, explain, seconds
from registry.schema.base import and_more
from registry.schema.work_feedback import ReadyWhen
from registry.schema.work_manifests import dig, group_kind

_EVENTS = Resource("v1", "events", "Event")
_STORAGE_CLASSES = Resource("storage.k8s.io/v1", "storageclasses", "StorageClass", namespaced=False)
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_FIRST_STATUS_SECONDS = 10


@dataclass
class Survey:
    """What the pods of a workload's present version show."""

    active: int = 0
    ready: int = 0
    unschedulable: int = 0
    """With those that were refused, and so do not exist."""
    problem: Problem | None = None
    """The one that becomes a failure first."""
    affected: int = 0
    """How many pods have a problem."""
    just_started: bool = False
    unexplained: Object | None = None
    """A pod that is not ready, and whose status does not say why."""

    def add(self, problem: Problem) -> None:
        self.affected += 1
        if self.problem is None or problem.failing_at < self.problem.failing_at:
            self.problem = problem


@dataclass(frozen=True)
class Inspector:
    kube: KubeApi
    now: float
    """In seconds since the epoch."""

    def inspect(self, live: Object, *, was_available: bool = False, rule: ReadyWhen | None = None) -> Health:
        """The pods of an object that was available and still is are not read, so a healthy work costs no lists."""
        health = kinds.check(live)
        if dig(live, "metadata", "deletionTimestamp") or not kinds.is_observed(live):
            return health
        if rule and (health := ready_when.judged(health, live, rule)).available:
            return health
        if health.finished:
            return health
        if group_kind(live) == ("", "PersistentVolumeClaim") and not rule:
            return health if health.available or health.failure else self._unbound_claim(live, health)
        if health.available and self._awaits_first_status(live):
            return Health(False, "its controller has not reported on it yet")
        uncounted = kinds.has_uncounted_replicas(live)
        if health.available and was_available and not uncounted:
            return health
        pods = PresentPods(self.kube, live)
        try:
            survey = self.survey(live, pods)
        except KubeError:
            return health
        if uncounted and pods.selector and health.available:
            health = replace(kinds.of_replicas(health.wanted, survey.ready), wanted=health.wanted, ready=survey.ready)
        if health.available and not survey.just_started:
            return health
        return self._with_cause(live, health, survey, certain=pods.knows_version)

    def survey(self, live: Object, pods: PresentPods) -> Survey:
        """Raises `KubeError` if the pods cannot be listed and nothing else is known."""
        survey = Survey()
        try:
            self._count(survey, pods, keep_failed=live["kind"] in ("Job", "Pod"))
        except KubeError:
            if not condition(live, "ReplicaFailure"):
                raise
        if refusal := self._refusal(live, pods, survey):
            survey.add(refusal)
        if survey.unexplained and (not survey.problem or survey.problem.failing_at == math.inf):
            problem = problems.of_events(survey.unexplained, self._events(survey.unexplained))
            if problem:
                survey.add(problem)
        return survey

    def _count(self, survey: Survey, pods: Iterable[Object], *, keep_failed: bool) -> None:
        for pod in pods:
            phase = dig(pod, "status", "phase")
            # An evicted pod stays listed long after it was replaced.
            if phase == "Succeeded" or (phase == "Failed" and not keep_failed):
                continue
            ready = bool(condition(pod, "Ready"))
            survey.active += phase != "Failed"
            survey.ready += ready
            survey.just_started |= problems.started_just_now(pod, self.now)
            if problem := problems.of_pod(pod, self.now):
                survey.add(problem)
                survey.unschedulable += problem.reason == "Unschedulable"
            elif not ready and phase != "Failed":
                survey.unexplained = survey.unexplained or pod

    def _refusal(self, live: Object, pods: PresentPods, survey: Survey) -> Problem | None:
        """Why the controller cannot create pods. Adds those that are missing to the survey's count."""
        owner = pods.replica_set or live
        missing = max(0, _pods_wanted(owner) - survey.active)
        if failure := condition(owner, "ReplicaFailure"):
            survey.unschedulable += missing
            return problems.of_refusal(failure, failure.get("lastTransitionTime"))
        # Other kinds say it only in events, which outlive their cause. A pod that is starting shows that it is over.
        if missing and pods.selector and not pods.replica_set and survey.ready + survey.unschedulable == survey.active:
            refusal = problems.of_creation_events(self._events(live))
            survey.unschedulable += missing if refusal else 0
            return refusal
        return None

    def _with_cause(self, live: Object, health: Health, survey: Survey, *, certain: bool) -> Health:
        if health.available and not survey.problem:
            return replace(health, available=False, message=f"{health.message}, but only just started")
        health = replace(health, available=False, unschedulable=min(survey.unschedulable, health.wanted))
        if not (problem := survey.problem):
            return health
        cause = f"{problem}{and_more(survey.affected)}"
        # A Job's backoffLimit says how often its container may fail.
        retried = live["kind"] == "Job" and problem.reason == "CrashLoopBackOff"
        failing_at = problem.failing_at if certain and not retried else math.inf
        failure = f"{health.failure}; {cause}" if health.failure else cause if self.now >= failing_at else None
        return replace(health, message=f"{health.message}; {cause}", failure=failure, cause=cause)

    def _unbound_claim(self, live: Object, health: Health) -> Health:
        if self._waits_for_consumer(live):
            return Health(True, "it is bound when a pod first uses it")
        events = self._events(live)
        return replace(health, message=f"{health.message}; {explain(events[-1])}") if events else health

    def _waits_for_consumer(self, claim: Object) -> bool:
        annotations, name = claim["metadata"].get("annotations") or {}, dig(claim, "spec", "storageClassName")
        if not name or _SELECTED_NODE in annotations or dig(claim, "spec", "volumeName"):
            return False
        try:
            return bool(dig(self.kube.get(_STORAGE_CLASSES, name), "volumeBindingMode") == "WaitForFirstConsumer")
        except KubeError:
            # A class that binds at once would have asked its provisioner by now.
            return _PROVISIONER not in annotations

    def _awaits_first_status(self, live: Object) -> bool:
        """Whether this is a new custom resource that a controller should report on. Not all do, so it is brief."""
        # Built-in kinds have a status from the start, or none at all. Every custom resource has a generation.
        is_custom = "." in group_kind(live)[0] and "generation" in live["metadata"]
        if "status" in live or not is_custom or self.now - created_at(live) >= _FIRST_STATUS_SECONDS:
            return False
        with suppress(KubeError):
            served = self.kube.request("GET", f"/apis/{live['apiVersion']}")["resources"]
            return any(each["kind"] == live["kind"] and each["name"].endswith("/status") for each in served)
        return False

    def _events(self, about: Object) -> list[Object]:
        """Oldest first."""
        metadata = about["metadata"]
        with suppress(KubeError):
            found = self.kube.list(
                _EVENTS, metadata["namespace"], fieldSelector=f"involvedObject.uid={metadata['uid']}"
            )
            return sorted(islice(found, PAGE_SIZE), key=_event_order)
        return []


def _pods_wanted(live: Object) -> int:
    if group_kind(live) == ("apps", "DaemonSet"):
        return count(live, "status", "desiredNumberScheduled")
    if group_kind(live) == ("batch", "Job"):
        return 0 if condition(live, "Failed") or dig(live, "spec", "suspend") else 1
    return count(live, "spec", "replicas")


def _event_order(event: Object) -> tuple[float, str]:
    # Times have whole seconds. A name ends with the time of the first occurrence in nanoseconds, which breaks ties.
    return seconds(event.get("lastTimestamp") or event.get("eventTime")), event["metadata"]["name"]
