"""Each operation's own example, with every value in turn replaced by one that tends to break servers."""

import json
import re

HOLE = "<hole>"
VALUES = ['"a\\u0000"', '"\\ud800"', "1e400", str(2**63), "-1", "[" * 900 + "]" * 900, f'"{"x" * 9000}"', "null", "{}"]


def with_each_hole(document):
    yield HOLE
    if isinstance(document, dict):
        for key, value in document.items():
            yield from (document | {key: holed} for holed in with_each_hole(value))
    elif isinstance(document, list) and document:
        yield from ([holed, *document[1:]] for holed in with_each_hole(document[0]))


def test_no_value_causes_a_server_error(api):
    member, sent = api.join("geneva-1"), 0
    for path, operations in api.http.get("/openapi.json").json()["paths"].items():
        client = member.http if path.startswith("/v1/agent/") else api.http
        for method, operation in operations.items():
            url = re.sub(r"\{.*?\}", "geneva-1", path)
            example = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")
            requests = [(url.replace("geneva-1", "a%00%ff"), json.dumps(example), {})] if "{" in path else []
            for holed in with_each_hole(example) if example else ():
                requests += [(url, json.dumps(holed).replace(f'"{HOLE}"', value), {}) for value in VALUES]
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query":
                    requests += [(url, "", {parameter["name"]: value}) for value in ("a\0", "9" * 5000)]
            for target, body, params in requests:
                with client.stream(method, target, content=body, params=params) as response:
                    assert response.status_code < 500, (method, target, body[:300], params)
                sent += 1
    assert sent > 500
