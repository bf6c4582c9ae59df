"""What the agent reads from an object for its status, and how it keeps that small."""

import pytest

from claims_agent.work import conditions
from claims_agent.work.applied_work import AppliedResource
from claims_agent.work.apply import ApplyCache
from claims_agent.work.client import within
from claims_agent.work.feedback import feedback
from registry.schema.work_feedback import FeedbackRule
from registry.schema.work_protocol import Order, WantedObject
from tests.delivery.manifests import named

POD = named("v1", "Pod", "p", status={"phase": "Succeeded"})


def says(type_, status="True"):
    return {"conditions": [{"type": type_, "status": status, "reason": "Why"}]}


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
