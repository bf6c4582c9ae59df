"""What the agent reads from a cluster's own EndpointSlices."""

import orjson
import pytest

from claims_agent.services.summaries import summarize_slice


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({}, [True, True, False]),
        ({"ready": False, "terminating": True}, [False, True, True]),
        ({"ready": False, "serving": False}, [False, False, False]),
    ],
)
def test_a_condition_that_is_left_out_has_the_default_that_kubernetes_gives_it(conditions, expected):
    metadata = {"name": "web-1", "namespace": "shop", "labels": {"kubernetes.io/service-name": "web"}}
    endpoints = [{"addresses": ["10.0.0.1"], "conditions": conditions}]
    summary = summarize_slice({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints})
    assert orjson.loads(summary.document)["endpoints"][0][1:4] == expected
