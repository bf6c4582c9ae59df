"""The API only grows. At a release, add its spec here: `gzip -9n < openapi/openapi.json > openapi-N.json.gz`."""

import gzip
import json
from pathlib import Path

import pytest

from registry.web.spec import render_spec
from tests.compatibility.narrowing import narrowings

CURRENT = render_spec()
RELEASED = sorted(Path(__file__).parent.glob("openapi-*.json.gz"))


def test_nothing_that_was_released_is_lost_or_narrowed():
    assert RELEASED
    for path in RELEASED:
        assert list(narrowings(json.loads(gzip.decompress(path.read_bytes())), json.loads(CURRENT))) == []


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda paths, _: paths["/v1/clusters/{name}"].pop("delete"), "DELETE /v1/clusters/{name}: gone"),
        (lambda paths, _: paths["/v1/clusters"]["get"].update({"x-access": ["admin"]}), "fewer may call it"),
        (lambda paths, _: paths["/v1/clusters"]["get"]["parameters"].pop(0), "parameters.limit: gone"),
        (lambda _, schemas: schemas["Cluster"]["required"].remove("id"), "id: may now be missing"),
        (lambda _, schemas: schemas["Cluster"]["properties"]["id"].update(type="integer"), "id: the type changed"),
        (lambda _, schemas: schemas["JoinTokenRequest"].update(required=["uses"]), "uses: now required"),
        (lambda _, schemas: schemas["JoinTokenRequest"]["properties"]["uses"].update(maximum=9), "maximum is tighter"),
        (lambda _, schemas: schemas["TokenRequest"]["properties"]["role"]["enum"].pop(), "takes fewer values"),
    ],
)
def test_the_check_finds_each_kind_of_loss(change, finding):
    narrower = json.loads(CURRENT)
    change(narrower["paths"], narrower["components"]["schemas"])
    assert finding in "\n".join(narrowings(json.loads(CURRENT), narrower))
