"""Health checks and status feedback for applied objects. A kind with no check here is available once it exists."""

from collections.abc import Callable
from dataclasses import dataclass

from claims_agent.kube.api import Object
from registry.schema.work_manifests import dig, group_kind

_STUCK_CONTAINERS = {
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
}


@dataclass(frozen=True)
class Health:
    available: bool
    message: str = ""
    fault: str | None = None
    """Set if the object is degraded: the reason why waiting will not make it available."""
    finished: bool = False
    """It has run to its end, and succeeded."""
    wanted: int = 0
    ready: int = 0
    unschedulable: int = 0
    """Replicas that no node can take, or that the cluster refuses to admit."""


def check(live: Object) -> Health:
    if dig(live, "metadata", "deletionTimestamp"):
        return Health(False, "it is being deleted")
    checker = _CHECKS.get(group_kind(live))
    return checker(live) if checker else Health(True)


def count(live: Object, *keys: str) -> int:
    value = dig(live, *keys)
    return value if type(value) is int and 0 <= value < 2**31 else 0


def _condition(live: Object, type_: str, status: str = "True") -> str | None:
    """Return the condition's reason and message, or None if the object does not have it with this status."""
    for condition in dig(live, "status", "conditions") or ():
        if (condition["type"], condition["status"]) == (type_, status):
            return ": ".join(filter(None, (condition.get("reason"), condition.get("message")))) or type_
    return None


def _rolled_out(live: Object, wanted: int, ready: int, updated: bool, fault: str | None = None) -> Health:
    if count(live, "status", "observedGeneration") < count(live, "metadata", "generation"):
        return Health(False, "its controller has not seen the latest change")
    if ready >= wanted and updated:
        return Health(True, f"{ready} of {wanted} ready")
    return Health(False, f"{ready} of {wanted} ready{'' if updated else ', and not all are up to date'}", fault)


def _deployment(live: Object) -> Health:
    wanted, updated = count(live, "spec", "replicas"), count(live, "status", "updatedReplicas")
    # While old pods remain, the available ones may all be old.
    replaced = updated >= max(wanted, count(live, "status", "replicas"))
    fault = _condition(live, "Progressing", "False") or _condition(live, "ReplicaFailure")
    return _rolled_out(live, wanted, count(live, "status", "availableReplicas"), replaced, fault)


def _stateful_set(live: Object) -> Health:
    wanted = count(live, "spec", "replicas")
    held_back = count(live, "spec", "updateStrategy", "rollingUpdate", "partition")
    updated = _updates_on_delete(live) or count(live, "status", "updatedReplicas") >= wanted - held_back
    return _rolled_out(live, wanted, count(live, "status", "readyReplicas"), updated)


def _daemon_set(live: Object) -> Health:
    wanted = count(live, "status", "desiredNumberScheduled")
    updated = _updates_on_delete(live) or count(live, "status", "updatedNumberScheduled") >= wanted
    return _rolled_out(live, wanted, count(live, "status", "numberAvailable"), updated)


def _replica_set(live: Object) -> Health:
    wanted, ready = count(live, "spec", "replicas"), count(live, "status", "readyReplicas")
    return _rolled_out(live, wanted, ready, True, _condition(live, "ReplicaFailure"))


def _updates_on_delete(live: Object) -> bool:
    return bool(dig(live, "spec", "updateStrategy", "type") == "OnDelete")


def _job(live: Object) -> Health:
    if fault := _condition(live, "Failed"):
        return Health(False, "it failed", fault)
    if _condition(live, "Complete"):
        return Health(True, "it is complete")
    ready = count(live, "status", "ready")
    return Health(ready > 0, f"{ready} running, {count(live, 'status', 'succeeded')} succeeded")


def _pod(live: Object) -> Health:
    status = live.get("status") or {}
    phase = status.get("phase", "Pending")
    if phase == "Succeeded" or _condition(live, "Ready"):
        return Health(True, phase)
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    stuck = min({dig(each, "state", "waiting", "reason") for each in containers} & _STUCK_CONTAINERS, default=None)
    return Health(False, phase, status.get("reason", phase) if phase == "Failed" else stuck)


def _definition(live: Object) -> Health:
    return Health(bool(_condition(live, "Established")), fault=_condition(live, "NamesAccepted", "False"))


_CHECKS: dict[tuple[str, str], Callable[[Object], Health]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
    ("batch", "Job"): _job,
    ("", "Pod"): _pod,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
}
