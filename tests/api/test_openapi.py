"""The committed spec is current, and every operation is documented."""

import json
from pathlib import Path

import pytest

from registry.web.write_spec import render_spec

RENDERED = render_spec()
OPERATIONS = {
    f"{method} {path}": operation
    for path, item in json.loads(RENDERED)["paths"].items()
    for method, operation in item.items()
}


def test_the_committed_spec_is_current():
    committed = Path(__file__).parents[2] / "openapi/openapi.json"
    assert json.loads(committed.read_text()) == json.loads(RENDERED), "run `make openapi`"


def test_operation_ids_are_unique():
    ids = [operation["operationId"] for operation in OPERATIONS.values()]
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_has_a_description_and_examples(name):
    operation = OPERATIONS[name]
    assert operation["description"]
    if "requestBody" in operation:
        assert any("example" in content for content in operation["requestBody"]["content"].values())
    for status, response in operation["responses"].items():
        if status in ("200", "201"):
            assert any("example" in content for content in response["content"].values())
