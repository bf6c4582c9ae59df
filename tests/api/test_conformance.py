"""Schemathesis over the whole spec: no 5xx, and no reply that departs from it.

CONFORMANCE_EXAMPLES sets how many requests each operation gets, for a longer run.
"""

import os

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
EXAMPLES = int(os.environ.get("CONFORMANCE_EXAMPLES", "3"))
# These would hold the connection open, or wait, for as long as they are asked to.
WAITING = {"minRevision", "watch", "waitSeconds"}


def operations_of(api):
    spec = api.http.get("/openapi.json").json()
    del spec["paths"]["/v1/watch"], spec["paths"]["/v1/agent/leave"]
    schema = schemathesis.openapi.from_dict(spec)
    schema.config.generation.update(allow_x00=True)
    return [result.ok() for result in schema.get_all_operations()]


def client_for(operation, api, member):
    return member.http if operation.path.startswith("/v1/agent/") else api.http


def test_generated_requests(api):
    member = api.join("geneva-1")
    for operation in operations_of(api):
        modes = st.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(modes)
        def ask(case):
            case.query = {name: value for name, value in dict(case.query or {}).items() if name not in WAITING}
            headers = {"Authorization": client_for(case.operation, api, member).headers["Authorization"]}
            case.call_and_validate(base_url=api.url, headers=headers, checks=CHECKS)

        ask()
