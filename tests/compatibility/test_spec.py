"""The API only grows from each release's, which `freeze.py` wrote."""

import gzip
import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from registry.web.write_spec import render_spec
from tests.compatibility.narrowing import narrowings

CURRENT = render_spec()
RELEASED = sorted(Path(__file__).parent.glob("openapi-*.json.gz"))


def test_nothing_that_was_released_is_lost_or_narrowed():
    assert RELEASED
    for path in RELEASED:
        assert list(narrowings(json.loads(gzip.decompress(path.read_bytes())), json.loads(CURRENT))) == []


GONE = object()
LIST, MAKE = "paths|/v1/clusters|get", "paths|/v1/tokens|post"
REPLY = f"{LIST}|responses|200|content|application/json|schema"
SENT, GOT = "components|schemas|JoinTokenRequest", "components|schemas|Cluster"


def findings(where, value):
    """After one change to the spec, in the operations that the cases are about."""
    old, new = json.loads(CURRENT), json.loads(CURRENT)
    old["paths"] = {path: old["paths"][path] for path in ("/healthz", "/v1/clusters", "/v1/tokens", "/v1/join-tokens")}
    *steps, last = (int(step) if len(step) == 1 else step for step in where.split("|"))
    parent = reduce(getitem, steps, new)
    if value is GONE:
        del parent[last]
    else:
        parent[last] = value
    return "\n".join(narrowings(old, new))


@pytest.mark.parametrize(
    ("where", "value", "finding"),
    [
        (LIST, GONE, "GET /v1/clusters: gone"),
        (f"{LIST}|operationId", "list", "renamed"),
        (f"{LIST}|x-access", ["admin"], "fewer may call it"),
        ("paths|/healthz|get|security", [{"bearer": []}], "fewer may call it"),
        ("components|securitySchemes|bearer|scheme", "basic", "security scheme"),
        (f"{LIST}|parameters|0", GONE, "query.limit: gone"),
        (f"{LIST}|parameters|0|in", "header", "query.limit: gone"),
        (f"{LIST}|parameters|0|required", True, "limit: now required"),
        (f"{LIST}|requestBody", {"required": True}, "now needs a body"),
        (f"{MAKE}|x-max-body-bytes", 9, "smaller bodies"),
        (f"{MAKE}|requestBody|content|application/yaml", GONE, "application/yaml is gone"),
        (f"{MAKE}|responses|201", GONE, "no longer answers 201"),
        (f"{SENT}|required", ["uses"], "uses: now required"),
        (f"{SENT}|properties|uses", GONE, "uses: gone"),
        (f"{SENT}|properties|uses|maximum", 9, "maximum is tighter"),
        (f"{SENT}|properties|uses|minimum", 2, "minimum is tighter"),
        (f"{SENT}|properties|uses|multipleOf", 2, "multipleOf changed"),
        (f"{SENT}|properties|uses|default", 2, "default changed"),
        (f"{SENT}|properties|uses|default", GONE, "default changed"),
        (f"{SENT}|properties|uses|const", 1, "takes fewer values"),
        (f"{SENT}|properties|clusterSet|pattern", "^a$", "pattern changed"),
        (f"{SENT}|properties|clusterSet|format", "uuid", "format changed"),
        (f"{SENT}|properties|rejoin|anyOf|1", GONE, "rejoin: the type changed"),
        (f"{SENT}|properties|rejoin|maxLength", 9, "maxLength is tighter"),
        (f"{SENT}|properties|labels|additionalProperties", False, "no other fields"),
        (f"{SENT}|properties|labels|propertyNames", {"maxLength": 9}, "maxLength is tighter"),
        ("components|schemas|TokenRequest|properties|role|enum|0", GONE, "takes fewer values"),
        (REPLY, {"anyOf": [{"type": "string", "x-only-with": "limit"}]}, "200: the type changed"),
        (f"{GOT}|required", [], "id: may now be missing"),
        (f"{GOT}|properties|lastSeen", GONE, "lastSeen: gone"),
        (f"{GOT}|properties|id|type", "integer", "id: the type changed"),
        (f"{GOT}|properties|id", {"anyOf": [{"type": "string"}, {"type": "null"}]}, "id: the type changed"),
        (f"{GOT}|properties|apis|items", GONE, "apis[]: the type changed"),
        (f"{GOT}|properties|createdAt|format", GONE, "format changed"),
        (f"{GOT}|properties|health|enum|0", "Dizzy", "may now have other values"),
    ],
)
def test_the_check_finds_each_kind_of_loss(where, value, finding):
    assert finding in findings(where, value)


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (f"{SENT}|properties|note", {"type": "string"}),
        (f"{SENT}|properties|uses|maximum", GONE),
        (f"{SENT}|properties|uses|type", "number"),
        (f"{GOT}|properties|note", {"type": "string"}),
        (f"{GOT}|properties|id|description", "Other words."),
    ],
)
def test_the_check_lets_the_api_grow(where, value):
    assert findings(where, value) == ""
