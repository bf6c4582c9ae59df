"""Schemathesis over the whole spec: no 5xx, and no reply that departs from it.

Each operation gets generated requests, most of them for objects that exist, and one request that must succeed.
CONFORMANCE_EXAMPLES sets how many are generated, for a longer run; `-s` prints the count of each status.
"""

import json
import os
from collections import Counter

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from registry.web.write_spec import render_spec
from tests.api.scene import Scene

HEAD_CHECKS = [not_a_server_error, checks.status_code_conformance, checks.content_type_conformance]
EXAMPLES = int(os.environ.get("CONFORMANCE_EXAMPLES", "3"))
# These would wait for as long as they are asked to.
WAITING = {"minRevision", "waitSeconds"}


@pytest.fixture(scope="module")
def generated():
    """Each operation with its cases. Making them costs more than answering them, so both databases get the same."""
    schema = schemathesis.openapi.from_dict(json.loads(render_spec()))
    schema.config.generation.update(allow_x00=True, with_security_parameters=False)
    return {each.ok().label: (each.ok(), cases_for(each.ok())) for each in schema.get_all_operations()}


@pytest.fixture
def session():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def cases_for(operation):
    cases = []

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode))
    def collect(case):
        case.query = {name: value for name, value in dict(case.query or {}).items() if name not in WAITING}
        cases.append(case)

    collect()
    return cases


def ask(session, scene, case, **instead):
    request = case.as_transport_kwargs(base_url=scene.api.url) | instead
    request["headers"] = {
        **request["headers"],
        "Authorization": scene.client(case.operation.label).headers["Authorization"],
    }
    with session.request(**request, stream=True, timeout=60) as response:
        is_watch = response.ok and (case.path == "/v1/watch" or "watch" in (case.query or {}))
        if is_watch:
            response.close()
        case.validate_response(
            response, checks=HEAD_CHECKS + ([] if is_watch else [checks.response_schema_conformance])
        )
        return response


def test_each_operation_accepts_its_example_and_answers_as_the_spec_says(api, generated, session):
    scene = Scene(api)
    assert generated.keys() == scene.operations.keys()
    for name in scene.operations:
        case = generated[name][0].Case(path_parameters=scene.path_parameters(name), query=scene.query(name))
        response = ask(session, scene, case, data=scene.message(name).body)
        assert response.ok, (name, response.text)
        scene.accepted(name)


def test_generated_requests(api, generated, session):
    scene, statuses = Scene(api), Counter()
    for name in scene.operations:
        for number, case in enumerate(generated[name][1], 1):
            existing = {"url": api.url + scene.url(name)} if number % 3 else {}
            statuses[ask(session, scene, case, **existing).status_code] += 1
    print(f"{len(generated)} operations, {statuses.total()} requests: {sorted(statuses.items())}")
    assert statuses[200] > statuses[404]
