"""What an object's own status says about its health. No I/O.

The rules follow the conventions of kstatus (kubernetes-sigs/cli-utils). They ask more where kstatus accepts something
that does not run: a Job needs a ready pod, and a custom kind needs its replicas. They ask less of what is idle on
purpose, which would otherwise hold up a rollout for ever.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from claims_agent.kube.api import Object
from claims_agent.work.health.status import condition, count, entries, explain, number
from registry.schema.work_manifests import dig, group_kind


@dataclass(frozen=True)
class Health:
    available: bool
    message: str = ""
    failure: str | None = None
    """Set if the object is degraded: the reason why waiting will not make it available."""
    finished: bool = False
    """It has run to its end, and succeeded."""
    wanted: int = 0
    ready: int = 0
    unschedulable: int = 0
    """Replicas that no node can take, or that the cluster refuses to admit."""
    cause: str = ""
    """The worst problem of its pods, which the message also names."""


def check(live: Object) -> Health:
    if dig(live, "metadata", "deletionTimestamp"):
        health = Health(False, "it is being deleted")
    elif not is_observed(live):
        health = Health(False, "its controller has not seen the latest change")
    else:
        health = _CHECKS.get(group_kind(live), _by_convention)(live)
    wanted, ready = count(live, "spec", "replicas"), _ready_replicas(live)
    return replace(health, wanted=wanted, ready=wanted if ready is None and health.available else ready or 0)


def is_observed(live: Object) -> bool:
    """Whether the status describes the present spec, as far as the kind says."""
    kind = group_kind(live)
    if kind == ("", "Pod") or _is_idle(live):
        return True
    if kind in _ALWAYS_OBSERVED:
        seen: list[object] = [count(live, "status", "observedGeneration")]
    else:
        summaries = [_summary_condition(live), condition(live, "Stalled")]
        seen = [dig(each, "observedGeneration") for each in (live.get("status"), *summaries)]
    # Argo Rollouts writes the generation as a string.
    numbers = [int(each) if isinstance(each, str) and each.isdecimal() and len(each) < 10 else each for each in seen]
    return not any(type(each) is int and each < count(live, "metadata", "generation") for each in numbers)


def counts_ready_replicas(live: Object) -> bool:
    return group_kind(live) in _CHECKS or _ready_replicas(live) is not None


def has_uncounted_replicas(live: Object) -> bool:
    """Whether this is a custom kind with replicas, whose status says neither how many are ready nor that all are."""
    return (
        not counts_ready_replicas(live)
        and count(live, "spec", "replicas") > 0
        and not _is_idle(live)
        and _summary_condition(live) is None
    )


def of_replicas(wanted: int, ready: int, updated: bool = True, failure: str | None = None) -> Health:
    message = f"{ready} of {wanted} ready{'' if updated else ', and not all are up to date'}"
    return Health(True, message) if ready >= wanted and updated else Health(False, message, failure)


def _is_idle(live: Object) -> bool:
    """Whether it is suspended. Its controller then need not update the status."""
    return dig(live, "spec", "suspend") is True


def _ready_replicas(live: Object) -> int | None:
    counts = (number(live, "status", field) for field in ("readyReplicas", "availableReplicas"))
    return next((each for each in counts if each is not None), None)


def _summary_condition(live: Object) -> Object | None:
    return condition(live, "Ready", None) or condition(live, "Available", None)


def _why(live: Object, type_: str, status: str = "True") -> str | None:
    found = condition(live, type_, status)
    return explain(found) if found else None


def _past_deadline(live: Object) -> str | None:
    found = condition(live, "Progressing", "False")
    return explain(found) if found and found.get("reason") == "ProgressDeadlineExceeded" else None


def _by_convention(live: Object) -> Health:
    wanted, summary = number(live, "spec", "replicas"), _summary_condition(live)
    if _is_idle(live):
        return Health(True, "it is suspended")
    if failure := _why(live, "Stalled") or _past_deadline(live):
        return Health(False, failure, failure)
    if reconciling := _why(live, "Reconciling"):
        return Health(False, reconciling)
    if wanted == 0:
        return of_replicas(0, count(live, "status", "readyReplicas"))
    ready = _ready_replicas(live)
    if summary and str(summary.get("status")) != "True":
        counted = f"{ready or 0} of {wanted} ready; " if wanted else ""
        said = f"{summary['type']} is {summary.get('status')}: {explain(summary | {'type': ''})}"
        return Health(False, counted + said.removesuffix(": "))
    if wanted is None:
        return Health(True)
    if ready is None:
        # A count of zero is often left out, so only a sign of life from the controller stands in for a missing one.
        existing = number(live, "status", "replicas")
        signs = dig(live, "status") if isinstance(live.get("status"), dict) else {}
        alive = summary or signs.keys() - {"observedGeneration", "selector", "conditions"}
        ready = existing if existing is not None else wanted if alive else 0
    updated = number(live, "status", "updatedReplicas")
    return of_replicas(wanted, ready, updated is None or updated >= wanted)


def _deployment(live: Object) -> Health:
    wanted, updated = count(live, "spec", "replicas"), count(live, "status", "updatedReplicas")
    # While old pods remain, the available ones may all be old. A paused Deployment keeps them on purpose.
    replaced = updated >= max(wanted, count(live, "status", "replicas")) or dig(live, "spec", "paused") is True
    return of_replicas(wanted, count(live, "status", "availableReplicas"), replaced, _why(live, "Progressing", "False"))


def _stateful_set(live: Object) -> Health:
    wanted = count(live, "spec", "replicas")
    held_back = count(live, "spec", "updateStrategy", "rollingUpdate", "partition")
    updated = _updates_on_delete(live) or count(live, "status", "updatedReplicas") >= wanted - held_back
    ready = "availableReplicas" if count(live, "spec", "minReadySeconds") else "readyReplicas"
    return of_replicas(wanted, count(live, "status", ready), updated)


def _daemon_set(live: Object) -> Health:
    wanted = count(live, "status", "desiredNumberScheduled")
    updated = _updates_on_delete(live) or count(live, "status", "updatedNumberScheduled") >= wanted
    return of_replicas(wanted, count(live, "status", "numberAvailable"), updated)


def _replica_set(live: Object) -> Health:
    ready = "availableReplicas" if count(live, "spec", "minReadySeconds") else "readyReplicas"
    return of_replicas(count(live, "spec", "replicas"), count(live, "status", ready))


def _updates_on_delete(live: Object) -> bool:
    return bool(dig(live, "spec", "updateStrategy", "type") == "OnDelete")


def _job(live: Object) -> Health:
    # FailureTarget and SuccessCriteriaMet give the result while the last pods are still ending.
    if failure := _why(live, "Failed") or _why(live, "FailureTarget"):
        return Health(False, "it failed", failure)
    if condition(live, "Complete") or condition(live, "SuccessCriteriaMet"):
        return Health(True, "it is complete", finished=True)
    if _is_idle(live):
        return Health(True, "it is suspended")
    ready = count(live, "status", "ready")
    return Health(ready > 0, f"{ready} running, {count(live, 'status', 'succeeded')} succeeded")


def _pod(live: Object) -> Health:
    phase = dig(live, "status", "phase") or "Pending"
    if phase == "Failed":
        return Health(False, phase, dig(live, "status", "reason") or phase)
    return Health(phase == "Succeeded" or bool(condition(live, "Ready")), phase, finished=phase == "Succeeded")


def _claim(live: Object) -> Health:
    phase = dig(live, "status", "phase") or "Pending"
    return Health(phase == "Bound", phase, "its volume is lost" if phase == "Lost" else None)


def _service(live: Object) -> Health:
    # It serves inside the cluster at once, and a cluster with no load balancer controller never gives it an address.
    lacks_address = dig(live, "spec", "type") == "LoadBalancer" and not entries(
        live, "status", "loadBalancer", "ingress"
    )
    return Health(True, "its load balancer has no address yet" if lacks_address else "")


def _definition(live: Object) -> Health:
    if failure := _why(live, "NamesAccepted", "False"):
        return Health(False, failure, failure)
    return Health(True) if condition(live, "Established") else Health(False, "it is not established yet")


_ALWAYS_OBSERVED: dict[tuple[str, str], Callable[[Object], Health]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
}
"""Kinds whose controller always sets `observedGeneration`, so that its absence means that it has not run yet."""
_CHECKS = _ALWAYS_OBSERVED | {
    ("batch", "Job"): _job,
    ("", "Pod"): _pod,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
}
