"""Builds the conditions of a work and its objects (Applied, Available, Degraded), with the Work API's reasons."""

from typing import Any, Literal

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object
from claims_agent.work.applied_work import AppliedResource
from claims_agent.work.apply import ApplyCache
from claims_agent.work.feedback import feedback
from claims_agent.work.health.kinds import Health
from registry.schema.base import and_more
from registry.schema.errors import Refusal
from registry.schema.work_feedback import FeedbackValue
from registry.schema.work_manifests import is_secret
from registry.schema.work_protocol import (
    COMPLETE,
    PENDING,
    Finding,
    Findings,
    ObjectOutcome,
    Order,
    Outcome,
    WantedObject,
    as_text,
    no,
    yes,
)

_IMMUTABLE_WORDS = ("immutable", "Forbidden: updates to ", "may not change", "may not be changed", "cannot change")
_AS_EXPECTED = no("AsExpected")
_NOT_APPLIED = Finding(status="Unknown", reason="NotApplied")
_APPLIED = yes("AppliedManifestComplete")
_LEFT_ALONE = yes(_APPLIED.reason, "this work did not make it, so it is used as it is; the option adopt takes it over")


def of_object(
    entry: AppliedResource,
    wanted: WantedObject,
    live: Object | None,
    problem: Finding | None,
    cache: ApplyCache,
    agent_kube: KubeApi,
) -> ObjectOutcome:
    identifier = _identifier(entry)
    if problem:
        cache.health.forget(entry)
        return ObjectOutcome(**identifier, applied=problem, available=_NOT_APPLIED, degraded=yes(problem.reason))
    health = cache.health.assess(agent_kube, entry, live, wanted.ready_when)
    reason = COMPLETE if health.finished else "Available"
    return ObjectOutcome(
        **identifier,
        applied=_LEFT_ALONE if entry.key in cache.foreign else _APPLIED,
        available=yes(reason, health.message) if health.available else no("NotAvailable", health.message),
        degraded=yes("Failing", health.failure) if health.failure else _AS_EXPECTED,
        feedback=_feedback(wanted, live),
    )


def of_pending(entry: AppliedResource, awaited: str) -> ObjectOutcome:
    """For an object whose turn has not come."""
    applied = Finding(status="Unknown", reason=PENDING, message=as_text(f"waiting for {awaited}"))
    return ObjectOutcome(**_identifier(entry), applied=applied, available=_NOT_APPLIED, degraded=_AS_EXPECTED)


def is_pending(status: Findings) -> bool:
    return status.applied.reason == PENDING


def of_ended_hook(entry: AppliedResource, wanted: WantedObject, live: Object | None, message: str) -> ObjectOutcome:
    """For a hook that has succeeded or is not to run. What becomes of its object no longer concerns the work."""
    return ObjectOutcome(
        **_identifier(entry),
        applied=_APPLIED,
        available=yes(COMPLETE, message),
        degraded=_AS_EXPECTED,
        feedback=_feedback(wanted, live),
    )


def _identifier(entry: AppliedResource) -> dict[str, Any]:
    return entry.model_dump(exclude={"ordinal", "uid"})


def _feedback(wanted: WantedObject, live: Object | None) -> list[FeedbackValue]:
    return [feedback(live, rule) for rule in wanted.feedback if live and not is_secret(live)]


def of_work(
    desired: Order, objects: list[ObjectOutcome], problem: Finding | None, scaled: Health | None = None
) -> Outcome:
    """Combine the objects' statuses into the work's. `problem` is a failure that concerns none of `objects`."""
    pending = [(each, each.applied) for each in objects if is_pending(each)]
    refused = [(each, each.applied) for each in objects if not (each.applied.holds or is_pending(each))]
    unavailable = [(each, each.available) for each in objects if not (each.available.holds or is_pending(each))]
    unavailable = unavailable or pending
    degraded = [(each, each.degraded) for each in objects if each.degraded.holds]
    failed = no("AppliedWorkFailed", _first_of(refused)) if refused else problem
    if problem and not objects:
        available = _NOT_APPLIED
    else:
        available = no("NotAvailable", _first_of(unavailable)) if unavailable else yes("Available")
    if failed:
        degraded_condition = yes(failed.reason, failed.message)
    else:
        degraded_condition = yes("Failing", _first_of(degraded)) if degraded else _AS_EXPECTED
    applied = yes("AppliedWorkComplete")
    if pending:
        # A registry of 0.1.0, which sends no generation, would take anything but True for a failure.
        status: Literal["True", "Unknown"] = "Unknown" if desired.generation else "True"
        applied = Finding(status=status, reason=PENDING, message=as_text(_first_of(pending)))
    return Outcome(
        namespace=desired.namespace,
        name=desired.name,
        version=desired.version,
        applied=failed or applied,
        available=available,
        degraded=degraded_condition,
        replicas=scaled.wanted if scaled else 0,
        ready_replicas=scaled.ready if scaled else 0,
        unschedulable_replicas=scaled.unschedulable if scaled else 0,
        objects=objects,
        runs_hooks=True,
    )


def _first_of(cases: list[tuple[ObjectOutcome, Finding]]) -> str:
    first, condition = cases[0]
    return f"{first.kind} {first.name}{and_more(len(cases))}: {condition.message or condition.reason}"


def of_error(error: KubeError | Refusal, *, privileged: bool, secret: bool = False) -> Finding:
    """Turn an error into an Applied condition. Messages about a Secret are withheld: they may quote its values."""
    if isinstance(error, Refusal):
        return no(error.code, error.detail)
    if error.status == 422 and any(word in error.message for word in _IMMUTABLE_WORDS):
        advice = "an immutable field would change; give the object a new name, or delete it on the cluster"
        return no("ImmutableField", advice if secret else f"{advice}: {error.message}")
    reason = "Forbidden" if error.status == 403 else "AppliedManifestFailed"
    if secret and not (error.status == 404 or _lacks_permission(error)):
        return no(reason, f"the API server answered {error.status}; its message may quote the Secret and is withheld")
    return no(reason, error.message + permission_hint(error, privileged=privileged))


def permission_hint(error: KubeError | Refusal, *, privileged: bool) -> str:
    """Return advice to append to the error's message if the agent itself lacks a permission, or else nothing."""
    if privileged and isinstance(error, KubeError) and _lacks_permission(error):
        return "; an admin's work runs with the agent's own permissions: set features.work.adminWorks=true in its chart"
    return ""


def _lacks_permission(error: KubeError) -> bool:
    return error.status == 403 and "cannot " in error.message and "User " in error.message
