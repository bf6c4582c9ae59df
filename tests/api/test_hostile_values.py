"""A request that each operation accepts, with every key and value in turn replaced by one that tends to break servers.

Where a message is signed, both the envelope and what is signed get this treatment.
"""

import json
from contextlib import closing
from http.client import HTTPConnection

from tests.api.scene import Scene

HOLE = "<hole>"
TEXTS = ['"a\\u0000"', f'"{"x" * 9000}"']
VALUES = [*TEXTS, "1e308", str(2**63), "-1", "[" * 50 + "]" * 50, "null", "{}"]
# The parser refuses these wherever they stand, so one place in each document is enough.
UNREADABLE = ['"\\ud800"', "1e400", "[" * 900 + "]" * 900]
IN_URLS = ["a%00%ff", "%ed%a0%80", "9" * 5000]


def with_each_hole(document):
    """Each is given with what can fill it."""
    yield HOLE, VALUES
    if isinstance(document, dict):
        if document:
            yield document | {HOLE: next(iter(document.values()))}, TEXTS
        for key, value in document.items():
            yield from ((document | {key: holed}, fillings) for holed, fillings in with_each_hole(value))
    elif isinstance(document, list) and document:
        yield from (([holed, *document[1:]], fillings) for holed, fillings in with_each_hole(document[0]))


def spoiled(document):
    yield from ((document | dict.fromkeys(list(document)[:1], HOLE), filling) for filling in UNREADABLE)
    for holed, fillings in with_each_hole(document):
        yield from ((holed, filling) for filling in fillings)


def filled(holed, filling):
    return json.dumps(holed).replace(f'"{HOLE}"', filling)


def bodies_for(scene, name):
    first = scene.message(name)
    if first.document is None:
        return
    yield from (filled(*each) for each in spoiled(json.loads(first.body)))
    if first.body_of is not str:
        for number in range(len(list(spoiled(first.document)))):
            fresh = scene.message(name)
            yield fresh.body_of(filled(*list(spoiled(fresh.document))[number]))


def requests_for(scene, name):
    url, path, parameters = scene.url(name), name.split()[1], scene.path_parameters(name)
    yield from ((url, body) for body in bodies_for(scene, name))
    for parameter in scene.operations[name].get("parameters", ()):
        for text in IN_URLS:
            if parameter["in"] == "path":
                yield path.format(**parameters | {parameter["name"]: text}), scene.message(name).body
            elif parameter["in"] == "query":
                query = scene.query(name) | {parameter["name"]: text}
                yield url + "?" + "&".join(f"{key}={value}" for key, value in query.items()), None


def test_no_value_causes_a_server_error(api):
    scene, sent = Scene(api), 0
    with closing(HTTPConnection(api.settings.listen)) as connection:  # It costs a fraction of what httpx does.
        for name in scene.operations:
            headers = {"Authorization": scene.client(name).headers["Authorization"]}
            for url, body in requests_for(scene, name):
                connection.request(name.split()[0], url, body, headers)
                response = connection.getresponse()
                answer = response.read()
                # A 429 would mean that the value was never looked at.
                assert response.status < 500 and response.status != 429, (name, url[:200], (body or "")[:300], answer)
                sent += 1
    assert sent > 2000
    # What was accepted can be loaded again.
    api.restart()
    assert api.http.get("/v1/clusters").status_code == 200
