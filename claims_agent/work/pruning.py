"""Decides which objects that a new spec lacks may be removed now. What runs stays until it is replaced."""

from collections.abc import Callable, Sequence

from claims_agent.kube.api import Object
from claims_agent.work.applied_work import AppliedResource
from claims_agent.work.health.kinds import check
from claims_agent.work.ordering import is_custom
from registry.schema.base import and_more
from registry.schema.work_manifests import dig
from registry.schema.work_protocol import ObjectOutcome

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Rollout")
_USED_BY_PODS = ("ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim")


def prunable(
    unwanted: Sequence[AppliedResource],
    wanted: Sequence[tuple[ObjectOutcome, Object | None]],
    read: Callable[[AppliedResource], Object | None],
) -> tuple[list[AppliedResource], str]:
    """Return what may go, and a message about the rest. `wanted` has the status and live state of the new spec."""
    held: dict[AppliedResource, ObjectOutcome] = {}
    pending = [
        (status, live) for status, live in wanted if _is_workload(status.kind, live) and not status.available.holds
    ]
    candidates = (entry for entry in unwanted if entry.kind in _WORKLOADS or is_custom(entry.group))
    if pending and (running := next((entry for entry in candidates if _has_ready_pods(read(entry))), None)):
        held = dict.fromkeys([running, *unwanted], pending[0][0])
    # The pods of a workload's previous version may still use what the new one does not.
    updating = [status for status, live in pending if live is None or _has_ready_pods(live)]
    failed = [status for status, _ in wanted if not status.applied.holds]
    for entry in unwanted:
        # A replacement has the same kind, or the same name if it is the kind that was mistyped.
        causes = [status for status in failed if entry.kind == status.kind or entry.name == status.name]
        if causes := causes + (updating if entry.kind in _USED_BY_PODS else []):
            held.setdefault(entry, causes[0])
    message = ""
    if held:
        first, cause = next(iter(held.items()))
        until = f"until {cause.kind} {cause.name} is available"
        message = f"{first.kind} {first.name}{and_more(len(held))} left the spec, but stays {until}"
    return [entry for entry in unwanted if entry not in held], message


def _is_workload(kind: str, live: Object | None) -> bool:
    return kind in _WORKLOADS or type(dig(live, "spec", "replicas")) is int


def _has_ready_pods(live: Object | None) -> bool:
    return bool(
        live and (dig(live, "status", "numberReady") or dig(live, "status", "readyReplicas") or check(live).ready)
    )
