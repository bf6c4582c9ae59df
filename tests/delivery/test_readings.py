"""What the agent reads from an object, for states that are slow or impossible to bring about without a kubelet."""

import pytest

from claims_agent.work import conditions
from claims_agent.work.applied_work import AppliedResource
from claims_agent.work.apply import ApplyCache
from claims_agent.work.client import within
from claims_agent.work.feedback import feedback
from claims_agent.work.health.kinds import check
from claims_agent.work.health.tracker import HealthTracker
from registry.schema.work_feedback import FeedbackRule
from registry.schema.work_protocol import Order, WantedObject
from tests.delivery.manifests import deployment, job, named

WEB = deployment("web", replicas=2)
DB = deployment("db", kind="StatefulSet", replicas=2)
CANARY = deployment("db", kind="StatefulSet", replicas=2, updateStrategy={"rollingUpdate": {"partition": 1}})
DAEMON = deployment("logs", kind="DaemonSet")
LEGACY = named("v1", "ReplicationController", "old", spec={"replicas": 2})
POD = named("v1", "Pod", "p")


def waits(reason):
    return {"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}


def says(type_, status="True"):
    return {"conditions": [{"type": type_, "status": status, "reason": "Why"}]}


@pytest.mark.parametrize(
    ("manifest", "status", "available", "fault"),
    [
        (WEB, {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}, True, None),
        (WEB, {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2, "observedGeneration": 1}, False, None),
        (WEB, {"replicas": 4, "updatedReplicas": 2, "availableReplicas": 2}, False, None),
        (WEB, says("Progressing", "False"), False, "Why"),
        (WEB, says("Progressing", "False") | {"observedGeneration": 1}, False, None),
        (DB, {"readyReplicas": 2, "updatedReplicas": 2}, True, None),
        (DB, {"readyReplicas": 2, "updatedReplicas": 1}, False, None),
        (CANARY, {"readyReplicas": 2, "updatedReplicas": 1}, True, None),
        (DAEMON, {"desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 3}, True, None),
        (DAEMON, {"desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 2}, False, None),
        (LEGACY, {"readyReplicas": 1}, False, None),
        (LEGACY, {"readyReplicas": 2}, True, None),
        (job("j"), {"active": 1}, False, None),
        (job("j"), {"active": 1, "ready": 1}, True, None),
        (job("j"), says("Complete"), True, None),
        (job("j"), says("Failed"), False, "Why"),
        (POD, {"phase": "Running"} | says("Ready"), True, None),
        (POD, {"phase": "Succeeded"}, True, None),
        (POD, {"phase": "Failed", "reason": "Evicted"}, False, "Evicted"),
        (POD, waits("CrashLoopBackOff"), False, "CrashLoopBackOff"),
        (POD, waits("ErrImagePull"), False, "ErrImagePull"),
        (POD, waits("ContainerCreating"), False, None),
        (named("example.com/v1", "Deployment", "other"), {"conditions": 7}, True, None),
    ],
)
def test_built_in_readings(manifest, status, available, fault):
    found = manifest | {"metadata": {"generation": 2}, "status": {"observedGeneration": 2} | status}
    reading = check(found)
    assert (reading.available, reading.fault) == (available, fault)


def test_an_object_that_stays_unavailable_becomes_degraded():
    tracker = HealthTracker(iter((0, 599, 600)).__next__)
    assert [bool(tracker.assess(None, AppliedResource(ordinal=0), POD).fault) for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize(
    ("path", "type_", "expected"),
    [
        (".status.count", None, {"type": "Integer", "value": 3}),
        ("$.status.count", "Number", {"type": "Number", "value": 3}),
        (".status.done", None, {"type": "Boolean", "value": False}),
        ('{.status.conditions[?(@.type=="Ready")].status}', "String", {"type": "String", "value": "True"}),
        (".status.ips[*]", None, {"type": "Json", "value": '["a","b"]'}),
        (".status.done", "Integer", {"type": "Boolean", "value": None, "problem": "WrongType"}),
        (".status.long", None, {"type": "String", "value": None, "problem": "TooLarge"}),
        (".status.missing", None, {"value": None, "problem": "NotFound"}),
    ],
)
def test_feedback_is_typed_and_bounded(path, type_, expected):
    found = {"status": {"count": 3, "done": False, "ips": ["a", "b"], "long": "x" * 1025} | says("Ready")}
    value = feedback(found, FeedbackRule(name="n", json_path=path, type=type_))
    assert value.model_dump() == {"name": "n"} | expected


def test_an_outcome_that_is_too_large_keeps_its_verdict():
    wanted = WantedObject(manifest=POD, feedback=[FeedbackRule(name="n", json_path=".long")])
    each = conditions.of_object(
        AppliedResource(ordinal=0), wanted, POD | {"long": "x" * 1000}, None, ApplyCache(), None
    )
    order = Order(namespace="n", name="w", version=1, action="Apply", privileged=False, issued_at=0, written_at=0)
    outcome = conditions.of_work(order, [each] * 10, None)
    assert within(outcome, 20_000) == outcome
    assert [each.feedback[0].problem for each in within(outcome, 10_000).objects] == ["TooLarge"] * 10
    assert within(outcome, 1000) == outcome.replace(objects=[])
