"""From what a visit found to the outcome that the registry is told."""

from claims_agent.kube.api import Object
from claims_agent.work import health
from claims_agent.work.applied_work import AppliedResource
from claims_agent.work.apply import ApplyCache
from registry.schema.work_manifests import is_secret
from registry.schema.work_protocol import Finding, ObjectOutcome, Order, Outcome, WantedObject, no, yes

PATIENCE_SECONDS = 600
"""An object that has been unavailable for this long is degraded, whatever its controller says."""

_AS_EXPECTED = no("AsExpected")
_APPLIED = yes("AppliedManifestComplete")
_LEFT_ALONE = yes(_APPLIED.reason, "this work did not make it, so it is used as it is; the option adopt takes it over")


def of_object(
    entry: AppliedResource,
    wanted: WantedObject,
    found: Object | None,
    problem: Finding | None,
    memory: ApplyCache,
    now: float,
) -> ObjectOutcome:
    named = entry.model_dump(exclude={"ordinal", "uid"})
    if problem:
        unknown = Finding(status="Unknown", reason="NotApplied")
        return ObjectOutcome(**named, applied=problem, available=unknown, degraded=yes(problem.reason))
    if found is None:
        fault = memory.faults.get(entry.address)
        reading = health.Health(fault is None, "it finished and was cleaned up", fault)
    else:
        reading = health.read(found)
    fault = memory.faults[entry.address] = reading.fault
    if reading.available:
        memory.unavailable_since.pop(entry.address, None)
    elif now - memory.unavailable_since.setdefault(entry.address, now) >= PATIENCE_SECONDS:
        fault = fault or f"it has not been available for over {PATIENCE_SECONDS} s"
    return ObjectOutcome(
        **named,
        applied=_LEFT_ALONE if entry.address in memory.foreign else _APPLIED,
        available=yes("Available", reading.message) if reading.available else no("NotAvailable", reading.message),
        degraded=yes("Failing", fault) if fault else _AS_EXPECTED,
        feedback=[health.feedback(found, rule) for rule in wanted.feedback if found and not is_secret(found)],
    )


def of_work(
    order: Order, objects: list[ObjectOutcome], problem: Finding | None, scaled: Object | None = None
) -> Outcome:
    """`problem` is one that belongs to no wanted object."""
    refused = [(each, each.applied) for each in objects if not each.applied.holds]
    unavailable = [(each, each.available) for each in objects if not each.available.holds]
    degraded = [(each, each.degraded) for each in objects if each.degraded.holds]
    failed = no("AppliedWorkFailed", _first_of(refused)) if refused else problem
    if problem and not objects:
        available = Finding(status="Unknown", reason="NotApplied")
    else:
        available = no("NotAvailable", _first_of(unavailable)) if unavailable else yes("Available")
    if failed:
        ailing = yes(failed.reason, failed.message)
    else:
        ailing = yes("Failing", _first_of(degraded)) if degraded else _AS_EXPECTED
    return Outcome(
        namespace=order.namespace,
        name=order.name,
        version=order.version,
        applied=failed or yes("AppliedWorkComplete"),
        available=available,
        degraded=ailing,
        replicas=health.count(scaled or {}, "spec", "replicas"),
        ready_replicas=health.count(scaled or {}, "status", "readyReplicas"),
        objects=objects,
    )


def _first_of(cases: list[tuple[ObjectOutcome, Finding]]) -> str:
    first, finding = cases[0]
    others = f" (and {len(cases) - 1} more)" if len(cases) > 1 else ""
    return f"{first.kind} {first.name}{others}: {finding.message or finding.reason}"
