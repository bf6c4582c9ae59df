"""What keeps a pod from running, in the words of `kubectl describe`, and when that counts as a failure. No I/O.

A problem is named at once. It is a failure only when it has outlasted its grace period, since a failure halts a rollout
and many problems pass by themselves. The periods run from the cluster's own timestamps, so a restart of the agent does
not reset them.

Viewers can read these texts, so they never hold what a container wrote: its termination message or a probe's output.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from claims_agent.kube.api import Object
from claims_agent.work.health.status import condition, count, created_at, entries, explain, seconds
from registry.schema.work_manifests import dig

REFUSAL_GRACE_SECONDS = 15
"""A new namespace's ServiceAccount and quota take a moment to be set up."""
_SCHEDULING_GRACE_SECONDS = 300
"""Enough for an autoscaler to add a node."""
_GRACE_OF_WAITING = {
    "CrashLoopBackOff": 0,
    "InvalidImageName": 0,
    "ErrImageNeverPull": 0,
    # The kubelet's second pull comes after 10 s.
    "ErrImagePull": 15,
    "ImagePullBackOff": 15,
    # An operator may be about to create the missing Secret or ConfigMap.
    "CreateContainerConfigError": 30,
    "CreateContainerError": 30,
    "RunContainerError": 30,
}
_STARTING = (None, "ContainerCreating", "PodInitializing")
_GRACE_OF_EVENTS = {
    "FailedMount": 120,
    "FailedAttachVolume": 300,
    "FailedCreatePodSandBox": 120,
    "Unhealthy": math.inf,  # A slow start fails its probes too.
}
_CRASH_LOOP_RESTARTS = 2
_START_SECONDS = 5
_RESTART_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Problem:
    reason: str
    subject: str = ""
    """Such as `pod web-1, container app`."""
    detail: str = ""
    failing_at: float = math.inf
    """When it becomes a failure, in seconds since the epoch."""
    exit: str = ""
    """How the container last ended."""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.subject, self.reason, self.exit, self.detail)))


class Exit(NamedTuple):
    code: int
    reason: str
    message: str
    """What the container wrote as its termination message, which may be confidential."""


def of_pod(pod: Object, now: float) -> Problem | None:
    """The worst problem that the pod's own status shows."""
    subject = f"pod {pod['metadata']['name']}"
    if unscheduled := condition(pod, "PodScheduled", "False"):
        reason = unscheduled.get("reason", "Unschedulable")
        grace = math.inf if reason == "SchedulingGated" else _SCHEDULING_GRACE_SECONDS
        return Problem(reason, subject, unscheduled.get("message", ""), created_at(pod) + grace)
    found = [
        problem
        for role, status in _containers(pod)
        if (problem := _of_container(pod, f"{subject}, {role} {status.get('name')}", status, now))
    ]
    if dig(pod, "status", "phase") == "Failed":
        # Whether a failed pod is a failure is for its controller to say, which may run another.
        if reason := dig(pod, "status", "reason"):
            return Problem(reason, subject, dig(pod, "status", "message") or "")
        return next((Problem(each.reason, each.subject, each.detail, exit=each.exit) for each in found), None)
    return min(found, key=lambda each: each.failing_at, default=None)


def of_events(pod: Object, events: list[Object]) -> Problem | None:
    """For a pod that is not ready though its status shows no problem. `events` are its own, oldest first."""
    subject, states = f"pod {pod['metadata']['name']}", _containers(pod)
    unready = [(role, each) for role, each in states if _state(each, "running") is not None and not each.get("ready")]
    # Volumes and the sandbox come before any container, so their warnings are over once one has started.
    started = any(_state(each, "waiting") is None for _, each in states)
    for event in reversed(events):
        reason, message = event.get("reason"), event.get("message", "")
        if reason in _GRACE_OF_EVENTS and (bool(unready) if reason == "Unhealthy" else not started):
            if reason == "Unhealthy" and _has_exec_probe(pod):
                message = message.partition(":")[0]
            return Problem(reason, subject, message, _starting_since(pod) + _GRACE_OF_EVENTS[reason])
    if unready:
        role, status = unready[0]
        detail = "it is still running" if role == "init container" else "it is running, but is not ready yet"
        return Problem("NotReady", f"{subject}, {role} {status.get('name')}", detail)
    if (ready := condition(pod, "Ready", "False")) and ready.get("reason") == "ReadinessGatesNotReady":
        return Problem(ready["reason"], subject, ready.get("message", ""))
    return None


def started_just_now(pod: Object, now: float) -> bool:
    """Whether it is too early to trust that the pod is ready. With no readiness probe, it is ready until it crashes."""
    probed = {each["name"] for each in entries(pod, "spec", "containers") if each.get("readinessProbe")}
    for status in entries(pod, "status", "containerStatuses"):
        # The workload's count of ready pods lags, so it may still include a container that has just ended.
        ended_at = seconds(dig(_last_end(status), "finishedAt"))
        if _restarted_just_now(status, now) or now - ended_at < _RESTART_SECONDS:
            return True
        if status.get("name") not in probed and _uptime(status, now) < _START_SECONDS:
            return True
    return False


def last_exit(pod: Object) -> Exit | None:
    """How the first container that failed ended. Sidecars come last, since they are killed when the others end."""
    statuses = [status for _, status in _containers(pod)]
    sidecars = {each["name"] for each in entries(pod, "spec", "initContainers") if each.get("restartPolicy")}
    for status in sorted(statuses, key=lambda each: each.get("name") in sidecars):
        if (ended := _last_end(status)) and ended.get("exitCode"):
            return Exit(ended["exitCode"], ended.get("reason", ""), ended.get("message", ""))
    return None


def _containers(pod: Object) -> list[tuple[str, Object]]:
    fields = {"init container": "initContainerStatuses", "container": "containerStatuses"}
    return [(role, status) for role, field in fields.items() for status in entries(pod, "status", field)]


def _state(status: Object, name: str) -> Object | None:
    state: Object | None = dig(status, "state", name)
    return state


def _last_end(status: Object) -> Object | None:
    ended: Object | None = _state(status, "terminated") or dig(status, "lastState", "terminated")
    return ended


def _uptime(status: Object, now: float) -> float:
    """Very long for a container that is not running."""
    return now - seconds(dig(status, "state", "running", "startedAt"))


def _restarted_just_now(status: Object, now: float) -> bool:
    return count(status, "restartCount") > 0 and _uptime(status, now) < _RESTART_SECONDS


def _of_container(pod: Object, subject: str, status: Object, now: float) -> Problem | None:
    waiting, ended = _state(status, "waiting") or {}, _last_end(status) or {}
    reason = waiting.get("reason")
    if reason not in (*_STARTING, "CrashLoopBackOff"):
        failing_at = _starting_since(pod) + _GRACE_OF_WAITING.get(reason or "", math.inf)
        return Problem(str(reason), subject, waiting.get("message", ""), failing_at)
    # Exiting with 0 is how an init container or a Job's container should end, but not one that has to keep running.
    must_run = dig(pod, "spec", "restartPolicy") == "Always" and status in entries(pod, "status", "containerStatuses")
    crashed = _state(status, "terminated") is not None and (ended.get("exitCode") or must_run)
    if not (reason == "CrashLoopBackOff" or crashed or _restarted_just_now(status, now)):
        return None
    cause = ended.get("reason", "Error")
    code = f"exit code {ended['exitCode']}" if "exitCode" in ended else ""
    # Only then is the message the runtime's and not the container's own.
    detail = ended.get("message", "") if cause in ("StartError", "ContainerCannotRun") else ""
    # The kubelet says CrashLoopBackOff for only a part of each round, so the restarts count too.
    if reason == "CrashLoopBackOff" or count(status, "restartCount") >= _CRASH_LOOP_RESTARTS:
        how = code if cause in ("Error", "Completed") else f"{cause}, {code}"
        return Problem("CrashLoopBackOff", subject, detail, failing_at=0, exit=how)
    return Problem(cause, subject, detail, exit=code)


def _starting_since(pod: Object) -> float:
    """When the pod began its present step, so that the wait for a node or for init containers does not count."""
    steps = (condition(pod, type_) or {} for type_ in ("PodScheduled", "Initialized"))
    return max(created_at(pod), *(seconds(step.get("lastTransitionTime")) for step in steps))


def _has_exec_probe(pod: Object) -> bool:
    containers = entries(pod, "spec", "initContainers") + entries(pod, "spec", "containers")
    return any(
        dig(each, f"{kind}Probe", "exec") for each in containers for kind in ("readiness", "liveness", "startup")
    )


def of_refusal(found: Object, since: object) -> Problem:
    """From a condition or an event that says that a controller cannot create pods: quota, admission or permissions."""
    return Problem(explain(found), failing_at=seconds(since) + REFUSAL_GRACE_SECONDS)


def of_creation_events(events: list[Object]) -> Problem | None:
    """From a workload's events, oldest first. Each attempt has its own, so the time runs from the first refusal."""
    refusals: list[Object] = []
    for event in events:
        if event.get("reason") == "SuccessfulCreate":
            refusals.clear()
        elif event.get("reason") == "FailedCreate":
            refusals.append(event)
    return of_refusal(refusals[-1], refusals[0].get("firstTimestamp")) if refusals else None
